//! The shell's syntax, for Spark's scripts and for job files. Nothing here runs or expands anything.
//!
//! One parser has three ways in: [`parse`] gives a script's tree, [`lines`] cuts a file into its
//! logical lines, and [`Line::read`] says what one of those holds and whether it can stand alone.
//! All take text whose lines end in line feeds.

mod parser;

use std::collections::BTreeMap;
use std::rc::Rc;

use parser::ShellParser;
pub(crate) use parser::is_in_name;

pub(crate) const MAX_DEPTH: usize = 32;

/// Why a shell would not take some text as the whole command that its author meant.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum ShellFlaw {
    /// A quote, a bracket, a here-document, or a block such as `if`.
    #[error("this {0} is never closed")]
    Unclosed(&'static str),
    /// Such as a lone `fi`, or a leading `&&`.
    #[error("this {0} goes on from something that is not there")]
    Unopened(String),
    #[error("it ends in {0}; add \\ to go on in the next line")]
    EndsIn(&'static str),
    #[error("a blank follows the final \\, so the command ends there; remove what follows the \\")]
    BrokenContinuation,
    /// A redirection with no target, or a parenthesis after a word.
    #[error("this {0} is out of place; put it in quotes if it is meant as text")]
    Stray(String),
    #[error("nested over {MAX_DEPTH} deep")]
    TooDeep,
}

/// A flaw past which the text cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {flaw}")]
pub(crate) struct SyntaxError {
    line: usize,
    flaw: ShellFlaw,
}

/// What the parser notes beside the tree.
#[derive(Default)]
struct Notes<'a> {
    line: Line<'a>,
    /// By number, the lines on which a final `\` is only a character.
    literal_ends: BTreeMap<usize, Literal>,
}

enum Literal {
    Comment,
    SingleQuotes,
}

/// Reads past any flaw that leaves the words clear. If a line of another script brings `text` in,
/// it all counts as being on `outer_line`.
pub(crate) fn parse(text: &str, outer_line: Option<usize>) -> Result<Vec<Statement>, SyntaxError> {
    ShellParser::new(text, outer_line).statements(None)
}

/// Each line with those that a final `\` joins to it, and the number of the first, from 1.
///
/// As in a shell, the `\` and the line end are dropped, except that single quotes keep both, and
/// that a comment joins nothing.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let ends_in_backslash = |line: &str| (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
    let mut numbered = (1..).zip(text.split('\n'));
    // A run of lines that end in `\` is parsed apart, so that a stray quote spoils no other.
    let runs = std::iter::from_fn(move || {
        let (first, line) = numbered.next()?;
        let mut run = vec![line];
        while ends_in_backslash(run[run.len() - 1]) {
            run.push(numbered.next().map_or("", |(_, line)| line));
        }
        Some(join(first, &run))
    });
    runs.flatten()
}

/// All of `run` but the last line end in `\`.
fn join(first: usize, run: &[&str]) -> Vec<(usize, String)> {
    let mut joined = vec![(first, String::new())];
    let text = if run.len() > 1 { run.join("\n") } else { String::new() };
    let literal_ends = ShellParser::new(&text, None).into_notes().literal_ends;
    for (number, line) in (1..).zip(run) {
        let (_, whole) = joined.last_mut().expect("it starts with one");
        whole.push_str(line);
        match literal_ends.get(&number) {
            _ if number == run.len() => {}
            Some(Literal::Comment) => joined.push((first + number, String::new())),
            Some(Literal::SingleQuotes) => whole.push('\n'),
            None => _ = whole.pop(),
        }
    }
    joined
}

/// What one logical line holds.
#[derive(Debug, Default)]
pub(crate) struct Line<'a> {
    /// The words of each simple command, as written, quotes and all. Keywords and redirections are
    /// left out, and a `$(...)` is only part of its word. None is empty.
    pub(crate) commands: Vec<Vec<&'a str>>,
    /// Whether it ends in `&`.
    pub(crate) ends_in_background: bool,
    /// The first reason why it is no command by itself. Not every syntax error is one: these are
    /// the marks of a line that was cut out of a script.
    pub(crate) flaw: Option<ShellFlaw>,
}

impl<'a> Line<'a> {
    pub(crate) fn read(text: &'a str) -> Self {
        ShellParser::new(text, None).into_notes().line
    }
}

pub(crate) enum Statement {
    Command(Command),
    Function {
        name: String,
        body: Rc<[Statement]>,
    },
    Subshell(Vec<Statement>),
    /// `(( ... ))`, which may assign.
    Arithmetic(WordPiece),
    /// What follows may not run: an `if`, a `case`, a loop, or the right side of `&&` or `||`.
    Open,
    /// The next branch of what is open.
    Otherwise,
    Close,
}

#[derive(Default)]
pub(crate) struct Command {
    pub(crate) line: usize,
    pub(crate) words: Vec<Word>,
    pub(crate) here_documents: Vec<Word>,
    /// Whether a `\` follows its last word, so that it was meant to go on.
    pub(crate) is_cut_short: bool,
}

pub(crate) type Word = Vec<WordPart>;

