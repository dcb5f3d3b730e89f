//! Text to tokens, and tokens to postfix code by operator precedence with an explicit stack.

use std::collections::BTreeMap;

use winnow::ascii::digit1;
use winnow::combinator::{alt, delimited, opt, repeat};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::{one_of, take_till, take_while};

use super::diagnostic::{ByteRange, ErrorKind, UnlocatedError};
use super::functions::{FUNCTIONS, MEMBERS, METHODS};
use super::names::{DEDICATED, LOW_PRIORITY, Metric, Service, constant, keys, lookup, nearest};
use super::program::{Assignee, Flaw, Op, Program, Step, Variable};
use super::value::{Binary, Datum};

const MAX_BYTES: usize = 8192;
const MAX_STATEMENTS: usize = 100;
const MAX_NESTING: usize = 200;

/// How tightly each operator holds its operands. `Binary::precedence` lies between.
const CHOICE: u8 = 0;
const OR: u8 = 1;
const AND: u8 = 2;
const PREFIX: u8 = u8::MAX;

pub(super) fn parse(source: &str) -> Result<Program, UnlocatedError> {
    if source.len() > MAX_BYTES {
        let message = format!(
            "the formula is {} bytes long, comments included, and the limit is {MAX_BYTES}",
            source.len()
        );
        let cut = source.floor_char_boundary(MAX_BYTES);
        return Err(UnlocatedError::new(ErrorKind::TooLong, message).at(cut..cut));
    }
    let mut parser =
        FormulaParser { source, tokens: tokenize(source)?, ..FormulaParser::default() };
    let mut statements = 0;
    loop {
        while parser.eat(";").is_some() {}
        let (token, span) = parser.peek(0);
        if token == Token::End {
            return Ok(parser.program);
        }
        statements += 1;
        if statements > MAX_STATEMENTS {
            let message = format!("a formula may have at most {MAX_STATEMENTS} statements");
            return Err(UnlocatedError::new(ErrorKind::TooManyStatements, message).at(span));
        }
        parser.statement()?;
    }
}

/// Something that has begun and waits for the operand on its right.
enum Open<'a> {
    /// Emits its step once the operand is complete, and aims a jump there.
    Operator {
        precedence: u8,
        step: Step,
        jump: Option<usize>,
    },
    Question {
        jump: usize,
    },
    Group {
        first_step: usize,
    },
    Call(Call<'a>),
}

struct Call<'a> {
    receiver: Receiver,
    name: &'a str,
    name_span: ByteRange,
    parenthesis: ByteRange,
    arguments: usize,
}

/// What stands before the dot, if there is one.
enum Receiver {
    None,
    Metric(Metric, ByteRange),
    Other,
}

/// What the grammar allows next.
enum Expect {
    Operand,
    /// `metric` is set if the operand just read is a sampled variable and nothing more.
    Operator {
        metric: Option<Metric>,
    },
    Nothing,
}

const AFTER_VALUE: Expect = Expect::Operator { metric: None };

#[derive(Default)]
struct FormulaParser<'a> {
    source: &'a str,
    tokens: Vec<(Token<'a>, ByteRange)>,
    position: usize,
    open: Vec<Open<'a>>,
    nesting: usize,
    variables: BTreeMap<&'a str, Variable>,
    program: Program,
}

impl<'a> FormulaParser<'a> {
    fn statement(&mut self) -> Result<(), UnlocatedError> {
        let (first, span) = self.peek(0);
        let last = match (first, self.peek(1).0) {
            (Token::Name(name), Token::Symbol("=")) => {
                self.position += 2;
                Op::Store(self.place(name))
            }
            _ => Op::Discard,
        };
        let mut expect = Expect::Operand;
        loop {
            expect = match expect {
                Expect::Operand => self.operand()?,
                Expect::Operator { metric } => self.operator(metric)?,
                Expect::Nothing => break,
            };
        }
        self.emit(last, span);
        Ok(())
    }

    fn operand(&mut self) -> Result<Expect, UnlocatedError> {
        let (token, span) = self.advance();
        let op = match token {
            Token::Number(number) => Op::Push(Datum::Number(number)),
            Token::Text(text) => Op::Push(Datum::Text(text.to_owned())),
            Token::Name(name) => match self.eat("(") {
                Some(parenthesis) => {
                    return self.open_call(Receiver::None, name, span, parenthesis);
                }
                None => self.read(name),
            },
            Token::Symbol(sign @ ("-" | "!")) => {
                let step = Step { op: if sign == "-" { Op::Negate } else { Op::Not }, span };
                self.open.push(Open::Operator { precedence: PREFIX, step, jump: None });
                return Ok(Expect::Operand);
            }
            Token::Symbol("(") => {
                self.nest(span)?;
                self.open.push(Open::Group { first_step: self.program.steps.len() });
                return Ok(Expect::Operand);
            }
            _ => return Err(self.unexpected("a value", span)),
        };
        let step = self.emit(op, span);
        Ok(self.after_operand_from(step))
    }

