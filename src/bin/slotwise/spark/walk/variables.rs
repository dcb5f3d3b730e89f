//! A script's variables, followed through branches without deciding which one runs.
//!
//! Within a branch, a variable has the value that the branch gave it. After the branches join, it
//! keeps the leading words on which they all agree, and the rest is a gap.

use std::collections::BTreeMap;

use crate::shell::{MAX_DEPTH, is_in_name};

/// An array's elements. Any other variable has one.
pub(super) type Elements = Vec<String>;

#[derive(Default)]
pub(super) struct ShellVariables {
    /// `None` hides a variable of the environment.
    values: BTreeMap<String, Option<Elements>>,
    open: Vec<Branches>,
}

#[derive(Default)]
struct Branches {
    /// What the current branch has overwritten.
    before: BTreeMap<String, Option<Elements>>,
    /// What the earlier branches have left.
    outcomes: BTreeMap<String, Vec<Option<Elements>>>,
}

impl ShellVariables {
    pub(super) fn get(&self, name: &str) -> Option<Elements> {
        let inherited = || std::env::var(name).ok().map(|value| vec![value]);
        self.values.get(name).cloned().unwrap_or_else(inherited)
    }

    /// The values that the script has set.
    pub(super) fn into_values(self) -> impl Iterator<Item = (String, Elements)> {
        self.values.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    pub(super) fn depth(&self) -> usize {
        self.open.len()
    }

    pub(super) fn set(&mut self, name: &str, value: Option<Elements>) {
        let old = self.get(name);
        if let Some(branches) = self.open.last_mut() {
            branches.before.entry(name.to_owned()).or_insert(old);
        }
        self.values.insert(name.to_owned(), value);
    }

    /// Sets a variable in a branch that is known to run.
    pub(super) fn set_for_certain(&mut self, name: &str, value: Elements) {
        let innermost = self.open.pop();
        self.set(name, Some(value));
        self.open.extend(innermost);
    }

    pub(super) fn open_branch(&mut self) {
        self.open.push(Branches::default());
    }

    pub(super) fn next_branch(&mut self) {
        let Some(branches) = self.open.last_mut() else { return };
        for (name, old) in std::mem::take(&mut branches.before) {
            let outcome = self.values.insert(name.clone(), old).flatten();
            branches.outcomes.entry(name).or_default().push(outcome);
        }
    }

    /// Undoes all that was set since that many branches were open.
    pub(super) fn discard_branches_above(&mut self, depth: usize) {
        while self.open.len() > depth {
            self.next_branch();
            self.open.pop();
        }
    }

    pub(super) fn join_branches(&mut self, gaps: &mut Gaps) {
        self.next_branch();
        for (name, mut outcomes) in self.open.pop().unwrap_or_default().outcomes {
            // It may be that no branch runs.
            let old = self.get(&name);
            outcomes.retain(|outcome| *outcome != old);
            if !outcomes.is_empty() {
                let agree = |a: Elements, b: Option<Elements>| agreed(a, &b.unwrap_or_default());
                let mut value = outcomes.into_iter().fold(old.unwrap_or_default(), agree);
                value.push(gaps.mark(&format!("${name}"), WhyUnknown::Branch));
                self.set(&name, Some(value));
            }
        }
    }
}

/// The leading elements of `value` that `other` has too, perhaps with more words after them.
fn agreed(mut value: Elements, other: &[String]) -> Elements {
    let is_kept = |(ours, theirs): &(&String, &String)| {
        let added = theirs.strip_prefix(ours.as_str()).filter(|_| !ours.is_empty());
        added.is_some_and(|added| added.is_empty() || added.starts_with(char::is_whitespace))
    };
    value.truncate(value.iter().zip(other).take_while(is_kept).count());
    value
}

// Stand-ins for the parts of a script's text that only running it would tell.
//
// A gap is one private-use character, so it passes unharmed through word splitting, JSON and
// properties syntax. It becomes an error only if it ends up in a setting that the answer needs.

const FIRST_MARK: u32 = 0xF_0000;
const LAST_MARK: u32 = 0xF_FFFD;
const MAX_WRITTEN_CHARACTERS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum WhyUnknown {
    Unset,
    Computed,
    Branch,
}

#[derive(Default)]
pub(crate) struct Gaps {
    /// What the script wrote, and why its value is unknown, in order of mark.
    gaps: Vec<(String, WhyUnknown)>,
    marks: BTreeMap<(String, WhyUnknown), char>,
}

pub(crate) fn is_gap(character: char) -> bool {
    (FIRST_MARK..=LAST_MARK).contains(&character.into())
}

impl Gaps {
    /// The text that stands for `written`.
    pub(super) fn mark(&mut self, written: &str, cause: WhyUnknown) -> String {
        let written = written.chars().take(MAX_WRITTEN_CHARACTERS).collect();
        let mark = self.marks.entry((written, cause)).or_insert_with_key(|gap| {
            // Past the last mark, gaps are still gaps, but go unexplained.
            let code = FIRST_MARK + self.gaps.len() as u32;
            if code < LAST_MARK {
                self.gaps.push(gap.clone());
            }
            char::from_u32(code).expect("the marks are characters")
        });
        mark.to_string()
    }

