//! The syntax of one shell word: quotes, escapes and what `$` starts.

use super::syntax::{Result, ShellParser};
use super::{Literal, ShellFlaw, SyntaxError, Word, WordPart, WordPiece};

fn unclosed(line: usize, opening: &'static str) -> SyntaxError {
    SyntaxError { line, flaw: ShellFlaw::Unclosed(opening) }
}

pub(crate) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Such characters mean nothing to a shell, so a run of them is taken at once.
fn is_plain(character: char) -> bool {
    is_in_name(character) || matches!(character, '-' | '.' | '/' | '=' | ',' | ':')
}

fn push_text(word: &mut Word, text: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(WordPart { piece: WordPiece::Text(last), is_quoted: same }) if *same == is_quoted => {
            last.push_str(text);
        }
        _ => word.push(WordPart { piece: WordPiece::Text(text.to_owned()), is_quoted }),
    }
}

impl<'a> ShellParser<'a> {
    /// The next word, which is empty at an operator.
    pub(super) fn word(&mut self) -> Result<Word> {
        self.word_until(|it| it.is_whitespace() || ";&|()<>".contains(it))
    }

    fn word_until(&mut self, is_end: impl Fn(char) -> bool) -> Result<Word> {
        let mut word = Word::new();
        while let Some(next) = self.rest().chars().next() {
            if is_plain(next) {
                push_text(&mut word, self.take_while(is_plain), false);
                continue;
            }
            let follows_equals =
                word.last().and_then(|part| part.piece.text()).is_some_and(|it| it.ends_with('='));
            if next == ' ' && is_end(next) {
                break;
            } else if let Some(length) = placeholder_length(self.rest()) {
                push_text(&mut word, self.take(length), false);
            } else if follows_equals && self.eat("(") {
                word.push(self.nested(Self::array)?.bare());
            } else if self.eat_any(&["<(", ">("]).is_some() {
                word.push(self.output()?.bare());
            } else if is_end(next) || self.is_at_broken_continuation(&['\n']) {
                break;
            } else if self.eat("\\") {
                let escaped = self.take_character();
                if escaped != "\n" {
                    push_text(&mut word, escaped, true);
                }
            } else if let Some(opening) = self.eat_any(&["'", "$'"]) {
                let first_line = self.line;
                push_text(&mut word, self.text_after(opening)?, true);
                let ends = (first_line..self.line).map(|line| (line, Literal::SingleQuotes));
                self.notes.literal_ends.extend(ends);
            } else if self.eat("\"") {
                word.extend(self.quoted_until(Some('"'))?);
            } else if let Some(piece) = self.expansion()? {
                word.push(piece.bare());
            } else {
                push_text(&mut word, self.take_character(), false);
            }
        }
        Ok(word)
    }

    /// Text in which only expansions are special: in double quotes, or a whole here-document.
    pub(super) fn quoted_until(&mut self, end: Option<char>) -> Result<Word> {
        let (mut word, line) = (Word::new(), self.line);
        loop {
            let next = self.rest().chars().next();
            if next == end {
                self.take_character();
                return Ok(if word.is_empty() {
                    vec![WordPiece::Text(String::new()).quoted()]
                } else {
                    word
                });
            }
            next.ok_or(unclosed(line, "\""))?;
            let escaped = self.rest().strip_prefix('\\').and_then(|rest| rest.chars().next());
            if escaped.is_some_and(|it| "$`\\\n".contains(it) || Some(it) == end) {
                push_text(&mut word, self.take(2)[1..].trim_end_matches('\n'), true);
            } else if let Some(piece) = self.expansion()? {
                word.push(piece.quoted());
            } else {
                push_text(&mut word, self.take_character(), true);
            }
        }
    }

