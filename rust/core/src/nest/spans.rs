//! Finds the bounds checks of an innermost loop that one test ahead of it can answer.
//!
//! It follows the int64 values of one iteration that lie on a line through all iterations. An
//! index that does is in range throughout if it is at both ends.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::{Kernel, Step};
use crate::plan::nest::{Formula, Location, Memory, Span, Statement};

/// Operations in a line's formulas. Without a limit, repeated doubling would be exponential.
const MOST_OPERATIONS: usize = 64;

/// `first + slope · iteration`, in arithmetic that wraps.
#[derive(Clone)]
struct Line {
    first: Formula,
    slope: Option<Formula>,
    operations: usize,
}

#[derive(Default)]
struct Lines {
    /// All that the loop writes.
    written: FxHashSet<Memory>,
    /// The symbols that the loop has bound so far.
    symbols: FxHashMap<usize, Option<Line>>,
    /// What this iteration last stored in each memory, if that lies on a line.
    stored: FxHashMap<Memory, (Location, Line)>,
}

/// The checks that every iteration makes. A loop with others inside it has none, since rendering
/// each level twice would be exponential.
pub fn spans(index: usize, start: &Formula, step: i64, body: &[Statement]) -> Vec<Span> {
    let mut lines = Lines::default();
    if !body.iter().all(|statement| note_writes(statement, &mut lines.written)) {
        return Vec::new();
    }
    let slope = Some(Formula::Constant(step));
    lines.symbols.insert(index, Some(Line { slope, ..Line::level(start.clone()) }));
    let mut spans = Vec::new();
    for statement in body {
        match *statement {
            Statement::Launch { ref kernel, ref pointers, ref extents, first_word, .. }
                if extents.is_empty() =>
            {
                lines.follow(kernel, pointers, first_word);
            }
            Statement::Index { ref source, symbol, ref extent, .. } => {
                let line = lines.load(source);
                spans.extend(line.clone().map(|Line { first, slope, .. }| {
                    let slope = slope.unwrap_or(Formula::Constant(0));
                    Span { symbol, first, slope, extent: extent.clone() }
                }));
                lines.symbols.insert(symbol, line);
            }
            _ => {
                let mut written = FxHashSet::default();
                note_writes(statement, &mut written);
                lines.stored.retain(|memory, _| !written.contains(memory));
            }
        }
    }
    spans
}

/// Returns false at a loop.
fn note_writes(statement: &Statement, written: &mut FxHashSet<Memory>) -> bool {
    match statement {
        Statement::Launch { kernel, pointers, .. } => {
            written.extend(kernel.steps.iter().filter_map(|step| match *step {
                Step::Store { place, .. }
                | Step::Reduce { place, .. }
                | Step::Scatter { place, .. } => {
                    Some(pointers[kernel.places[place].pointer].memory)
                }
                _ => None,
            }));
            true
        }
        Statement::Index { .. } | Statement::Switch { .. } => true,
        Statement::If { if_true, if_false, .. } => {
            if_true.iter().chain(if_false).all(|inner| note_writes(inner, written))
        }
        Statement::While { .. } | Statement::For { .. } => false,
    }
}

impl Lines {
    /// Goes through a kernel that has no loops.
    fn follow(&mut self, kernel: &Kernel, pointers: &[Location], first_word: usize) {
        let locate = |place: usize| {
            let Location { memory, offset } = pointers[kernel.places[place].pointer].clone();
            match kernel.places[place].shift {
                0 => Location { memory, offset },
                shift => Location {
                    memory,
                    offset: Formula::Sum(vec![offset, Formula::Constant(shift)]),
                },
            }
        };
        let mut values: Vec<Option<Line>> = Vec::with_capacity(kernel.steps.len());
        for step in &kernel.steps {
            let value = match *step {
                Step::Load { place } if kernel.places[place].dtype == "int64" => {
                    self.load(&locate(place))
                }
                Step::Count { place } => self.line(&locate(place).offset).map(|bytes| {
                    bytes.map(|it| Formula::Quotient(Box::new(it), size_of::<i64>() as i64))
                }),
                Step::Parameter { dtype: "int64", word } => {
                    Some(Line::level(Formula::Word(first_word + word)))
                }
                Step::Constant { dtype: "int64", ref bytes } => {
                    let bytes = bytes.as_slice().try_into().ok();
                    bytes.map(|it| Line::level(Formula::Constant(i64::from_ne_bytes(it))))
                }
                Step::Apply { ref op, ref arguments, dtype: "int64" } => {
                    let lines: Option<Vec<Line>> =
                        arguments.iter().map(|&at| values[at].clone()).collect();
                    lines.and_then(|lines| apply(op, lines))
                }
                Step::Store { place, value } => {
                    let location = locate(place);
                    self.stored.remove(&location.memory);
                    self.stored
                        .extend(values[value].clone().map(|it| (location.memory, (location, it))));
                    None
                }
                Step::Scatter { place, .. } | Step::Reduce { place, .. } => {
                    self.stored.remove(&locate(place).memory);
                    None
                }
                _ => None,
            };
            values.push(value.filter(|line| line.operations <= MOST_OPERATIONS));
        }
    }

