//! Translates a planned loop into a nest, and the launch that gives it its arguments.

use rustc_hash::{FxHashMap, FxHashSet};

use super::numbers::Numbers;
use super::spans::spans;
use super::{Draft, REGISTER_BYTES};
use crate::ir::{Atom, Expr, IdVec, KernelId, RegisterId, SymbolId, SymbolRanges};
use crate::kernel::Kernel;
use crate::plan::nest::{Formula, Location, Memory, Nest, Pace, Register, Statement};
use crate::plan::{Address, Base, Body, Check, Instruction, Launch};

/// Points that take no time to speak of.
const BRIEF: i64 = 512;

/// A For or a While whose regions are planned, each on one stream.
pub struct PlannedLoop<'a> {
    /// Without its bodies.
    pub instruction: &'a Instruction,
    /// Each body, and where its externals are in the graph around it.
    pub regions: Vec<(&'a Body, &'a [Address])>,
    pub operands: Vec<Operand>,
    /// The symbols that it uses and does not bind.
    pub symbols: Vec<SymbolId>,
    pub ranges: &'a SymbolRanges,
}

/// Bytes of the graph around a loop.
pub struct Operand {
    pub address: Address,
    pub bytes: i64,
    pub is_written: bool,
    /// Whether only this call of the nest can see it until that returns.
    pub is_private: bool,
}

/// What a nest is called with. Its regions' arena follows the arrays.
pub struct Arguments {
    pub arrays: Vec<Address>,
    /// Those of a For begin with its start and its trips.
    pub inputs: Vec<Expr>,
    pub words: Vec<i64>,
    pub checks: Vec<Check>,
}

struct Builder<'a> {
    planned: &'a PlannedLoop<'a>,
    kernels: IdVec<KernelId, Kernel>,
    sizes: IdVec<RegisterId, i64>,
    independent: FxHashSet<SymbolId>,
    numbers: Numbers,
    registers: Vec<Register>,
    numbered: FxHashMap<RegisterId, usize>,
    /// Where each operand is.
    memories: Vec<Memory>,
    /// Those of the region at hand.
    externals: &'a [Address],
    checks: Vec<Check>,
}

/// Statements, and the most points that one run of them goes through.
struct Block {
    statements: Vec<Statement>,
    points: i64,
}

pub fn build(planned: &PlannedLoop, draft: Draft) -> (Nest, Arguments) {
    let mut registers = Vec::new();
    let memories = planned.operands.iter().enumerate().map(|(array, operand)| {
        if operand.bytes > REGISTER_BYTES || (operand.is_written && !operand.is_private) {
            return Memory::Array(array);
        }
        let (bytes, returns) = (operand.bytes, operand.is_written);
        registers.push(Register { bytes, home: Some(array), returns });
        Memory::Register(registers.len() - 1)
    });
    let mut builder = Builder {
        planned,
        kernels: draft.kernels.into_table(),
        sizes: draft.registers,
        independent: draft.independent,
        numbers: Numbers::default(),
        memories: memories.collect(),
        registers,
        numbered: FxHashMap::default(),
        externals: &[],
        checks: Vec::new(),
    };
    let (inputs, statement) = builder.outermost();
    let nest = Nest {
        arrays: planned.operands.len() + 1,
        inputs: inputs.len(),
        words: builder.numbers.words.len(),
        registers: builder.registers,
        statements: vec![statement],
    };
    let arrays = planned.operands.iter().map(|operand| operand.address.clone()).collect();
    (nest, Arguments { arrays, inputs, words: builder.numbers.words, checks: builder.checks })
}