    fn operator(&mut self, metric: Option<Metric>) -> Result<Expect, UnlocatedError> {
        let (token, span) = self.advance();
        let (precedence, op, jump) = match token {
            Token::Symbol(".") => return self.member(metric),
            Token::Symbol("?") => {
                self.reduce(OR);
                let jump = self.emit(Op::Then { otherwise: 0 }, span);
                self.open.push(Open::Question { jump });
                return Ok(Expect::Operand);
            }
            Token::Symbol(symbol @ ("&&" | "||")) => {
                let decisive = symbol == "||";
                let precedence = if decisive { OR } else { AND };
                self.reduce(precedence);
                let jump = self.emit(Op::Shortcut { decisive, end: 0 }, span.clone());
                (precedence, Op::Settle { decisive }, Some(jump))
            }
            Token::Symbol(symbol) if let Some(binary) = Binary::from_symbol(symbol) => {
                let precedence = AND + binary.precedence();
                self.reduce(precedence);
                (precedence, Op::Binary(binary), None)
            }
            _ => return self.close(token, span),
        };
        self.open.push(Open::Operator { precedence, step: Step { op, span }, jump });
        Ok(Expect::Operand)
    }

    /// Handles a token that ends an expression, which must suit what that expression is part of.
    fn close(&mut self, token: Token<'a>, span: ByteRange) -> Result<Expect, UnlocatedError> {
        self.reduce(CHOICE);
        match (self.open.pop(), token) {
            (None, Token::Symbol(";") | Token::End) => Ok(Expect::Nothing),
            (Some(Open::Question { jump }), Token::Symbol(":")) => {
                let skip = self.emit(Op::Else { end: 0 }, span.clone());
                self.aim(jump);
                let step = Step { op: Op::Join, span };
                self.open.push(Open::Operator { precedence: CHOICE, step, jump: Some(skip) });
                Ok(Expect::Operand)
            }
            (Some(Open::Group { first_step }), Token::Symbol(")")) => {
                self.nesting -= 1;
                Ok(self.after_operand_from(first_step))
            }
            (Some(Open::Call(call)), Token::Symbol(",")) => {
                self.open.push(Open::Call(Call { arguments: call.arguments + 1, ..call }));
                Ok(Expect::Operand)
            }
            (Some(Open::Call(call)), Token::Symbol(")")) => {
                Ok(self.close_call(Call { arguments: call.arguments + 1, ..call }))
            }
            (Some(Open::Question { .. }), _) => Err(self.unexpected("`:`", span)),
            (Some(Open::Call(_)), _) => Err(self.unexpected("`,` or `)`", span)),
            (Some(_), _) => Err(self.unexpected("`)`", span)),
            (None, _) => Err(self.unexpected("an operator or `;`", span)),
        }
    }

    fn member(&mut self, metric: Option<Metric>) -> Result<Expect, UnlocatedError> {
        let (token, span) = self.advance();
        let Token::Name(name) = token else {
            return Err(self.unexpected("a name after `.`", span));
        };
        // After a sampled variable its history is wanted, so the read of its newest sample goes.
        let receiver = metric
            .and_then(|metric| Some(Receiver::Metric(metric, self.program.steps.pop()?.span)))
            .unwrap_or(Receiver::Other);
        if let Some(parenthesis) = self.eat("(") {
            return self.open_call(receiver, name, span, parenthesis);
        }
        let operands = usize::from(metric.is_none());
        let op = match (lookup(&MEMBERS, name), metric) {
            (Some(member), None) => Op::DatePart(member),
            (Some(_), Some(metric)) => {
                Op::Invalid { flaw: Flaw::NotATimestamp { metric }, operands }
            }
            (None, _) => Op::Invalid { flaw: unknown("member", name, &MEMBERS), operands },
        };
        self.emit(op, span);
        Ok(AFTER_VALUE)
    }

    fn open_call(
        &mut self,
        receiver: Receiver,
        name: &'a str,
        name_span: ByteRange,
        parenthesis: ByteRange,
    ) -> Result<Expect, UnlocatedError> {
        self.nest(parenthesis.clone())?;
        let call = Call { receiver, name, name_span, parenthesis, arguments: 0 };
        if self.eat(")").is_some() {
            return Ok(self.close_call(call));
        }
        self.open.push(Open::Call(call));
        Ok(Expect::Operand)
    }