    /// The first gap in `text` and its cause, such as "$CORES, which is not set".
    pub(crate) fn explain(&self, text: &str) -> Option<String> {
        let Some((written, cause)) = self.get(text.chars().find(|&it| is_gap(it))?) else {
            return Some("a value that is not known".to_owned());
        };
        let why = match cause {
            WhyUnknown::Unset => "is not set",
            WhyUnknown::Computed => "is known only once the script runs",
            WhyUnknown::Branch => "depends on the branch that the script takes",
        };
        Some(format!("{written}, which {why}"))
    }

    /// `text` with each gap as the script wrote it.
    pub(crate) fn spell_out(&self, text: &str) -> String {
        let mut spelt = String::new();
        for character in text.chars() {
            match self.get(character) {
                Some((written, _)) => spelt.push_str(written),
                None => spelt.push(character),
            }
        }
        spelt
    }

    /// Whether a shell would find the value empty: it has nothing but variables that are not set.
    pub(crate) fn is_blank(&self, value: &[String]) -> bool {
        let is_unset = |mark| self.get(mark).is_some_and(|(_, cause)| *cause == WhyUnknown::Unset);
        value.iter().flat_map(|element| element.chars()).all(is_unset)
    }

    fn get(&self, mark: char) -> Option<&(String, WhyUnknown)> {
        self.gaps.get(u32::from(mark).checked_sub(FIRST_MARK)? as usize)
    }
}

/// `None` for any other operator, a variable that holds no integer, or an overflow.
pub(super) fn calculate(expression: &str, variables: &ShellVariables) -> Option<i64> {
    let mut reader = Calculator { rest: expression, variables };
    reader.sum(0).filter(|_| reader.rest.trim().is_empty())
}

/// The variables that an expression such as `n -= 1` or `i = 0; i < n; i++` changes.
pub(super) fn assigned_in(expression: &str) -> Vec<String> {
    let target = |clause: &str| {
        let bare =
            ["==", "!=", "<=", ">="].iter().fold(clause.to_owned(), |it, op| it.replace(op, ""));
        let name = clause.split(|it| !is_in_name(it)).find(|it| !it.is_empty())?;
        ["=", "++", "--"].iter().any(|it| bare.contains(it)).then(|| name.to_owned())
    };
    expression.split([',', ';']).filter_map(target).collect()
}

struct Calculator<'a> {
    rest: &'a str,
    variables: &'a ShellVariables,
}

impl Calculator<'_> {
    fn sum(&mut self, depth: usize) -> Option<i64> {
        let mut sum = self.product(depth)?;
        while let Some(sign) = self.eat("+-") {
            let term = self.product(depth)?;
            sum = if sign == '+' { sum.checked_add(term) } else { sum.checked_sub(term) }?;
        }
        Some(sum)
    }

    fn product(&mut self, depth: usize) -> Option<i64> {
        let mut product = self.operand(depth)?;
        while let Some(operator) = self.eat("*/%") {
            let operand = self.operand(depth)?;
            product = match operator {
                '*' => product.checked_mul(operand),
                '/' => product.checked_div(operand),
                _ => product.checked_rem(operand),
            }?;
        }
        Some(product)
    }

    fn operand(&mut self, depth: usize) -> Option<i64> {
        if depth < MAX_DEPTH && self.eat("(").is_some() {
            return self.sum(depth + 1).filter(|_| self.eat(")").is_some());
        }
        let rest = self.rest.trim_start();
        let (token, rest) = rest.split_at(rest.find(|it| !is_in_name(it)).unwrap_or(rest.len()));
        self.rest = rest;
        // A leading zero means octal.
        let decimal = |text: &str| text.parse().ok().filter(|it: &i64| it.to_string() == text);
        decimal(token).or_else(|| decimal(self.variables.get(token)?.join(" ").trim()))
    }

    fn eat(&mut self, operators: &str) -> Option<char> {
        let rest = self.rest.trim_start();
        let operator = rest.chars().next().filter(|&it| operators.contains(it))?;
        self.rest = &rest[1..];
        Some(operator)
    }
}