impl Builder<'_> {
    fn outermost(&mut self) -> (Vec<Expr>, Statement) {
        let PlannedLoop { instruction, symbols, .. } = self.planned;
        let given = symbols.iter().map(|&symbol| Expr::from(Atom::Symbol(symbol)));
        let bind_given = |this: &mut Self| symbols.iter().for_each(|&it| _ = this.numbers.bind(it));
        match **instruction {
            Instruction::For { index, ref start, ref stop, step, .. } => {
                let inputs = [start.clone(), trips(start, stop, step)].into_iter().chain(given);
                let [start, trips] = [(); 2].map(|()| Formula::Symbol(self.numbers.fresh()));
                bind_given(self);
                let independent = self.independent.contains(&index);
                let index = self.numbers.bind(index);
                let Block { statements: body, points } = self.region(0);
                // Whatever the trips, so that the code does not depend on them.
                let pace = pace(points, i64::MAX);
                let spans = spans(index, &start, step, &body);
                (
                    inputs.collect(),
                    Statement::For { index, start, step, trips, pace, independent, spans, body },
                )
            }
            Instruction::While { ref predicate, .. } => {
                bind_given(self);
                let [condition, body] = [0, 1].map(|number| self.region(number).statements);
                let predicate = self.locate_outside(predicate, &Expr::default());
                (given.collect(), Statement::While { condition, predicate, body })
            }
            _ => unreachable!("only loops are nests"),
        }
    }

    fn region(&mut self, number: usize) -> Block {
        let (body, externals) = self.planned.regions[number];
        self.externals = externals;
        self.block(body)
    }

    fn block(&mut self, body: &Body) -> Block {
        assert!(body.streams.len() <= 1, "a nest is planned for one stream");
        let mut block = Block { statements: Vec::new(), points: 1 };
        for instruction in body.instructions().filter(|it| !matches!(it, Instruction::Merge)) {
            let (statement, points) = self.statement(body, instruction);
            block.push(statement);
            block.points = block.points.max(points);
        }
        block
    }

    fn statement(&mut self, body: &Body, instruction: &Instruction) -> (Statement, i64) {
        match *instruction {
            Instruction::Launch(ref launch) => self.launch(body, launch),
            Instruction::Index { ref source, symbol, check } => {
                self.checks.push(check);
                let extent = check.bound.map_or(0, |(_, extent)| extent);
                let statement = Statement::Index {
                    source: self.locate(body, source),
                    symbol: self.numbers.bind(symbol),
                    extent: self.numbers.formula(&extent.into()),
                    check: self.checks.len() - 1,
                };
                (statement, 1)
            }
            Instruction::Switch { ref predicate, switch } => {
                let predicate = self.locate(body, predicate);
                (Statement::Switch { predicate, symbol: self.numbers.bind(switch) }, 1)
            }
            Instruction::Activate { switch, side, body: ref branch } => {
                let Block { statements, points } = self.block(branch);
                let (if_true, if_false) =
                    if side { (statements, vec![]) } else { (vec![], statements) };
                (Statement::If { symbol: self.numbers.symbol(switch), if_true, if_false }, points)
            }
            Instruction::While { ref condition, ref predicate, body: ref repeated } => {
                let [condition, repeated] =
                    [condition, repeated].map(|it| self.block(it).statements);
                let predicate = self.locate(body, predicate);
                (Statement::While { condition, predicate, body: repeated }, i64::MAX)
            }
            Instruction::For { index, ref start, ref stop, step, ref body } => {
                let trips = trips(start, stop, step);
                let most = trips.bounds(self.planned.ranges).high.max(1);
                let [start, trips] = [start, &trips].map(|it| self.numbers.formula(it));
                let independent = self.independent.contains(&index);
                let index = self.numbers.bind(index);
                let Block { statements: body, points } = self.block(body);
                let pace = pace(points, most);
                let points = points.saturating_mul(most);
                let spans = spans(index, &start, step, &body);
                (
                    Statement::For { index, start, step, trips, pace, independent, spans, body },
                    points,
                )
            }
            _ => unreachable!("a loop with any other instruction is not a nest"),
        }
    }

    fn launch(&mut self, body: &Body, launch: &Launch) -> (Statement, i64) {
        let points = launch.most.iter().copied().fold(1, i64::saturating_mul);
        let (first_word, kernel) = self.numbers.adopt(&self.kernels[launch.kernel], &launch.words);
        let first_check = self.checks.len();
        self.checks.extend(&launch.checks);
        let statement = Statement::Launch {
            kernel,
            pointers: launch.pointers.iter().map(|it| self.locate(body, it)).collect(),
            extents: launch.extents.iter().map(|it| self.numbers.formula(it)).collect(),
            first_word,
            first_check,
            brief: points <= BRIEF,
            if_empty: launch.if_empty.iter().map(|it| self.launch(body, it).0).collect(),
        };
        (statement, points)
    }

    fn locate(&mut self, body: &Body, address: &Address) -> Location {
        let home = body.homes[address.buffer].as_ref().expect("every buffer in use has a home");
        let offset = &home.offset + &address.offset;
        let memory = match home.base {
            Base::Tile => unreachable!("a nest has no tiles"),
            Base::External(index) => return self.locate_outside(&self.externals[index], &offset),
            Base::Arena => Memory::Array(self.memories.len()),
            Base::Nowhere => Memory::Nowhere,
            Base::Register(id) => Memory::Register(*self.numbered.entry(id).or_insert_with(|| {
                self.registers.push(Register { bytes: self.sizes[id], home: None, returns: false });
                self.registers.len() - 1
            })),
        };
        Location { memory, offset: self.numbers.formula(&offset) }
    }

    /// `address` is an operand's, or lies in the one written operand of its buffer.
    fn locate_outside(&mut self, address: &Address, offset: &Expr) -> Location {
        let operands = &self.planned.operands;
        let holders = (0..operands.len()).filter(|&at| {
            let Operand { address: start, is_written, .. } = &operands[at];
            start.buffer == address.buffer && (*is_written || start.offset == address.offset)
        });
        let holder = holders
            .max_by_key(|&at| (operands[at].is_written, operands[at].bytes))
            .expect("a node's operands hold all that its regions touch");
        let offset = &(&address.offset - &operands[holder].address.offset) + offset;
        Location { memory: self.memories[holder], offset: self.numbers.formula(&offset) }
    }
}

impl Block {
    /// Neighbouring branches on one switch become one statement.
    fn push(&mut self, mut statement: Statement) {
        if let Some(Statement::If { symbol, if_true, if_false }) = self.statements.last_mut()
            && let Statement::If { symbol: next, if_true: more, if_false: others } = &mut statement
            && symbol == next
        {
            if_true.append(more);
            if_false.append(others);
        } else {
            self.statements.push(statement);
        }
    }
}

fn trips(start: &Expr, stop: &Expr, step: i64) -> Expr {
    let span = if step > 0 { stop - start } else { start - stop };
    match step.abs() {
        1 => span,
        stride => Atom::Quotient(&span + &(stride - 1).into(), stride).into(),
    }
}

fn pace(points: i64, trips: i64) -> Pace {
    if points > BRIEF {
        Pace::EachIteration
    } else if points.saturating_mul(trips) > BRIEF {
        Pace::Strips
    } else {
        Pace::Brief
    }
}
