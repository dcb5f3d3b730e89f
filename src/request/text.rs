//! A request as text: `gpu=0.25,cpu=2,on_label(model,A100,H100),tagged(job-7)`.
//!
//! Each term is written as the call that makes it. A word that is empty, has a blank at either end
//! or has one of `,=()"` is in double quotes, and a quote inside those is doubled, as in CSV.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::{Request, Rule, Subject};
use crate::allocator::MAX_RESOURCES;
use crate::amount::{Amount, AmountError};

const NOTHING: &str = "nothing";
const MARKS: [char; 5] = [',', '=', '(', ')', '"'];

/// Text that is not a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct RequestError(TextFault);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum TextFault {
    #[error("expected {wanted} at {found:?}; write a request such as gpu=0.25,cpu=2")]
    Syntax { wanted: &'static str, found: String },
    #[error("for {resource:?}, {error}")]
    Amount { resource: String, error: AmountError },
    #[error("{0:?} is given twice; give it once")]
    Twice(String),
    #[error(
        "{0:?} is not a term, or not with those values; write on_node(NAME), avoiding_nodes(NAME,…), \
         on_label(KEY,VALUE,…), avoiding_label(KEY,VALUE,…), on_addresses(POOL,ADDRESS,…), \
         avoiding_addresses(POOL,ADDRESS,…), within_groups(COUNT) or tagged(TAG)"
    )]
    Term(String),
}

/// The amounts and then the terms, or `nothing`. The alternate form, `{:#}`, has only the amounts.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts = self.amounts().map(|(name, amount)| format!("{}={amount}", quoted(name)));
        let mut items: Vec<_> = amounts.collect();
        if !f.alternate() {
            items.extend(self.rules().iter().map(print_rule));
            items.extend(self.max_groups().map(|count| format!("within_groups({count})")));
            items.extend(self.tag().map(|tag| format!("tagged({})", quoted(tag))));
        }
        if items.is_empty() { f.pad(NOTHING) } else { f.pad(&items.join(",")) }
    }
}

fn print_rule(rule: &Rule) -> String {
    let (term, key) = match (&rule.subject, rule.avoids) {
        (Subject::Node, false) => ("on_node", None),
        (Subject::Node, true) => ("avoiding_nodes", None),
        (Subject::Label(key), false) => ("on_label", Some(key)),
        (Subject::Label(key), true) => ("avoiding_label", Some(key)),
        (Subject::Addresses(pool), false) => ("on_addresses", Some(pool)),
        (Subject::Addresses(pool), true) => ("avoiding_addresses", Some(pool)),
    };
    let words: Vec<_> = key.into_iter().chain(&rule.values).map(|word| quoted(word)).collect();
    format!("{term}({})", words.join(","))
}

fn quoted(word: &str) -> Cow<'_, str> {
    match word.is_empty() || word.trim() != word || word.contains(MARKS) {
        true => format!("\"{}\"", word.replace('"', "\"\"")).into(),
        false => word.into(),
    }
}

impl FromStr for Request {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        if text.trim() == NOTHING {
            return Ok(Self::new());
        }
        RequestReader { rest: text }.request().map_err(RequestError)
    }
}

struct RequestReader<'a> {
    rest: &'a str,
}

impl RequestReader<'_> {
    fn request(mut self) -> Result<Request, TextFault> {
        let (mut request, mut named) = (Request::new(), Vec::new());
        loop {
            let name = self.word("a resource's name")?;
            if self.eat('(') {
                request = with_term(request, name, &self.arguments()?)?;
            } else if !self.eat('=') {
                return Err(self.expected("= and an amount"));
            } else if named.contains(&name) {
                return Err(TextFault::Twice(name));
            } else if named.len() == MAX_RESOURCES {
                return Err(self.expected("no more than the 256 resources that a host can have"));
            } else {
                let amount = self.word("an amount")?.parse::<Amount>();
                let amount =
                    amount.map_err(|error| TextFault::Amount { resource: name.clone(), error })?;
                request = request.with(&name, amount);
                named.push(name);
            }
            if !self.eat(',') {
                return if self.rest.is_empty() {
                    Ok(request)
                } else {
                    Err(self.expected("a comma"))
                };
            }
        }
    }

    fn arguments(&mut self) -> Result<Vec<String>, TextFault> {
        let mut words = vec![self.word("a value")?];
        while self.eat(',') {
            words.push(self.word("a value")?);
        }
        if self.eat(')') { Ok(words) } else { Err(self.expected("a comma or )")) }
    }

    fn word(&mut self, wanted: &'static str) -> Result<String, TextFault> {
        if !self.eat('"') {
            let (word, rest) = self.rest.split_at(self.rest.find(MARKS).unwrap_or(self.rest.len()));
            if word.is_empty() {
                return Err(self.expected(wanted));
            }
            self.rest = rest;
            return Ok(word.trim_end().to_owned());
        }
        let mut word = String::new();
        loop {
            let (piece, rest) =
                self.rest.split_once('"').ok_or_else(|| self.expected("a closing quote"))?;
            word.push_str(piece);
            self.rest = rest.strip_prefix('"').unwrap_or(rest);
            if self.rest.len() == rest.len() {
                return Ok(word);
            }
            word.push('"');
        }
    }

    /// Passes blanks, and then the mark if it comes next.
    fn eat(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, wanted: &'static str) -> TextFault {
        TextFault::Syntax { wanted, found: self.rest.chars().take(24).collect() }
    }
}

/// A term that would replace an earlier one is an error, since text has no order of calls.
fn with_term(request: Request, term: String, words: &[String]) -> Result<Request, TextFault> {
    let count = |it: &Request| {
        it.rules().len() + usize::from(it.tag().is_some()) + usize::from(it.max_groups().is_some())
    };
    let before = count(&request);
    let request = match (term.as_str(), words) {
        ("on_node", [name]) => request.on_node(name),
        ("avoiding_nodes", names) => request.avoiding_nodes(names),
        ("on_label", [key, values @ ..]) => request.on_label(key, values),
        ("avoiding_label", [key, values @ ..]) if !values.is_empty() => {
            request.avoiding_label(key, values)
        }
        ("on_addresses", [pool, names @ ..]) => request.on_addresses(pool, names),
        ("avoiding_addresses", [pool, names @ ..]) if !names.is_empty() => {
            request.avoiding_addresses(pool, names)
        }
        ("within_groups", [groups]) if let Ok(groups @ 1..) = groups.parse() => {
            request.within_groups(groups)
        }
        ("tagged", [tag]) => request.tagged(tag),
        _ => return Err(TextFault::Term(term)),
    };
    if count(&request) > before { Ok(request) } else { Err(TextFault::Twice(term)) }
}