    fn close_call(&mut self, call: Call<'a>) -> Expect {
        let Call { receiver, name, name_span, parenthesis, arguments } = call;
        self.nesting -= 1;
        let operands = arguments + usize::from(matches!(receiver, Receiver::Other));
        let invalid = |flaw| Op::Invalid { flaw, operands };
        let op = match (receiver, lookup(&METHODS, name)) {
            (Receiver::None, _) => match lookup(&FUNCTIONS, name) {
                Some(function) => Op::Call { function, arguments },
                None => invalid(unknown("function", name, &FUNCTIONS)),
            },
            (Receiver::Metric(metric, receiver), Some(method)) => {
                Op::Method { metric, receiver, method, arguments }
            }
            (Receiver::Other, Some(_)) => invalid(Flaw::NotSampled { method: name.to_owned() }),
            (_, None) => invalid(unknown("method", name, &METHODS)),
        };
        // Azure reports a sample method's failure at its opening parenthesis.
        let span = match op {
            Op::Method { .. } => parenthesis.start..self.tokens[self.position - 1].1.end,
            _ => name_span,
        };
        self.emit(op, span);
        AFTER_VALUE
    }

    fn after_operand_from(&self, first_step: usize) -> Expect {
        match self.program.steps[first_step..] {
            [Step { op: Op::Read(Service::Sampled(metric)), .. }] => {
                Expect::Operator { metric: Some(metric) }
            }
            _ => AFTER_VALUE,
        }
    }

    /// Completes the open operators that hold at least this tightly.
    fn reduce(&mut self, least: u8) {
        let holds = |open: &mut Open<'_>| matches!(open, Open::Operator { precedence, .. } if *precedence >= least);
        while let Some(Open::Operator { step, jump, .. }) = self.open.pop_if(holds) {
            self.program.steps.push(step);
            if let Some(jump) = jump {
                self.aim(jump);
            }
        }
    }

    /// Makes an earlier jump land on the next step to be emitted.
    fn aim(&mut self, jump: usize) {
        let here = self.program.steps.len();
        if let Op::Then { otherwise: target }
        | Op::Else { end: target }
        | Op::Shortcut { end: target, .. } = &mut self.program.steps[jump].op
        {
            *target = here;
        }
    }

    fn nest(&mut self, parenthesis: ByteRange) -> Result<(), UnlocatedError> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            let message = format!("parentheses may nest at most {MAX_NESTING} deep");
            return Err(UnlocatedError::new(ErrorKind::TooDeep, message).at(parenthesis));
        }
        Ok(())
    }

    fn read(&mut self, name: &'a str) -> Op {
        let predefined = Service::from_formula(name).map(Op::Read);
        let predefined = predefined.or_else(|| constant(name).map(Op::Push));
        predefined.unwrap_or_else(|| Op::Load(self.variable(name)))
    }

    fn place(&mut self, name: &'a str) -> Assignee {
        match self.read(name) {
            Op::Load(variable) => Assignee::Variable(variable),
            Op::Read(Service::Target(tier)) => {
                Assignee::Target { tier, by_alias: name != DEDICATED && name != LOW_PRIORITY }
            }
            Op::Read(Service::Deallocation) => Assignee::Deallocation,
            _ => Assignee::ReadOnly { name: name.to_owned() },
        }
    }

    fn variable(&mut self, name: &'a str) -> Variable {
        *self.variables.entry(name).or_insert_with(|| {
            self.program.variables.push(name.to_owned());
            Variable(self.program.variables.len() - 1)
        })
    }

    fn emit(&mut self, op: Op, span: ByteRange) -> usize {
        self.program.steps.push(Step { op, span });
        self.program.steps.len() - 1
    }

    /// Past the last token, `End` repeats.
    fn peek(&self, ahead: usize) -> (Token<'a>, ByteRange) {
        self.tokens[(self.position + ahead).min(self.tokens.len() - 1)].clone()
    }

    fn advance(&mut self) -> (Token<'a>, ByteRange) {
        let token = self.peek(0);
        self.position += 1;
        token
    }

    fn eat(&mut self, symbol: &str) -> Option<ByteRange> {
        (self.peek(0).0 == Token::Symbol(symbol)).then(|| self.advance().1)
    }

    fn unexpected(&self, expected: &str, span: ByteRange) -> UnlocatedError {
        let found = match &self.source[span.clone()] {
            "" => "the end of the formula".to_owned(),
            text if text.starts_with('"') => "a string".to_owned(),
            "*" if self.source[..span.start].ends_with('/') => {
                "`/*`; comments start with `//`".to_owned()
            }
            text => format!("`{text}`"),
        };
        UnlocatedError::syntax(format!("expected {expected}, found {found}"), span)
    }
}

fn unknown<T>(what: &'static str, name: &str, table: &'static [(&'static str, T)]) -> Flaw {
    Flaw::Unknown { what, name: name.to_owned(), suggestion: nearest(name, keys(table)) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    Number(f64),
    Text(&'a str),
    Name(&'a str),
    Symbol(&'a str),
    End,
}

/// The tokens of `source`. The last is `End`, placed just after the one before it.
fn tokenize(source: &str) -> Result<Vec<(Token<'_>, ByteRange)>, UnlocatedError> {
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