    /// A verified scalar can be loaded wherever its symbols are bound, so also ahead of the loop.
    fn load(&self, location: &Location) -> Option<Line> {
        if self.written.contains(&location.memory) {
            let stored = self.stored.get(&location.memory).filter(|(at, _)| at == location);
            return stored.map(|(_, line)| line.clone());
        }
        self.is_steady(&location.offset)
            .then(|| Line::level(Formula::Load(Box::new(location.clone()))))
    }

    fn line(&self, formula: &Formula) -> Option<Line> {
        match formula {
            _ if self.is_steady(formula) => Some(Line::level(formula.clone())),
            Formula::Symbol(symbol) => self.symbols[symbol].clone(),
            Formula::Sum(terms) => {
                terms.iter().map(|it| self.line(it)).reduce(|a, b| Some(a?.plus(b?)))?
            }
            Formula::Product(both) => self.line(&both[0])?.times(self.line(&both[1])?),
            _ => None,
        }
    }

    /// Whether it has none of the symbols that the loop binds.
    fn is_steady(&self, formula: &Formula) -> bool {
        match formula {
            Formula::Constant(_) | Formula::Word(_) => true,
            Formula::Symbol(symbol) => !self.symbols.contains_key(symbol),
            Formula::Sum(terms) => terms.iter().all(|it| self.is_steady(it)),
            Formula::Product(both) | Formula::Minimum(both) | Formula::Maximum(both) => {
                both.iter().all(|it| self.is_steady(it))
            }
            Formula::Quotient(dividend, _) => self.is_steady(dividend),
            Formula::Load(_) => false,
        }
    }
}

fn apply(op: &str, arguments: Vec<Line>) -> Option<Line> {
    let negated = |line: Line| line.times(Line::level(Formula::Constant(-1)));
    let mut arguments = arguments.into_iter();
    match (op, arguments.next()?, arguments.next()) {
        ("add", a, Some(b)) => Some(a.plus(b)),
        ("subtract", a, Some(b)) => Some(a.plus(negated(b)?)),
        ("multiply", a, Some(b)) => a.times(b),
        ("negative", a, None) => negated(a),
        _ => None,
    }
}

impl Line {
    fn level(first: Formula) -> Self {
        Self { first, slope: None, operations: 1 }
    }

    fn map(self, change: impl Fn(Formula) -> Formula) -> Self {
        Self { first: change(self.first), slope: self.slope.map(&change), ..self }
    }

    fn plus(self, other: Self) -> Self {
        let slopes: Vec<Formula> = self.slope.into_iter().chain(other.slope).collect();
        Self {
            first: Formula::Sum(vec![self.first, other.first]),
            slope: (!slopes.is_empty()).then_some(Formula::Sum(slopes)),
            operations: self.operations + other.operations,
        }
    }

    fn times(self, other: Self) -> Option<Self> {
        let operations = self.operations + other.operations;
        let (factor, line) = if self.slope.is_none() { (self, other) } else { (other, self) };
        let scaled = line.map(|it| Formula::Product(Box::new([factor.first.clone(), it])));
        factor.slope.is_none().then_some(Self { operations, ..scaled })
    }
}
