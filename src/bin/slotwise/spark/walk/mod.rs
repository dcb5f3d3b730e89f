//! Finds the commands that a shell script would run, and their arguments, without running any.
//!
//! The walk visits each statement in order, every branch included, and keeps the variables as it
//! goes. What only a run would tell becomes one of the [`Gaps`]. Nothing here knows of Spark.

mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use crate::shell::{
    self, Assignment, Command, MAX_DEPTH, Statement, Word, WordPart, WordPiece, plain_text,
};
use crate::text;
use variables::{Elements, ShellVariables, WhyUnknown};
pub(super) use variables::{Gaps, is_gap};

const MAX_SCRIPT_BYTES: usize = 1 << 20;

/// Bounds time and memory: `a=$a$a` doubles both with each line.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// What a word costs beside its text, so that empty ones are not free.
const BYTES_PER_WORD: usize = 8;

#[derive(Default)]
pub(super) struct Script {
    pub(super) invocations: Vec<Invocation>,
    /// Those inside `$(...)`. They are kept apart, so that none comes between a command and the
    /// next line, which may be the rest of it.
    pub(super) substituted: Vec<Invocation>,
    /// The variables that the script sets, as they are at its end.
    pub(super) variables: Vec<(String, Vec<String>)>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Invocation {
    pub(super) line: usize,
    /// The program and its arguments. Never empty.
    pub(super) words: Vec<String>,
    /// Its here-documents.
    pub(super) inputs: Vec<String>,
    pub(super) is_cut_short: bool,
}

/// Reads a script as if it were started in `folder`, with no arguments, in this environment.
/// All the scripts of one run add to `expanded_bytes`, and so share its limit.
pub(super) fn read(
    source: &str,
    folder: &Path,
    gaps: &mut Gaps,
    expanded_bytes: &mut usize,
) -> Result<Script> {
    let mut walk = ScriptWalk {
        script: Script::default(),
        gaps,
        folder,
        variables: ShellVariables::default(),
        positional: Vec::new(),
        hidden: None,
        functions: BTreeMap::new(),
        sourced: BTreeMap::new(),
        tested_for_empty: None,
        line: 0,
        depth: 0,
        expanded_bytes,
    };
    walk.walk(&parse(source, None)?)?;
    // Another script may call these.
    let uncalled = walk.functions.values().filter(|function| !function.was_called);
    for body in uncalled.map(|function| function.body.clone()).collect::<Vec<_>>() {
        walk.walk(&body)?;
    }
    Ok(Script { variables: walk.variables.into_values().collect(), ..walk.script })
}

/// The file that a script in `folder` means by `path`. An unknown start, as in
/// `$(dirname "$0")/env.sh`, is taken to be that folder.
pub(super) fn locate(path: &str, folder: &Path) -> Option<PathBuf> {
    let known = path.rsplit_once(is_gap).map_or(path, |(_, rest)| rest.trim_start_matches('/'));
    folder.join(known).canonicalize().ok().filter(|path| path.is_file())
}

fn parse(source: &str, outer_line: Option<usize>) -> Result<Vec<Statement>> {
    ensure!(source.len() <= MAX_SCRIPT_BYTES, "the script is over the limit of 1 MiB");
    Ok(shell::parse(source, outer_line)?)
}

struct ShellFunction {
    body: Rc<[Statement]>,
    was_called: bool,
}

struct ScriptWalk<'a> {
    script: Script,
    gaps: &'a mut Gaps,
    folder: &'a Path,
    variables: ShellVariables,
    positional: Vec<String>,
    /// In a function, what its local variables were before it made them so.
    hidden: Option<BTreeMap<String, Option<Elements>>>,
    functions: BTreeMap<String, ShellFunction>,
    /// The files that have been sourced, each with whether the walk is still inside it.
    sourced: BTreeMap<PathBuf, bool>,
    /// The name in the latest `[ -z "$NAME" ]`. The branch after that runs exactly if it is empty.
    tested_for_empty: Option<String>,
    line: usize,
    depth: usize,
    expanded_bytes: &'a mut usize,
}

