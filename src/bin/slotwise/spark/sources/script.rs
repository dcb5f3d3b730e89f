//! The settings in a script: in its commands' arguments, and in the JSON or properties it holds.

use anyhow::{Context, Result};

use super::group::Group;
use super::json::is_json;
use super::{Reader, content_lines, dataproc, properties, submit, yaml};
use crate::spark::walk::{self, Invocation, Script};

/// Whether text that does not start as properties do has an option or a here-document.
pub(super) fn is_script(text: &str) -> bool {
    let has_option = |line: &str| {
        line.split("--").skip(1).any(|after| after.starts_with(char::is_alphabetic))
            || line.split_whitespace().any(submit::is_submit)
    };
    let mut lines = super::content_lines(text).peekable();
    let is_setting = |line: &&str| line.starts_with("spark.") || line.starts_with("spark:");
    !lines.peek().is_some_and(is_setting)
        && lines.any(|line| !is_setting(&line) && (has_option(line) || line.contains("<<")))
}

impl Reader {
    pub(super) fn walk_script(&mut self, source: &str) -> Result<Script> {
        walk::read(source, &self.folder, &mut self.gaps, &mut self.expanded_bytes)
    }

    pub(super) fn read_script(&mut self, source: &str) -> Result<()> {
        let script = self.walk_script(source)?;
        self.warnings.extend(script.warnings);
        let mut invocations = script.invocations.into_iter().chain(script.substituted).peekable();
        while let Some(mut invocation) = invocations.next() {
            let place = format!("line {}", invocation.line);
            let (length, mut first_stray) = (invocation.words.len(), None);
            // Gather the next lines if they were meant as the rest of this command: they start with an
            // option, or follow a broken `\`. Lines below a title are not its rest.
            let is_submit = runs_submit(&invocation);
            let is_command = invocation.is_cut_short
                || invocation.words.iter().any(|word| submit::is_of_a_command(word));
            while let Some(stray) = invocations.next_if(|next| {
                let lacks_rest = is_submit && invocation.is_cut_short && !runs_submit(next);
                lacks_rest || (is_command && submit::is_option(&next.words[0]))
            }) {
                first_stray.get_or_insert(stray.line);
                invocation.words.extend(stray.words);
                invocation.is_cut_short = stray.is_cut_short;
            }
            let Invocation { words, inputs, .. } = invocation;
            // Spark never sees those lines. But a file of bare options is no command, and loses none.
            match first_stray.filter(|_| !submit::is_option(&words[0])) {
                Some(line) if settings_of(&words[..length]) != settings_of(&words) => {
                    let fault = format!(
                        "a shell ends the command before line {line}, so Spark never sees the rest; \
                         end each of its lines in \\, with no blank or comment after it"
                    );
                    self.add(Group::refused(fault).at(&place))?;
                }
                _ => self.read_command(&words, &place)?,
            }
            inputs.iter().try_for_each(|input| self.read_document(input, &place))?;
        }
        // A file that only prepares the arguments for another script.
        if self.groups.is_empty() {
            for (name, value) in script.variables {
                let place = format!("${name}");
                match value.as_slice() {
                    [text] if is_json(text) => self.read_embedded_json(text, &place)?,
                    _ => {
                        let words = value.iter().flat_map(|it| it.split_whitespace());
                        self.read_command(&words.map(str::to_owned).collect::<Vec<_>>(), &place)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn read_command(&mut self, words: &[String], place: &str) -> Result<()> {
        if words.first().is_some_and(|program| program == "echo" || program == "printf") {
            return Ok(());
        }
        self.add(group_of(words).at(place))?;
        for word in words {
            let option = word.split_once('=').filter(|_| word.starts_with("--"));
            let value = option.map_or(word.as_str(), |(_, value)| value);
            if is_json(value) {
                self.read_embedded_json(value, place)?;
            } else if let Some(arguments) = emr_step_arguments(value) {
                self.add(submit::read_arguments(&arguments).at(place))?;
            }
        }
        Ok(())
    }

    /// Reads a here-document or a block of code, if it is JSON or properties.
    fn read_document(&mut self, text: &str, place: &str) -> Result<()> {
        if is_json(text) {
            self.read_embedded_json(text, place)
        } else if let Some(fault) = yaml::fault(text) {
            self.add(Group::refused(fault).at(place))
        } else if super::content_lines(text).any(|line| line.starts_with("spark.")) {
            let group =
                properties(text, None).with_context(|| format!("in the text at {place}"))?;
            self.add(group.at(place))
        } else {
            Ok(())
        }
    }

    fn read_embedded_json(&mut self, text: &str, place: &str) -> Result<()> {
        // JSON for some other purpose need not be valid without the script's run.
        if !text.contains("spark.") && !text.contains("--executor-") {
            return Ok(());
        }
        self.read_json(text, &format!("{place} "))
            .with_context(|| format!("in the text at {place}"))
    }
}

fn runs_submit(invocation: &Invocation) -> bool {
    invocation.words.iter().any(|word| submit::is_submit(word))
}

fn group_of(words: &[String]) -> Group {
    dataproc::read_command(words).unwrap_or_else(|| submit::read(words))
}

/// All that a command's options say of the settings.
fn settings_of(words: &[String]) -> impl PartialEq {
    let Group { settings, unread, properties_file, .. } = group_of(words);
    (settings, unread, properties_file)
}

/// The list in the AWS command's shorthand, `Type=Spark,Args=[--executor-cores,8,app.py]`.
fn emr_step_arguments(word: &str) -> Option<Vec<String>> {
    let is_spark =
        word.to_ascii_lowercase().contains("type=spark") || word.contains("spark-submit");
    let (_, list) = word.split_once("Args=[").filter(|_| is_spark)?;
    let list = list.rsplit_once(']').map_or(list, |(list, _)| list);
    Some(list.split(',').map(|it| it.trim().trim_matches(['"', '\'']).to_owned()).collect())
}

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

pub(super) fn is_markdown(text: &str) -> bool {
    !text.starts_with("#!") && text.lines().any(is_fence)
}

impl Reader {
    pub(super) fn read_markdown(&mut self, text: &str) -> Result<()> {
        let lines: Vec<_> = text.lines().collect();
        // The blocks of commands share their variables. All else is blanked, to keep line numbers.
        let mut script = Vec::with_capacity(lines.len());
        for (index, block) in lines.split(|line| is_fence(line)).enumerate() {
            let (start, code) = (script.len(), block.join("\n"));
            let is_prose = index % 2 == 0;
            let is_document = is_json(&code)
                || yaml::is_manifest(&code)
                || content_lines(&code).next().is_some_and(|line| line.starts_with("spark."));
            if !is_prose && !is_document {
                script.extend(block);
            } else if !is_prose
                && let Err(error) = self.read_document(&code, &format!("line {}", start + 1))
            {
                // Notes often show a file with parts left out.
                self.warnings.push(format!("{error:#}; it is passed over"));
            }
            script.resize(start + block.len(), "");
            // A fence becomes a command that does nothing, so no block goes on from the one above.
            script.push(";:");
        }
        self.read_script(&script.join("\n"))
    }
}
