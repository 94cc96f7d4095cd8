//! Builds the straight-line body of a kernel from its nodes.
//!
//! Fusion guarantees that two views in a kernel, one of them written, are equal or disjoint. So
//! each is loaded at most once, passed on in registers, and stored at most once, at the end.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{BufferId, Graph, Literal, Node, Op, Operand, Storage, View};
use crate::kernel::{Step, Subscript};
use crate::plan::Check;

#[derive(Default)]
pub struct Body {
    pub steps: Vec<Step>,
    /// The views that are really in memory.
    pub places: Vec<View>,
    pub parameters: Vec<i64>,
    pub checks: Vec<Check>,
    pub cost: u32,
}

struct Builder<'a> {
    graph: &'a Graph,
    body: Body,
    /// What each view holds by now.
    values: FxHashMap<&'a View, usize>,
    literals: FxHashMap<Literal, usize>,
    numbered: FxHashMap<Step, usize>,
    loaded: FxHashSet<BufferId>,
}

impl Body {
    /// `is_private` tells the temporaries that no other instruction touches.
    pub fn new(graph: &Graph, nodes: &[&Node], is_private: &dyn Fn(BufferId) -> bool) -> Self {
        let mut builder = Builder {
            graph,
            body: Self::default(),
            values: FxHashMap::default(),
            literals: FxHashMap::default(),
            numbered: FxHashMap::default(),
            loaded: FxHashSet::default(),
        };
        let mut written = Vec::new();
        for node in nodes {
            if let Some(value) = builder.node(node) {
                builder.values.insert(&node.outputs[0], value);
                written.push(&node.outputs[0]);
            }
        }
        for view in written {
            let needed = !is_private(view.buffer) || builder.loaded.contains(&view.buffer);
            if let Some(value) = builder.values.remove(view).filter(|_| needed) {
                let place = builder.place(view);
                builder.push(Step::Store { place, value }, 1);
            }
        }
        builder.body
    }

    pub fn writes(&self, place: usize) -> bool {
        self.steps.iter().any(|step| match *step {
            Step::Store { place: written, .. }
            | Step::Reduce { place: written, .. }
            | Step::Scatter { place: written, .. } => written == place,
            _ => false,
        })
    }
}

impl<'a> Builder<'a> {
    /// Returns the value of the node's output, if it has one at each point.
    fn node(&mut self, node: &'a Node) -> Option<usize> {
        let name = |op| self.graph.ops[op].name.clone();
        let cost = self.graph.cost(node);
        let (step, has_value) = match node.op {
            Op::Copy => return Some(self.read(&node.inputs[0])),
            Op::Elementwise(op) => {
                let baked = self.graph.ops[op].bakes_literal.then(|| node.inputs.len() - 1);
                let op = name(op);
                let arguments = node.inputs.iter().enumerate().map(|(input, operand)| {
                    if Some(input) == baked { self.read_baked(operand) } else { self.read(operand) }
                });
                let step = Step::Apply {
                    op,
                    arguments: arguments.collect(),
                    dtype: node.outputs[0].dtype.name(),
                };
                return Some(self.pure(step, cost));
            }
            Op::Reduce { op, .. } => {
                let op = name(op);
                let (value, identity) =
                    (self.read(&node.inputs[0]), self.read_baked(&node.inputs[1]));
                (Step::Reduce { op, value, identity, place: self.place(&node.outputs[0]) }, false)
            }
            Op::Scan { op, .. } => {
                let op = name(op);
                (
                    Step::Scan {
                        op,
                        value: self.read(&node.inputs[0]),
                        identity: self.read_baked(&node.inputs[1]),
                    },
                    true,
                )
            }
            Op::Gather => {
                let source = node.inputs[0].view()?;
                self.loaded.insert(source.buffer);
                (
                    Step::Gather {
                        subscripts: self.subscripts(node, source),
                        place: self.place(source),
                    },
                    true,
                )
            }
            Op::Scatter { op } => {
                let (op, target) = (op.map(name), &node.outputs[0]);
                let (value, subscripts) =
                    (self.read(&node.inputs[0]), self.subscripts(node, target));
                (Step::Scatter { place: self.place(target), subscripts, value, op }, false)
            }
            Op::Check => (
                Step::Check {
                    condition: self.read(&node.inputs[0]),
                    check: self.check(node, None),
                },
                false,
            ),
            Op::MatMul
            | Op::Convolution
            | Op::Index(_)
            | Op::Call
            | Op::Control(_)
            | Op::Closed(_) => {
                unreachable!("not a looping node")
            }
        };
        Some(self.push(step, cost)).filter(|_| has_value)
    }

    fn read(&mut self, operand: &'a Operand) -> usize {
        match operand {
            Operand::View(view) => {
                self.values.get(view).copied().unwrap_or_else(|| self.load(view))
            }
            Operand::Literal(literal) => self.literals.get(literal).copied().unwrap_or_else(|| {
                let word = self.parameter(literal.words());
                let value = self.push(Step::Parameter { dtype: literal.dtype.name(), word }, 0);
                self.literals.insert(*literal, value);
                value
            }),
        }
    }

    fn read_baked(&mut self, operand: &'a Operand) -> usize {
        match operand {
            Operand::Literal(it) => {
                self.pure(Step::Constant { dtype: it.dtype.name(), bytes: it.bytes().to_vec() }, 0)
            }
            Operand::View(_) => self.read(operand),
        }
    }

    fn load(&mut self, view: &'a View) -> usize {
        let place = self.place(view);
        let counts = self.graph.buffers[view.buffer].storage == Storage::Counter;
        let value = self.push(if counts { Step::Count { place } } else { Step::Load { place } }, 1);
        self.loaded.insert(view.buffer);
        self.values.insert(view, value);
        value
    }

    /// Checks the node's indices against the trailing axes of `indexed`.
    fn subscripts(&mut self, node: &'a Node, indexed: &View) -> Vec<Subscript> {
        let (shape, strides) = (self.graph.widest(indexed).shape(), indexed.strides());
        let first = shape.len() + 1 - node.inputs.len();
        let subscripts = node.inputs[1..].iter().enumerate().map(|(which, index)| {
            let (extent, stride) = (shape[first + which], strides[first + which]);
            let word = self.parameter([extent, stride].into_iter());
            let step = Step::Bound {
                index: self.read(index),
                extent: word,
                check: self.check(node, Some((which, extent))),
            };
            (self.push(step, 0), word + 1)
        });
        subscripts.collect()
    }

    fn check(&mut self, node: &Node, bound: Option<(usize, i64)>) -> usize {
        self.body.checks.push(Check { origin: node.origin, bound });
        self.body.checks.len() - 1
    }

    fn parameter(&mut self, words: impl Iterator<Item = i64>) -> usize {
        let first = self.body.parameters.len();
        self.body.parameters.extend(words);
        first
    }

    fn place(&mut self, view: &View) -> usize {
        self.body.places.iter().position(|place| place == view).unwrap_or_else(|| {
            self.body.places.push(view.clone());
            self.body.places.len() - 1
        })
    }

    /// Adds a step unless an equal one is there, which undoes rematerialisation within a kernel.
    fn pure(&mut self, step: Step, cost: u32) -> usize {
        self.numbered.get(&step).copied().unwrap_or_else(|| {
            let value = self.push(step.clone(), cost);
            self.numbered.insert(step, value);
            value
        })
    }

    fn push(&mut self, step: Step, cost: u32) -> usize {
        self.body.cost += cost;
        self.body.steps.push(step);
        self.body.steps.len() - 1
    }
}
