//! Flattens a Plan into one list of steps with jumps, so that a position in the list is all the
//! state that a stream has.
//!
//! Every wait is a [`Gate`]. A `Wait` and its `Record` each arrive at one, and so do all the streams
//! of a body when they end. Whoever arrives last takes the waiting stream on, and resets the gate
//! for the next iteration. A body never overlaps itself, so one gate serves every run of it.

use std::collections::HashMap;
use std::ops::Range;

use anabranch_core::ir::{Expr, Id, SymbolId};
use anabranch_core::plan::{Body, Check, Instruction, Plan, Stream};

use super::convolution::Convolution;
use super::launch::{KernelCode, Launch};
use super::nest::Nest;
use super::product::MatMul;
use super::tables::Pointer;
use super::tiles::Tiled;
use crate::pool::Cursor;

/// The weight of a step that does no arithmetic, in points of a kernel's loops.
const LIGHT: i64 = 32;
/// That of a nest. One that runs for longer than this makes checks of its own.
const NEST: i64 = 1 << 12;

pub struct Step {
    pub action: Action,
    /// A rough measure of its time, which spaces out the checks for Ctrl-C.
    pub weight: i64,
    /// For a `Timer`, the number of its instruction, unless it only steers.
    pub instruction: Option<u32>,
}

pub enum Action {
    Launch(Launch),
    Nest(Box<Nest>),
    Tiled(Box<Tiled>),
    MatMul(Box<MatMul>),
    Convolution(Box<Convolution>),
    Index {
        source: Pointer,
        symbol: SymbolId,
        check: Check,
    },
    Host(usize),
    Switch {
        predicate: Pointer,
        switch: SymbolId,
    },
    SkipClosed {
        switch: SymbolId,
        side: bool,
        to: usize,
    },
    JumpUnless {
        predicate: Pointer,
        to: usize,
    },
    Jump {
        to: usize,
    },
    EnterLoop {
        counter: Counter,
        start: Expr,
        exit: usize,
    },
    Repeat {
        counter: Counter,
        top: usize,
    },
    /// Runs streams until all have ended, then goes on at `after`. The first starts at the next step.
    Streams {
        starts: Vec<Cursor>,
        width: usize,
        after: usize,
    },
    /// Within `Streams`: makes more streams ready, and goes on.
    Fork(Vec<Cursor>),
    /// Arrives at the gates of the streams that wait for it, and goes on.
    Record(Vec<usize>),
    /// Goes through the gate if it is the last to arrive, and otherwise gives up its thread.
    Meet(usize),
    End,
}

#[derive(Clone)]
pub struct Counter {
    pub index: SymbolId,
    pub stop: Expr,
    pub step: i64,
}

pub struct Gate {
    pub parties: usize,
    pub next: usize,
}

#[derive(Default)]
pub struct Steps {
    pub steps: Vec<Step>,
    pub gates: Vec<Gate>,
    /// The steps of each stream in a body with several. Nested streams come before their parents.
    pub streams: Vec<Range<usize>>,
}

impl Steps {
    pub fn new(plan: &Plan, code: &[KernelCode]) -> Self {
        let mut numbers = HashMap::new();
        plan.body.walk(&mut |_, instruction| {
            if !matches!(instruction, Instruction::Record(_) | Instruction::Wait(_)) {
                numbers.insert(std::ptr::from_ref(instruction), numbers.len() as u32);
            }
        });
        let nests = &code[plan.kernels.as_slice().len()..];
        let mut builder = Builder { built: Self::default(), code, nests, numbers };
        builder.add_body(&plan.body, false);
        builder.push(Action::End);
        builder.built
    }

    pub fn cursor(&self, position: usize) -> Cursor {
        Cursor { position, needs_caller: matches!(self.steps[position].action, Action::Host(_)) }
    }
}

struct Builder<'a> {
    built: Steps,
    /// It begins with the kernels'.
    code: &'a [KernelCode],
    nests: &'a [KernelCode],
    /// What a `Timer` calls each instruction.
    numbers: HashMap<*const Instruction, u32>,
}

