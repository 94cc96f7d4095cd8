//! Plans built by hand, whose kernels are closures.

#![allow(dead_code, reason = "each test crate uses its own part")]

use std::sync::atomic::AtomicBool;

use anabranch_core::ir::{
    Atom, BufferId, EventId, Expr, IdVec, KernelId, Node, Op, Origin, SymbolId,
};
use anabranch_core::plan::{
    Address, Base, Body, Check, Home, Instruction, Launch, Plan, Split, Stream,
};
use anabranch_runtime::executor::{Executable, State, Stop};

const EVENTS: usize = 12;
const SYMBOLS: usize = if cfg!(feature = "loom") { 1 } else { 256 };
pub const ARENA_BYTES: usize = 64;

/// Given its pointer, it returns a culprit if it fails.
type Work = Box<dyn Fn(usize) -> Option<i64> + Sync>;

/// Its one word is the address of the closure.
unsafe extern "C" fn call_closure(
    pointers: *const usize,
    _: *const i64,
    words: *const i64,
    culprit: *mut i64,
) -> i64 {
    // SAFETY: `launch` made the tables, and leaked the closure.
    unsafe { (*(*words as *const Work))(*pointers).map(|found| *culprit = found).is_some().into() }
}

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub fn absolute(offset: impl Into<Expr>) -> Address {
    Address { buffer: BufferId(0), offset: offset.into() }
}

pub fn arena() -> Address {
    Address { buffer: BufferId(1), offset: 0.into() }
}

pub fn address_of<T>(value: &'static T) -> Address {
    absolute(value as *const T as i64)
}

pub fn symbol(number: u32) -> Expr {
    Atom::Symbol(SymbolId(number)).into()
}

pub const CHECK: Check = Check { origin: Origin(7), bound: Some((0, 10)) };

/// The pointer moves on by one for each task.
pub fn launch(
    pointer: Address,
    tasks: usize,
    work: impl Fn(usize) -> Option<i64> + Sync + 'static,
) -> Instruction {
    let split = Split { level: 0, chunk: 1, tasks, worthwhile: 0, steps: vec![1], combine: None };
    Instruction::Launch(Launch {
        kernel: KernelId(0),
        pointers: vec![pointer],
        extents: vec![(tasks as i64).into()],
        most: vec![tasks as i64],
        if_empty: None,
        words: vec![leak::<Work>(Box::new(work)) as *const Work as i64],
        checks: vec![CHECK],
        split: (tasks > 1).then_some(split),
    })
}

pub fn tasks(count: usize, work: impl Fn(usize) + Sync + 'static) -> Instruction {
    launch(absolute(0), count, move |task| {
        work(task);
        None
    })
}

pub fn kernel(work: impl Fn() + Sync + 'static) -> Instruction {
    tasks(1, move |_| work())
}

pub fn failure(culprit: i64) -> Instruction {
    launch(absolute(0), 1, move |_| Some(culprit))
}

pub fn host(number: usize) -> Instruction {
    let node = Node {
        op: Op::Call,
        inputs: Default::default(),
        outputs: Default::default(),
        origin: Origin(0),
    };
    Instruction::Host { number, node, reason: "a test" }
}

pub fn record(event: u32) -> Instruction {
    Instruction::Record(EventId(event))
}

pub fn wait(event: u32) -> Instruction {
    Instruction::Wait(EventId(event))
}

pub fn range(index: u32, [start, stop]: [Expr; 2], step: i64, body: Body) -> Instruction {
    Instruction::For { index: SymbolId(index), start, stop, step, body: body.into() }
}

pub fn repeat(index: u32, times: i64, body: Body) -> Instruction {
    range(index, [0.into(), times.into()], 1, body)
}

pub fn while_set(flag: &'static AtomicBool, condition: Body, body: Body) -> Instruction {
    Instruction::While {
        condition: condition.into(),
        predicate: address_of(flag),
        body: body.into(),
    }
}

pub fn endless(body: Body) -> Instruction {
    while_set(leak(true.into()), Body::default(), body)
}

pub fn body(streams: impl IntoIterator<Item = Vec<Instruction>>) -> Body {
    let mut homes = IdVec::default();
    for base in [Base::Nowhere, Base::Arena] {
        homes.push(Some(Home { base, offset: 0.into() }));
    }
    let streams = streams.into_iter().map(|instructions| Stream { label: None, instructions });
    Body { streams: streams.collect(), events: EVENTS, homes, ..Body::default() }
}

pub type Outcome = Result<(), Stop<&'static str>>;

pub struct Bound {
    executable: Executable,
    state: State,
    arena: Vec<u8>,
}

impl Bound {
    pub fn new(body: Body) -> Self {
        Self::shuffled(body, None)
    }

    pub fn shuffled(body: Body, seed: Option<u64>) -> Self {
        let plan = Plan {
            outline: Default::default(),
            nests: Default::default(),
            loops: Vec::new(),
            body,
            kernels: IdVec::default(),
            externals: vec![],
            symbols: SYMBOLS,
            arena_bytes: ARENA_BYTES as i64,
            lower_bound_bytes: 0,
            knowledge: Default::default(),
        };
        let executable = Executable::new(&plan, &[call_closure], seed);
        Self { executable, state: State::default(), arena: vec![0; ARENA_BYTES] }
    }

    pub fn run(&mut self, threads: usize) -> Outcome {
        self.run_with(threads, |_| Ok(()), || Ok(()))
    }

    pub fn run_with(
        &mut self,
        threads: usize,
        mut host: impl FnMut(usize) -> Result<(), &'static str>,
        poll: impl FnMut() -> Result<(), &'static str>,
    ) -> Outcome {
        self.state.tables.reset(self.arena.as_mut_ptr() as usize, SYMBOLS);
        // SAFETY: the closures touch only the arena and values that were leaked.
        unsafe { self.executable.run(&mut self.state, threads, |number, _| host(number), poll) }
    }
}
