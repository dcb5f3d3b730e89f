//! Runs a program on a stack of values.

use std::time::SystemTime;

use super::diagnostic::{ErrorKind, UnlocatedError};
use super::evaluation::{Deallocation, Evaluation};
use super::functions::{Samples, Surroundings};
use super::metrics::Metrics;
use super::names::{DEALLOCATION, Service, did_you_mean};
use super::program::{Assignee, Flaw, Op, Program, Variable};
use super::time::Timestamp;
use super::value::{Datum, SixDigits, Value, is_true, negate, number};

/// Bounds a run's time and memory: `v = vec(v, v)` doubles both with each statement.
const MAX_VECTOR_ELEMENTS: usize = 5_000_000;

pub(super) fn run(
    program: &Program,
    metrics: &Metrics,
    now: SystemTime,
) -> Result<Evaluation, UnlocatedError> {
    let now = Timestamp::from_system(now).ok_or_else(|| {
        UnlocatedError::bad_value("the time of a run must be within the years 1 to 9999")
    })?;
    let mut interpreter = Interpreter {
        program,
        metrics,
        surroundings: Surroundings::at(now),
        next: 0,
        stack: Vec::new(),
        vector_elements: 0,
        variables: vec![None; program.variables.len()],
        targets: metrics.targets,
        set_by_full_name: [false; 2],
        deallocation: Deallocation::default(),
    };
    while let Some(step) = program.steps.get(interpreter.next) {
        interpreter.next += 1;
        interpreter.execute(&step.op).map_err(|fault| fault.at(step.span.clone()))?;
    }
    let named = program.variables.iter().zip(interpreter.variables);
    let assigned = named.filter_map(|(name, value)| Some((name.clone(), Value(value?))));
    Ok(Evaluation::new(interpreter.targets, interpreter.deallocation, assigned.collect()))
}

struct Interpreter<'a> {
    program: &'a Program,
    metrics: &'a Metrics,
    surroundings: Surroundings,
    next: usize,
    stack: Vec<Datum>,
    /// The lengths of all vectors that have been on the stack, summed.
    vector_elements: usize,
    variables: Vec<Option<Datum>>,
    targets: [f64; 2],
    set_by_full_name: [bool; 2],
    deallocation: Deallocation,
}

