//! Text to tokens.

use winnow::ascii::digit1;
use winnow::combinator::{alt, delimited, opt, repeat};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::{one_of, take_till, take_while};

use super::diagnostic::{ByteRange, UnlocatedError};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Number(f64),
    Text(&'a str),
    Name(&'a str),
    Symbol(&'a str),
    End,
}

/// The tokens of `source`. The last is `End`, placed just after the one before it.
pub(super) fn tokenize(source: &str) -> Result<Vec<(Token<'_>, ByteRange)>, UnlocatedError> {
    let mut tokens: Vec<(Token<'_>, ByteRange)> = Vec::new();
    let mut rest = source;
    loop {
        let _ = blanks(&mut rest);
        let start = source.len() - rest.len();
        let Some(first) = rest.chars().next() else {
            let end = tokens.last().map_or(0, |(_, span)| span.end);
            tokens.push((Token::End, end..end));
            return Ok(tokens);
        };
        let token = token(&mut rest)
            .map_err(|_| UnlocatedError::syntax(stray(first), start..start + first.len_utf8()))?;
        tokens.push((token, start..source.len() - rest.len()));
    }
}

type Lexed<T> = Result<T, EmptyError>;

fn blanks(input: &mut &str) -> Lexed<()> {
    let comment = ("//", take_till(0.., ['\n', '\r'])).void();
    repeat(0.., alt((take_while(1.., [' ', '\t', '\r', '\n']).void(), comment))).parse_next(input)
}

fn token<'a>(input: &mut &'a str) -> Lexed<Token<'a>> {
    let text = delimited('"', take_till(0.., ['"', '\n', '\r']), '"');
    let pair = alt(("&&", "||", "==", "!=", "<=", ">="));
    let single = one_of(|c| "+-*/!<>=?:;,.()".contains(c)).take();
    alt((
        number.map(Token::Number),
        name.map(Token::Name),
        text.map(Token::Text),
        alt((pair, single)).map(Token::Symbol),
    ))
    .parse_next(input)
}

fn number(input: &mut &str) -> Lexed<f64> {
    let mantissa = alt(((digit1, opt(('.', digit1))).void(), ('.', digit1).void()));
    let exponent = (one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1);
    (mantissa, opt(exponent)).take().parse_to().parse_next(input)
}

fn name<'a>(input: &mut &'a str) -> Lexed<&'a str> {
    let first = one_of(|c: char| c.is_ascii_alphabetic() || c == '_');
    let others = take_while(0.., |c: char| c.is_ascii_alphanumeric() || c == '_');
    (opt('$'), first, others).take().parse_next(input)
}

/// Explains a character that starts no token.
fn stray(character: char) -> String {
    let hint = match character {
        '"' => return "this string has no closing `\"` on its line".to_owned(),
        '$' => return "`$` must be followed by a name".to_owned(),
        '%' => "; there is no remainder operator, so write `a - b * floor(a / b)`",
        '&' | '|' => "; the logical operators are `&&` and `||`",
        '#' => "; comments start with `//`",
        '[' | ']' => "; make a vector with `vec(1, 2)` and index it with `val(v, 0)`",
        '\\' => "; there are no escapes, so unescape a formula that was copied out of JSON",
        '\'' | '\u{2018}' | '\u{2019}' | '\u{201c}' | '\u{201d}' => {
            "; strings take straight double quotes"
        }
        _ if character.is_whitespace() => "; replace it with a plain space",
        _ => "",
    };
    if character.is_ascii_graphic() {
        format!("unexpected `{character}`{hint}")
    } else {
        format!("unexpected character U+{:04X}{hint}", u32::from(character))
    }
}