pub(crate) struct WordPart {
    pub(crate) piece: WordPiece,
    pub(crate) is_quoted: bool,
}

pub(crate) enum WordPiece {
    Text(String),
    /// `$name`, or `${name}` with an operator such as `:-` or `[@]` and its operand.
    Parameter {
        name: String,
        operator: &'static str,
        operand: Word,
    },
    Arithmetic(Word),
    /// `$(...)` or backquotes.
    Output(Vec<Statement>),
    /// The `(a b)` of an assignment.
    Array(Vec<Word>),
}

impl WordPiece {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn quoted(self) -> WordPart {
        WordPart { piece: self, is_quoted: true }
    }

    pub(crate) fn bare(self) -> WordPart {
        WordPart { piece: self, is_quoted: false }
    }
}

/// A word such as `NAME=VALUE` or `NAME+=VALUE`.
pub(crate) struct Assignment<'a> {
    pub(crate) name: &'a str,
    pub(crate) appends: bool,
    pub(crate) value: &'a str,
}

impl<'a> Assignment<'a> {
    pub(crate) fn read(word: &'a str) -> Option<Self> {
        let (target, value) = word.split_once('=')?;
        let name = target.strip_suffix('+').unwrap_or(target);
        let is_name = !name.is_empty() && name.chars().all(is_in_name);
        is_name.then_some(Self { name, appends: name != target, value })
    }
}

/// The word's text if it has neither quotes nor expansions, as a keyword must not.
pub(crate) fn plain_text(word: &[WordPart]) -> Option<&str> {
    match word {
        [WordPart { piece, is_quoted: false }] => piece.text(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_commands_have_no_flaw() {
        for text in [
            "if a; then b; elif c; then d; else e; fi >log 2>&1",
            "time for i in 1 2; do echo done fi; done | sort",
            "for ((i = 0; i < 3; i++)); do { a; b & }; done; wait",
            "case $1 in (a|done) b;; fi) c;& *) ;; esac",
            "x=$(case $1 in a) b;; esac) y=(1 2) run",
            "f() { a; }; function g { b; }; f && ! g || (cd x; y)",
            r#"echo $'it\'s' "a $(b ")") \" '" `c \`d\`` ${e:-"}"} $((1 << 2)) \; # it's"#,
            "diff <(a) done; tee >(b) &>log",
            "sort <in | sed 's/>/x/'; (sort <in) >out",
            "[[ $a =~ ^(b|c)$ && -f d ]] && {e,f} <<< 'g'",
            r"find . -exec rm {} \; a\ #b",
            "while read -r a; do b; done <list",
        ] {
            assert_eq!(Line::read(text).flaw, None, "{text}");
        }
    }

    #[test]
    fn lines_cut_from_a_script_have_a_flaw() {
        let unopened = |word: &str| ShellFlaw::Unopened(word.to_owned());
        for (text, flaw) in [
            ("if a; then", ShellFlaw::Unclosed("if")),
            ("for i in 1 2", ShellFlaw::Unclosed("for")),
            ("(while a; do b)", ShellFlaw::Unclosed("while")),
            ("case $a in", ShellFlaw::Unclosed("case")),
            ("f() {", ShellFlaw::Unclosed("{")),
            ("f()", ShellFlaw::Unclosed("function")),
            ("(", ShellFlaw::Unclosed("(")),
            ("a $(b", ShellFlaw::Unclosed("(")),
            ("python -c 'import a", ShellFlaw::Unclosed("'")),
            ("python - <<EOF", ShellFlaw::Unclosed("here-document")),
            ("fi", unopened("fi")),
            ("else b", unopened("else")),
            ("do b", unopened("do")),
            ("done <list", unopened("done")),
            ("}", unopened("}")),
            ("a) b", unopened(")")),
            ("b ;;", unopened(";;")),
            ("  && b", unopened("&&")),
            ("a | # more", ShellFlaw::EndsIn("|")),
            ("a ||", ShellFlaw::EndsIn("||")),
            ("a \\ ", ShellFlaw::BrokenContinuation),
            ("a\\\t", ShellFlaw::BrokenContinuation),
            ("a \\ # more", ShellFlaw::BrokenContinuation),
        ] {
            assert_eq!(Line::read(text).flaw, Some(flaw), "{text}");
        }
    }

    #[test]
    fn a_line_gives_its_commands_as_written() {
        let line = Line::read("A='x y' b $(c; d) 2>log && if e; then (f); fi & # g");
        assert_eq!(line.commands, [&["A='x y'", "b", "$(c; d)"][..], &["e"], &["f"]]);
        assert!(line.ends_in_background);
        assert!(!Line::read("a & b '&' \\& &>log").ends_in_background);
    }

    #[test]
    fn lines_are_joined_as_a_shell_joins_them() {
        let text = "a \\\n\"b\\\nc\"\nd # \\\ne 'f\\\ng' \\\\\nit's\nh \\";
        let expected =
            [(1, "a \"bc\""), (4, "d # \\"), (5, "e 'f\\\ng' \\\\"), (7, "it's"), (8, "h ")];
        assert_eq!(lines(text).collect::<Vec<_>>(), expected.map(|(at, it)| (at, it.to_owned())));
    }
}
