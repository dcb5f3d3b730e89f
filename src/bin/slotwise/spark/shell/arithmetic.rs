//! The integer arithmetic of `$((...))`: sums, products and parentheses.

use super::variables::ShellVariables;
use crate::shell::{MAX_DEPTH, is_in_name};

/// `None` for any other operator, a variable that holds no integer, or an overflow.
pub(super) fn evaluate(expression: &str, variables: &ShellVariables) -> Option<i64> {
    let mut reader = Calculator { rest: expression, variables };
    reader.sum(0).filter(|_| reader.rest.trim().is_empty())
}

/// The variables that an expression such as `n -= 1` or `i = 0; i < n; i++` changes.
pub(super) fn assigned(expression: &str) -> Vec<String> {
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