impl ScriptWalk<'_> {
    fn walk(&mut self, statements: &[Statement]) -> Result<()> {
        let depth = self.depth.max(self.variables.depth());
        ensure!(depth <= MAX_DEPTH, "line {}: nested over {MAX_DEPTH} deep", self.line);
        self.depth += 1;
        for statement in statements {
            self.charge(&[])?;
            match statement {
                Statement::Command(command) => self.command(command)?,
                Statement::Function { name, body } => {
                    let function = ShellFunction { body: body.clone(), was_called: false };
                    self.functions.insert(name.clone(), function);
                }
                Statement::Subshell(body) => self.walk_in_subshell(body)?,
                Statement::Arithmetic(expression) => _ = self.value(expression)?,
                Statement::Open => self.variables.open_branch(),
                Statement::Otherwise => self.variables.next_branch(),
                Statement::Close => self.variables.join_branches(self.gaps),
            }
            if matches!(statement, Statement::Otherwise | Statement::Close) {
                self.tested_for_empty = None;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn walk_in_subshell(&mut self, statements: &[Statement]) -> Result<()> {
        let depth = self.variables.depth();
        self.variables.open_branch();
        self.walk(statements)?;
        self.variables.discard_branches_above(depth);
        Ok(())
    }

    fn charge(&mut self, value: &[String]) -> Result<()> {
        let bytes = value.iter().map(|element| element.len() + BYTES_PER_WORD).sum::<usize>();
        *self.expanded_bytes += bytes.max(BYTES_PER_WORD);
        let is_within = *self.expanded_bytes <= MAX_EXPANDED_BYTES;
        ensure!(is_within, "line {}: the script expands to over the limit of 16 MiB", self.line);
        Ok(())
    }

    fn command(&mut self, command: &Command) -> Result<()> {
        self.line = command.line;
        let assignments = command.words.iter().take_while(|it| assignment(it).is_some()).count();
        let (assignments, words) = command.words.split_at(assignments);
        let Some((program, arguments)) = words.split_first() else {
            return assignments.iter().try_for_each(|word| self.assign(word));
        };
        match plain_text(program) {
            Some(keyword @ ("export" | "readonly" | "local" | "declare" | "typeset")) => {
                let is_global = |word: &Word| plain_text(word) == Some("-g");
                if !matches!(keyword, "export" | "readonly") && !arguments.iter().any(is_global) {
                    arguments.iter().for_each(|word| self.make_local(word));
                }
                return arguments.iter().try_for_each(|word| self.assign(word));
            }
            Some("[" | "[[" | "test") => self.tested_for_empty = tested_for_empty(arguments),
            _ => {}
        }
        let words = self.arguments(words)?;
        let inputs = command.here_documents.iter().map(|document| self.text(document));
        let inputs = inputs.collect::<Result<_>>()?;
        if words.is_empty() {
            return Ok(());
        }
        // In `CORES=8 submit`, the variable lasts only as long as the command.
        let names = assignments.iter().filter_map(assignment).map(|it| it.name);
        let before: Vec<_> = names.map(|name| (name, self.variables.get(name))).collect();
        assignments.iter().try_for_each(|word| self.assign(word))?;
        let &Command { line, is_cut_short, .. } = command;
        self.invoke(Invocation { line, words, inputs, is_cut_short })?;
        before.into_iter().for_each(|(name, value)| self.variables.set(name, value));
        Ok(())
    }

    fn invoke(&mut self, invocation: Invocation) -> Result<()> {
        let (program, arguments) = (&invocation.words[0], &invocation.words[1..]);
        // It is taken out while it runs, so that it cannot call itself.
        if let Some(ShellFunction { body, .. }) = self.functions.remove(program) {
            let outer = std::mem::replace(&mut self.positional, arguments.to_vec());
            let outer_hidden = self.hidden.replace(BTreeMap::new());
            self.walk(&body)?;
            let hidden = std::mem::replace(&mut self.hidden, outer_hidden).unwrap_or_default();
            hidden.into_iter().for_each(|(name, value)| self.variables.set(&name, value));
            self.positional = outer;
            self.functions.insert(program.clone(), ShellFunction { body, was_called: true });
            return Ok(());
        }
        match (program.as_str(), arguments) {
            ("eval", _) => self.walk(&parse(&arguments.join(" "), Some(self.line))?)?,
            ("source" | ".", [path, ..]) => self.source(path)?,
            ("shift", _) => {
                let count = arguments.first().and_then(|it| it.parse().ok()).unwrap_or(1);
                self.positional.drain(..self.positional.len().min(count));
            }
            ("set", [dashes, rest @ ..]) if dashes == "--" => self.positional = rest.to_vec(),
            ("unset", names) => names.iter().for_each(|name| self.variables.set(name, None)),
            ("for" | "select", [_, ..]) => self.set_unknown(&arguments[..1]),
            ("read", names) => self.set_unknown(names),
            ("let", expressions) => {
                self.set_unknown(&variables::assigned_in(&expressions.join(",")))
            }
            _ => {
                let scripts = scripts_passed_on(&invocation);
                self.script.invocations.push(invocation);
                for script in scripts {
                    self.walk_in_subshell(&parse(&script, Some(self.line))?)?;
                }
            }
        }
        Ok(())
    }

    fn source(&mut self, path: &str) -> Result<()> {
        let file = locate(path, self.folder);
        let is_inside = file.as_ref().and_then(|file| self.sourced.get(file).copied());
        if is_inside == Some(true) {
            return Ok(());
        }
        let read = file.context("there is no such file").and_then(|file| {
            let source = text::read(&file)?;
            *self.expanded_bytes += source.len();
            let mut statements = parse(&source, Some(self.line))?;
            // A file may guard against a second reading by returning early.
            if is_inside.is_some() && source.contains("return") {
                statements.insert(0, Statement::Open);
                statements.push(Statement::Close);
            }
            Ok((statements, file))
        });
        match read {
            Ok((statements, file)) => {
                self.sourced.insert(file.clone(), true);
                self.walk(&statements)?;
                self.sourced.insert(file, false);
            }
            Err(error) => self.script.warnings.push(format!(
                "line {}: the variables of {} are left out: {error}",
                self.line,
                self.gaps.spell_out(path)
            )),
        }
        Ok(())
    }

    fn set_unknown(&mut self, names: &[String]) {
        for name in names {
            let gap = self.gaps.mark(&format!("${name}"), WhyUnknown::Computed);
            self.variables.set(name, Some(vec![gap]));
        }
    }

    /// `word` is a name, or an assignment to it.
    fn make_local(&mut self, word: &Word) {
        let name = assignment(word).map(|it| it.name).or_else(|| plain_text(word));
        if let (Some(name), Some(hidden)) = (name, &mut self.hidden) {
            hidden.entry(name.to_owned()).or_insert_with(|| self.variables.get(name));
        }
    }

    /// Does nothing if the word is no assignment.
    fn assign(&mut self, word: &Word) -> Result<()> {
        let Some(Assignment { name, appends, value: start }) = assignment(word) else {
            return Ok(());
        };
        let old = self.variables.get(name).unwrap_or_default();
        self.charge(&old)?;
        let mut value = if appends { old.clone() } else { Elements::new() };
        match &word[1..] {
            [WordPart { piece: WordPiece::Array(elements), .. }] => {
                value.extend(self.arguments(elements)?)
            }
            rest => value = vec![value.join(" ") + start + &self.text(rest)?],
        }
        if self.tested_for_empty.as_deref() != Some(name) {
            self.variables.set(name, Some(value));
        } else if self.gaps.is_blank(&old) {
            self.variables.set_for_certain(name, value);
        }
        Ok(())
    }
}

/// The value is only what stands in the word's first part.
fn assignment(word: &Word) -> Option<Assignment<'_>> {
    Assignment::read(plain_text(word.get(..1)?)?)
}

fn tested_for_empty(arguments: &[Word]) -> Option<String> {
    let [test, operand, ..] = arguments else { return None };
    match (plain_text(test)?, &operand.first()?.piece) {
        ("-z", WordPiece::Parameter { name, .. }) => Some(name.clone()),
        _ => None,
    }
}

/// The text that a command hands to another shell, as `bash -c "..."` and `ssh host "..."` do.
fn scripts_passed_on(Invocation { words, inputs, .. }: &Invocation) -> Vec<String> {
    let program = |word: &String| word.rsplit('/').next().unwrap_or_default().to_owned();
    let is_shell = |word| matches!(&*program(word), "sh" | "bash" | "zsh" | "ssh" | "su");
    let Some(shell) = words.iter().position(is_shell) else { return Vec::new() };
    let last = words[shell..].last().filter(|word| word.contains(char::is_whitespace));
    last.into_iter().chain(inputs).cloned().collect()
}

/// Turning words into text, as a shell's expansions would.
impl ScriptWalk<'_> {
    /// The arguments that words become: an expansion outside quotes is split at its blanks.
    pub(super) fn arguments(&mut self, words: &[Vec<WordPart>]) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for word in words {
            let mut last: Option<String> = None;
            for part in word {
                let value = self.value(&part.piece)?;
                let is_split = !part.is_quoted && part.piece.text().is_none();
                let splits = |it: char| is_split && it.is_whitespace();
                for (index, field) in value.iter().flat_map(|it| it.split(splits)).enumerate() {
                    arguments.extend(last.take_if(|_| index > 0));
                    if !is_split || !field.is_empty() {
                        last.get_or_insert_default().push_str(field);
                    }
                }
            }
            arguments.extend(last);
        }
        Ok(arguments)
    }

    /// The word as one text, as in an assignment.
    pub(super) fn text(&mut self, word: &[WordPart]) -> Result<String> {
        word.iter().map(|part| Ok(self.value(&part.piece)?.join(" "))).collect()
    }

    pub(super) fn value(&mut self, piece: &WordPiece) -> Result<Elements> {
        let value = match piece {
            WordPiece::Text(text) => vec![text.clone()],
            WordPiece::Array(elements) => self.arguments(elements)?,
            WordPiece::Parameter { name, operator, operand } => {
                self.parameter(name, operator, operand)?
            }
            WordPiece::Output(statements) => vec![self.output(statements)?],
            WordPiece::Arithmetic(expression) => {
                let expression = self.text(expression)?;
                vec![match variables::calculate(&expression, &self.variables) {
                    Some(number) => number.to_string(),
                    None => {
                        self.set_unknown(&variables::assigned_in(&expression));
                        let written = format!("$(({}))", self.gaps.spell_out(&expression));
                        self.gaps.mark(&written, WhyUnknown::Computed)
                    }
                }]
            }
        };
        self.charge(&value)?;
        Ok(value)
    }

    fn parameter(&mut self, name: &str, operator: &str, operand: &[WordPart]) -> Result<Elements> {
        let value = match (name, name.parse::<usize>()) {
            ("@" | "*", _) => Some(self.positional.clone()),
            (_, Ok(position @ 1..)) => self.positional.get(position - 1).map(|it| vec![it.clone()]),
            _ => self.variables.get(name),
        };
        // After a colon, an operator takes an empty value for none.
        let value = value.filter(|it| !operator.starts_with(':') || !self.gaps.is_blank(it));
        Ok(match (operator.trim_start_matches(':'), value) {
            ("" | "[@]" | "[*]", _) if !operand.is_empty() => {
                vec![self.gaps.mark(&format!("${{{name}...}}"), WhyUnknown::Computed)]
            }
            ("+", None) => Elements::new(),
            ("+", Some(_)) | ("-", None) => vec![self.text(operand)?],
            ("=", None) => {
                let value = vec![self.text(operand)?];
                self.variables.set(name, Some(value.clone()));
                value
            }
            (_, Some(value)) => value,
            (_, None) => vec![self.gaps.mark(&format!("${name}"), WhyUnknown::Unset)],
        })
    }

    /// What commands print, which is known only for a lone `echo`, or `cat` of a here-document.
    fn output(&mut self, statements: &[Statement]) -> Result<String> {
        let before = self.script.invocations.len();
        self.walk_in_subshell(statements)?;
        let printed = match (statements.len(), &self.script.invocations[before..]) {
            (0, _) => String::new(),
            (1, [Invocation { words, .. }]) if words[0] == "echo" => words[1..].join(" "),
            (1, [Invocation { words, inputs, .. }]) if *words == ["cat"] => inputs.concat(),
            (_, invocations) => {
                let program = invocations.first().map_or("", |first| &first.words[0]);
                let written = format!("$({} ...)", self.gaps.spell_out(program));
                self.gaps.mark(&written, WhyUnknown::Computed)
            }
        };
        self.script.substituted.extend(self.script.invocations.drain(before..));
        Ok(printed.trim_end_matches('\n').to_owned())
    }
}