impl Builder<'_> {
    fn push(&mut self, action: Action) -> usize {
        let weight = match &action {
            Action::Launch(launch) => launch.points().saturating_add(LIGHT),
            Action::MatMul(product) => product.points.saturating_add(LIGHT),
            Action::Convolution(convolution) => convolution.points.saturating_add(LIGHT),
            Action::Tiled(tiled) => tiled.points.saturating_add(LIGHT),
            Action::Nest(_) => NEST,
            Action::Host(_) => i64::MAX,
            _ => LIGHT,
        };
        self.built.steps.push(Step { action, weight, instruction: None });
        self.built.steps.len() - 1
    }

    /// Holds the place of a step that refers to later ones.
    fn reserve(&mut self) -> usize {
        self.push(Action::End)
    }

    fn add_gate(&mut self, parties: usize, next: usize) -> usize {
        self.built.gates.push(Gate { parties, next });
        self.built.gates.len() - 1
    }

    /// `forked` says whether other streams may run beside the body. Returns how many of its own
    /// streams, nested ones included, can exist at once.
    fn add_body(&mut self, body: &Body, forked: bool) -> usize {
        let mut streams: Vec<_> =
            body.streams.iter().filter(|stream| !stream.instructions.is_empty()).collect();
        let mut events = vec![Event::default(); body.events];
        let width = match streams[..] {
            [] => 1,
            [only] => self.add_stream(body, only, &mut events, forked),
            _ => {
                // The first stream stays on the thread that starts the body, which is likely the caller.
                streams.sort_by_cached_key(|stream| !stream.instructions.iter().any(has_host));
                self.add_streams(body, &streams, &mut events, forked)
            }
        };
        for event in events {
            if let Some(record) = event.record {
                self.built.steps[record].action = Action::Record(event.gates);
            }
        }
        width
    }

    fn add_streams(
        &mut self,
        body: &Body,
        streams: &[&Stream],
        events: &mut [Event],
        forked: bool,
    ) -> usize {
        let fork = self.reserve();
        let join = forked.then(|| self.add_gate(streams.len(), fork));
        let (mut starts, mut width) = (Vec::new(), 0);
        for stream in streams {
            let start = self.built.steps.len();
            width += self.add_stream(body, stream, events, true);
            self.push(join.map_or(Action::End, Action::Meet));
            starts.push(self.built.cursor(start));
            self.built.streams.push(start..self.built.steps.len());
        }
        let after = self.built.steps.len();
        self.built.steps[fork].action = match join {
            None => Action::Streams { starts, width, after },
            Some(join) => {
                self.built.gates[join].next = after;
                Action::Fork(starts.split_off(1))
            }
        };
        width
    }

    fn add_stream(
        &mut self,
        body: &Body,
        stream: &Stream,
        events: &mut [Event],
        forked: bool,
    ) -> usize {
        let mut width = 1;
        let mut nest = |builder: &mut Self, nested: &Body| {
            width = width.max(builder.add_body(nested, forked));
        };
        for instruction in &stream.instructions {
            let action = match instruction {
                Instruction::Launch(launch) => Action::Launch(Launch::new(body, launch, self.code)),
                Instruction::Tiled(tiled) => {
                    Action::Tiled(Box::new(Tiled::new(body, tiled, self.code)))
                }
                Instruction::MatMul(views) => Action::MatMul(Box::new(MatMul::new(body, views))),
                Instruction::Convolution(views) => {
                    Action::Convolution(Box::new(Convolution::new(body, views)))
                }
                &Instruction::Index { ref source, symbol, check } => {
                    Action::Index { source: Pointer::new(body, source), symbol, check }
                }
                Instruction::Nest(launch) => {
                    let code = self.nests[launch.nest.index()];
                    Action::Nest(Box::new(Nest::new(body, launch, code)))
                }
                Instruction::Host { number, .. } => Action::Host(*number),
                Instruction::Record(event) => {
                    events[event.index()].record = Some(self.reserve());
                    continue;
                }
                Instruction::Wait(event) => {
                    let gate = self.add_gate(2, self.built.steps.len() + 1);
                    events[event.index()].gates.push(gate);
                    Action::Meet(gate)
                }
                &Instruction::Switch { ref predicate, switch } => {
                    Action::Switch { predicate: Pointer::new(body, predicate), switch }
                }
                &Instruction::Activate { switch, side, body: ref branch } => {
                    let test = self.reserve();
                    nest(self, branch);
                    let to = self.built.steps.len();
                    self.built.steps[test].action = Action::SkipClosed { switch, side, to };
                    continue;
                }
                Instruction::Merge => continue,
                Instruction::While { condition, predicate, body: repeated } => {
                    let top = self.built.steps.len();
                    nest(self, condition);
                    let test = self.reserve();
                    nest(self, repeated);
                    let (predicate, to) =
                        (Pointer::new(body, predicate), self.built.steps.len() + 1);
                    self.built.steps[test].action = Action::JumpUnless { predicate, to };
                    Action::Jump { to: top }
                }
                Instruction::For { index, start, stop, step, body: repeated } => {
                    let counter = Counter { index: *index, stop: stop.clone(), step: *step };
                    let entry = self.reserve();
                    nest(self, repeated);
                    self.built.steps[entry].action = Action::EnterLoop {
                        counter: counter.clone(),
                        start: start.clone(),
                        exit: self.built.steps.len() + 1,
                    };
                    Action::Repeat { counter, top: entry + 1 }
                }
            };
            let position = self.push(action);
            let number = self.numbers.get(&std::ptr::from_ref(instruction)).copied();
            self.built.steps[position].instruction =
                number.filter(|_| instruction.bodies().next().is_none());
        }
        width
    }
}

#[derive(Clone, Default)]
struct Event {
    record: Option<usize>,
    gates: Vec<usize>,
}

fn has_host(instruction: &Instruction) -> bool {
    matches!(instruction, Instruction::Host { .. })
        || instruction.bodies().flat_map(Body::instructions).any(has_host)
}
