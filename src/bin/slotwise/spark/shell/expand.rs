//! Turns words into text, as a shell's expansions would.

use anyhow::Result;

use super::variables::{Elements, WhyUnknown};
use super::{Invocation, ScriptWalk, arithmetic};
use crate::shell::{Statement, WordPart, WordPiece};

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
                vec![match arithmetic::evaluate(&expression, &self.variables) {
                    Some(number) => number.to_string(),
                    None => {
                        self.set_unknown(&arithmetic::assigned(&expression));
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