    fn expansion(&mut self) -> Result<Option<WordPiece>> {
        let piece = if self.eat("$((") {
            self.arithmetic()?
        } else if self.eat("$(") {
            self.output()?
        } else if self.eat("${") {
            self.nested(Self::braced_parameter)?
        } else if self.eat("`") {
            let command = self.text_after("`")?;
            WordPiece::Output(self.inner(command).nested(|parser| parser.statements(None))?)
        } else {
            let Some(rest) = self.rest().strip_prefix('$') else { return Ok(None) };
            let length = if rest.starts_with(|it: char| it.is_ascii_digit()) {
                1
            } else {
                name_length(rest)
            };
            if length == 0 {
                return Ok(None);
            }
            let name = self.take(1 + length)[1..].to_owned();
            WordPiece::Parameter { name, operator: "", operand: Word::new() }
        };
        Ok(Some(piece))
    }

    /// What follows `$(`. Its commands are part of a word, and not the line's own.
    fn output(&mut self) -> Result<WordPiece> {
        let before = self.notes.line.commands.len();
        let statements = self.bracketed(["(", ")"])?;
        self.notes.line.commands.truncate(before);
        Ok(WordPiece::Output(statements))
    }

    fn braced_parameter(&mut self) -> Result<WordPiece> {
        const OPERATORS: [&str; 10] = [":-", ":=", ":+", ":?", "-", "=", "+", "?", "[@]", "[*]"];
        let line = self.line;
        let name = self.take(name_length(self.rest())).to_owned();
        let operator = self.eat_any(&OPERATORS).unwrap_or_default();
        let operand = self.word_until(|it| it == '}')?;
        self.eat("}")
            .then_some(WordPiece::Parameter { name, operator, operand })
            .ok_or(unclosed(line, "${"))
    }

    /// What follows `((`, up to the parentheses that match them.
    pub(super) fn arithmetic(&mut self) -> Result<WordPiece> {
        let mut open = 2;
        let end = self.rest().find(|it| {
            open += i32::from(it == '(') - i32::from(it == ')');
            open == 0
        });
        let end = end.ok_or(unclosed(self.line, "(("))?;
        let inside = &self.take(end + 1)[..end];
        let mut inner = self.inner(inside.strip_suffix(')').unwrap_or(inside));
        Ok(WordPiece::Arithmetic(inner.nested(|parser| parser.quoted_until(None))?))
    }

    fn array(&mut self) -> Result<WordPiece> {
        let (mut elements, line) = (Vec::new(), self.line);
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(WordPiece::Array(elements));
            }
            match self.word()? {
                word if word.is_empty() && self.rest().is_empty() => {
                    return Err(unclosed(line, "("));
                }
                word if word.is_empty() => _ = self.take_character(),
                word => elements.push(word),
            }
        }
    }

    /// The text up to the quote that matches `opening`, which is `'`, `$'` or a backquote.
    fn text_after(&mut self, opening: &'static str) -> Result<&'a str> {
        let mut is_escaped = false;
        let end = self.rest().find(|it| {
            let closes = !is_escaped && opening.ends_with(it);
            is_escaped = it == '\\' && !is_escaped && opening != "'";
            closes
        });
        let end = end.ok_or(unclosed(self.line, opening))?;
        Ok(&self.take(end + 1)[..end])
    }

    fn take_character(&mut self) -> &'a str {
        self.take(self.rest().chars().next().map_or(0, char::len_utf8))
    }
}

/// The length of the parameter's name that `text` starts with.
fn name_length(text: &str) -> usize {
    if text.starts_with(['@', '*', '#', '?', '$', '!']) {
        return 1;
    }
    text.find(|it| !is_in_name(it)).unwrap_or(text.len())
}

/// The length of a leading `<your-jar>`. Read as two redirections, it would swallow the next word.
fn placeholder_length(text: &str) -> Option<usize> {
    const MAX_CHARACTERS: usize = 60;
    let inside = text.strip_prefix('<').filter(|it| it.starts_with(char::is_alphabetic))?;
    let mut characters = inside.char_indices().take(MAX_CHARACTERS);
    let (end, last) = characters.find(|(_, it)| "<>\n'\"`\\$;&()".contains(*it))?;
    (last == '>').then_some(end + 2)
}
