//! A parsed script: statements hold words, and a word can hold statements.

use std::rc::Rc;

pub(crate) enum Statement {
    Command(Command),
    Function {
        name: String,
        body: Rc<[Statement]>,
    },
    Subshell(Vec<Statement>),
    /// `(( ... ))`, which may assign.
    Arithmetic(Piece),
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

pub(crate) type Word = Vec<Part>;

pub(crate) struct Part {
    pub(crate) piece: Piece,
    pub(crate) is_quoted: bool,
}

pub(crate) enum Piece {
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

impl Piece {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub(crate) fn quoted(self) -> Part {
        Part { piece: self, is_quoted: true }
    }

    pub(crate) fn bare(self) -> Part {
        Part { piece: self, is_quoted: false }
    }
}

/// The word's text if it has neither quotes nor expansions, as a keyword must not.
pub(crate) fn plain_text(word: &[Part]) -> Option<&str> {
    match word {
        [Part { piece, is_quoted: false }] => piece.text(),
        _ => None,
    }
}
