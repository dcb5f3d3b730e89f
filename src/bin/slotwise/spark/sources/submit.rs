//! The settings among a command's arguments, by the rules of `spark-submit`.

use super::group::Group;
use crate::spark::walk::is_gap;
use crate::spark::{CORES, MASTER, SettingMap};

/// Options that stand for a setting, and win over a `--conf` of it wherever they are.
const SETTING_OPTIONS: [(&str, &str); 7] = [
    ("--master", MASTER),
    ("--executor-cores", CORES),
    ("--executor-memory", "spark.executor.memory"),
    ("--num-executors", "spark.executor.instances"),
    ("--total-executor-cores", "spark.cores.max"),
    ("--driver-cores", "spark.driver.cores"),
    ("--driver-memory", "spark.driver.memory"),
];

const OTHER_OPTIONS: [&str; 21] = [
    "--archives",
    "--class",
    "--deploy-mode",
    "--driver-class-path",
    "--driver-default-class-path",
    "--driver-java-options",
    "--driver-library-path",
    "--exclude-packages",
    "--files",
    "--jars",
    "--keytab",
    "--kill",
    "--name",
    "--packages",
    "--principal",
    "--proxy-user",
    "--py-files",
    "--queue",
    "--remote",
    "--repositories",
    "--status",
];

const LOAD_DEFAULTS: &str = "--load-spark-defaults";

const SHELLS: [&str; 4] = ["pyspark", "spark-shell", "spark-sql", "sparkR"];

const SWITCHES: [&str; 7] =
    ["--help", "-h", LOAD_DEFAULTS, "--supervise", "--verbose", "-v", "--version"];

pub(super) fn is_submit(word: &str) -> bool {
    let program = word.strip_suffix(".cmd").unwrap_or(word);
    ["spark-submit", "spark2-submit", "spark3-submit"].iter().any(|name| program.ends_with(name))
}

fn is_shell(word: &str) -> bool {
    SHELLS.iter().any(|name| word.ends_with(name))
}

/// Whether a word is an option or one of Spark's programs, as no word of a title is.
pub(super) fn is_of_a_command(word: &str) -> bool {
    is_option(word) || is_submit(word) || is_shell(word)
}

pub(super) fn is_option(word: &str) -> bool {
    word.strip_prefix('-').is_some_and(|name| name.contains(char::is_alphabetic))
}

/// Reads any command. Without `spark-submit` in it, it may be one of Spark's shells, a wrapper or
/// bare options, all of which take options anywhere.
pub(super) fn read(words: &[String]) -> Group {
    if words.iter().any(|word| is_submit(word)) {
        read_arguments(words)
    } else {
        read_anywhere(words)
    }
}

/// Reads what is passed to `spark-submit`: options, the application, and then its arguments.
/// Anything up to the program's own name is skipped.
pub(super) fn read_arguments(words: &[String]) -> Group {
    let mut options = SubmitOptions::default();
    let mut rest = words.rsplit(|word| is_submit(word)).next().unwrap_or_default();
    while let Some((word, after)) = rest.split_first() {
        rest = match options.take(rest) {
            Some(after) => after,
            None if word.is_empty() || SWITCHES.contains(&word.as_str()) => after,
            None if is_unknown(word) && !follows_application(after) => {
                options.group.unread.push(word.clone());
                after
            }
            // Blogs turn `--` into a dash.
            None if word.starts_with(['-', '–', '—']) => {
                options.group.fault.get_or_insert(format!("spark-submit has no option {word}"));
                let has_value =
                    !word.contains('=') && !after.is_empty() && !after[0].starts_with('-');
                &after[usize::from(has_value)..]
            }
            None => break,
        };
    }
    let mut group = options.finish();
    if let Some(key) = read_anywhere(rest).settings.into_keys().next() {
        group.warnings.push(format!(
            "{key} is set after {}, so it goes to the application and Spark never sees it; put \
             the options first",
            rest[0]
        ));
    }
    group
}

fn read_anywhere(words: &[String]) -> Group {
    let mut options = SubmitOptions::default();
    let mut rest = words;
    while let Some((word, after)) = rest.split_first() {
        if is_unknown(word) && rest.len() < words.len() {
            options.group.unread.push(word.clone());
        }
        rest = options.take(rest).unwrap_or(after);
    }
    let group = options.finish();
    // Other programs have a --master too, and arguments that are not known.
    let is_sparks = group.settings.keys().any(|key| key != MASTER && key.starts_with("spark."))
        || words.first().is_some_and(|first| first.starts_with("--") || is_shell(first));
    if is_sparks { group } else { Group::default() }
}

/// Whether these words can only be what follows the application: nothing, or its own options.
fn follows_application(words: &[String]) -> bool {
    words.first().is_none_or(|first| first.starts_with('-') && !starts_with_option(words))
}

pub(super) fn starts_with_option(words: &[String]) -> bool {
    let is_switch = words.first().is_some_and(|first| SWITCHES.contains(&first.as_str()));
    is_switch || SubmitOptions::default().take(words).is_some()
}

fn is_unknown(word: &str) -> bool {
    !word.is_empty() && word.chars().all(is_gap)
}

#[derive(Default)]
struct SubmitOptions {
    group: Group,
    by_own_option: SettingMap,
    loads_defaults: bool,
}

impl SubmitOptions {
    /// Takes a leading option that has a value, and gives the words after it.
    fn take<'a>(&mut self, words: &'a [String]) -> Option<&'a [String]> {
        self.loads_defaults |= words.first()? == LOAD_DEFAULTS;
        let (name, value, rest) = match words {
            [word, rest @ ..] if word.starts_with("--") && word.contains('=') => {
                word.split_once('=').map(|(name, value)| (name, value, rest))?
            }
            [name, value, rest @ ..] => (name.as_str(), value.as_str(), rest),
            [name] => (name.as_str(), "", &words[1..]),
            [] => return None,
        };
        if let Some((_, key)) = SETTING_OPTIONS.iter().find(|(option, _)| *option == name) {
            self.by_own_option.insert((*key).to_owned(), value.to_owned());
        } else if name == "--conf" || name == "-c" {
            self.take_conf(value);
        } else if name == "--properties-file" {
            self.group.properties_file = Some(value.to_owned());
        } else if name == "--extra-properties-file" {
            self.group.unread.push(format!("the extra properties file {value}"));
        } else if !OTHER_OPTIONS.contains(&name) {
            return None;
        }
        Some(rest)
    }

    fn take_conf(&mut self, argument: &str) {
        match argument.split_once('=') {
            Some((key, value)) => {
                self.group.settings.insert(key.to_owned(), value.to_owned());
            }
            _ if argument.contains(is_gap) => self.group.unread.push(argument.to_owned()),
            _ => {
                self.group.fault.get_or_insert(format!(
                    "spark-submit refuses --conf {argument}; write KEY=VALUE with no blank beside the ="
                ));
            }
        }
    }

    fn finish(mut self) -> Group {
        self.group.settings.extend(self.by_own_option);
        self.group.replaces_defaults = self.group.properties_file.is_some() && !self.loads_defaults;
        self.group
    }
}