impl Interpreter<'_> {
    fn execute(&mut self, op: &Op) -> Result<(), UnlocatedError> {
        let Some(result) = self.result_of(op)? else { return Ok(()) };
        if let Datum::Vector(elements) = &result {
            self.vector_elements += elements.len();
            if self.vector_elements > MAX_VECTOR_ELEMENTS {
                return Err(UnlocatedError::bad_value(format!(
                    "a run may handle at most {MAX_VECTOR_ELEMENTS} vector elements in all"
                )));
            }
        }
        self.stack.push(result);
        Ok(())
    }

    fn result_of(&mut self, op: &Op) -> Result<Option<Datum>, UnlocatedError> {
        let mut result = None;
        match op {
            Op::Push(value) => result = Some(value.clone()),
            Op::Load(variable) => result = Some(self.load(*variable)?),
            Op::Read(service) => result = Some(self.read(*service)?),
            Op::Negate => result = Some(negate(&self.pop())?),
            Op::Not => result = Some(Datum::truth(!is_true(&self.pop())?)),
            Op::Settle { .. } => result = Some(Datum::truth(is_true(&self.pop())?)),
            Op::DatePart(member) => result = Some(member.of(&self.pop())?),
            Op::Binary(binary) => {
                let right = self.pop();
                result = Some(binary.apply(&self.pop(), &right)?);
            }
            Op::Call { function, arguments } => {
                let arguments = self.stack.split_off(self.stack.len() - arguments);
                result = function.call(&arguments, &mut self.surroundings)?;
                if result.is_none() {
                    self.next = self.program.steps.len();
                }
            }
            Op::Method { metric, method, arguments, .. } => {
                let arguments = self.stack.split_off(self.stack.len() - arguments);
                let samples = Samples::new(self.metrics, *metric, self.surroundings.now);
                result = Some(samples.call(*method, &arguments)?);
            }
            Op::Invalid { flaw: flaw @ Flaw::Unknown { .. }, .. } => {
                return Err(UnlocatedError::new(ErrorKind::UnknownName, flaw.to_string()));
            }
            Op::Invalid { flaw, .. } => return Err(UnlocatedError::wrong_type(flaw.to_string())),
            Op::Then { otherwise } => {
                if !is_true(&self.pop())? {
                    self.next = *otherwise;
                }
            }
            Op::Else { end } => self.next = *end,
            Op::Join => {}
            Op::Shortcut { decisive, end } => {
                if is_true(&self.pop())? == *decisive {
                    result = Some(Datum::truth(*decisive));
                    self.next = *end;
                }
            }
            Op::Store(place) => self.store(place)?,
            Op::Discard => drop(self.pop()),
        }
        Ok(result)
    }

    fn pop(&mut self) -> Datum {
        self.stack.pop().expect("the parser emits operands before their operator")
    }

    fn load(&self, Variable(index): Variable) -> Result<Datum, UnlocatedError> {
        if let Some(value) = &self.variables[index] {
            return Ok(value.clone());
        }
        let name = &self.program.variables[index];
        if !name.starts_with('$') && self.is_deallocation_next() {
            return Err(unknown_option(name));
        }
        let hint = did_you_mean(self.program.meant_by(name, |i| self.variables[i].is_some()));
        let message = format!("`{name}` is read before it is assigned{hint}");
        Err(UnlocatedError::new(ErrorKind::UndefinedVariable, message))
    }

    /// Whether the value being computed goes straight into `$NodeDeallocationOption`.
    fn is_deallocation_next(&self) -> bool {
        let mut next = self.next;
        loop {
            match self.program.steps[next].op {
                Op::Else { end } => next = end,
                Op::Join => next += 1,
                ref op => return matches!(op, Op::Store(Assignee::Deallocation)),
            }
        }
    }

    fn read(&self, service: Service) -> Result<Datum, UnlocatedError> {
        Ok(match service {
            Service::Target(tier) => Datum::Number(self.targets[tier as usize]),
            Service::Current(tier) => Datum::Number(self.metrics.current[tier as usize]),
            Service::SlotsPerNode => Datum::Number(self.metrics.slots_per_node),
            Service::Deallocation => Datum::Text(self.deallocation.word().to_owned()),
            Service::Sampled(metric) => {
                Samples::new(self.metrics, metric, self.surroundings.now).newest()?
            }
        })
    }

    fn store(&mut self, place: &Assignee) -> Result<(), UnlocatedError> {
        match (place, self.pop()) {
            (Assignee::Variable(Variable(index)), value) => self.variables[*index] = Some(value),
            (&Assignee::Target { tier, by_alias: true }, _)
                if self.set_by_full_name[tier as usize] => {}
            (&Assignee::Target { tier, by_alias }, value) => {
                let nodes = number(&value, "a target")?;
                if !nodes.is_finite() {
                    let nodes = SixDigits(nodes);
                    let message =
                        format!("a target cannot be {nodes}; look for a division by zero");
                    return Err(UnlocatedError::bad_value(message));
                }
                self.targets[tier as usize] = nodes;
                self.set_by_full_name[tier as usize] = !by_alias;
            }
            (Assignee::Deallocation, Datum::Text(word)) => {
                let option = Deallocation::from_word(&word);
                self.deallocation = option.ok_or_else(|| unknown_option(&word))?;
            }
            (Assignee::Deallocation, other) => {
                return Err(UnlocatedError::wrong_type(takes_options(&format!(
                    "a {}",
                    other.type_name()
                ))));
            }
            (Assignee::ReadOnly { name }, _) => {
                let message = format!("`{name}` is read-only; give your variable another name");
                return Err(UnlocatedError::new(ErrorKind::ReadOnly, message));
            }
        }
        Ok(())
    }
}

fn unknown_option(word: &str) -> UnlocatedError {
    UnlocatedError::bad_value(takes_options(&format!("{word:?}")))
}

fn takes_options(given: &str) -> String {
    let words = Deallocation::ALL.map(Deallocation::word).join(", ");
    format!("{DEALLOCATION} takes one of {words}, not {given}")
}
