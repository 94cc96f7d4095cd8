//! Runs a Plan on the CPU. Nothing here knows of Python, and a run allocates nothing.

mod launch;

use anabranch_core::ir::{DType, Expr, Id, View};
use anabranch_core::plan::{Address, Base, Body, Check, Instruction, Plan};

use crate::matmul::{BatchAxis, Element, Product, Shape};
use crate::pool;
use launch::Launch;

pub use launch::KernelCode;

/// Positions in the table of base addresses that a run is given. The externals follow.
pub const ARENA_BASE: usize = 1;
pub const FIRST_EXTERNAL_BASE: usize = 2;

/// Why a run ended early.
pub enum Stop<E> {
    /// `culprit` is the index, if the check was a bounds check.
    Failed {
        check: Check,
        culprit: i64,
    },
    Host(E),
}

/// An address, as a distance from one of the bases.
#[derive(Clone)]
pub struct Pointer {
    pub base: usize,
    pub offset: Expr,
}

impl Pointer {
    pub fn new(body: &Body, address: &Address) -> Self {
        let home = body.homes[address.buffer].as_ref().expect("every buffer in use has a home");
        let base = match home.base {
            Base::Nowhere => 0,
            Base::Arena => ARENA_BASE,
            Base::External(index) => FIRST_EXTERNAL_BASE + index,
        };
        Self { base, offset: &address.offset + &home.offset }
    }

    #[inline]
    pub fn resolve(&self, bases: &[usize], symbols: &[i64]) -> usize {
        bases[self.base].wrapping_add_signed(self.offset.evaluate(symbols) as isize)
    }
}

enum Step {
    Launch(Launch),
    MatMul(Box<(Product, [Pointer; 3])>),
    Index {
        source: Pointer,
        symbol: usize,
        check: Check,
    },
    /// The number of this host instruction among all of them.
    Host(usize),
    Switch {
        predicate: Pointer,
        symbol: usize,
    },
    Activate {
        symbol: usize,
        side: bool,
        body: Vec<Step>,
    },
    While {
        condition: Vec<Step>,
        predicate: Pointer,
        body: Vec<Step>,
    },
    For {
        symbol: usize,
        range: (Expr, Expr, i64),
        body: Vec<Step>,
    },
}

/// The body's streams, interleaved in an order that respects their events.
fn interleave(body: &Body, code: &[KernelCode]) -> Vec<Step> {
    let mut rests: Vec<_> =
        body.streams.iter().map(|it| it.instructions.iter().peekable()).collect();
    let mut recorded = vec![false; body.events];
    let mut steps = Vec::new();
    while rests.iter_mut().any(|rest| rest.peek().is_some()) {
        let mut moved = false;
        for rest in rests.iter_mut().rev() {
            while let Some(instruction) = rest
                .next_if(|it| !matches!(it, Instruction::Wait(event) if !recorded[event.index()]))
            {
                moved = true;
                if let Instruction::Record(event) = instruction {
                    recorded[event.index()] = true;
                }
                steps.extend(bind(body, instruction, code));
            }
        }
        assert!(moved, "the streams wait for each other");
    }
    steps
}

fn bind(body: &Body, instruction: &Instruction, code: &[KernelCode]) -> Option<Step> {
    Some(match instruction {
        Instruction::Launch(launch) => Step::Launch(Launch::new(body, launch, code)),
        Instruction::MatMul(views) => {
            let pointers = views.each_ref().map(|view| Pointer::new(body, &view.into()));
            Step::MatMul(Box::new((Product::new(product_shape(views)), pointers)))
        }
        Instruction::Index { source, symbol, check } => Step::Index {
            source: Pointer::new(body, source),
            symbol: symbol.index(),
            check: *check,
        },
        Instruction::Host { number, .. } => Step::Host(*number),
        Instruction::Record(_) | Instruction::Wait(_) | Instruction::Merge => return None,
        Instruction::Switch { predicate, switch } => {
            Step::Switch { predicate: Pointer::new(body, predicate), symbol: switch.index() }
        }
        Instruction::Activate { switch, side, body } => {
            Step::Activate { symbol: switch.index(), side: *side, body: interleave(body, code) }
        }
        Instruction::While { condition, predicate, body: inner } => Step::While {
            condition: interleave(condition, code),
            predicate: Pointer::new(body, predicate),
            body: interleave(inner, code),
        },
        Instruction::For { index, start, stop, step, body } => Step::For {
            symbol: index.index(),
            range: (start.clone(), stop.clone(), *step),
            body: interleave(body, code),
        },
    })
}

/// A Plan bound to machine code.
pub struct Executable {
    steps: Vec<Step>,
    threads: usize,
}

impl Executable {
    /// `code` has an entry for each of the plan's kernels.
    pub fn new(plan: &Plan, code: &[KernelCode], threads: usize) -> Self {
        Self { steps: interleave(&plan.body, code), threads }
    }

    /// Runs every instruction. `host` is called with the number of each host instruction.
    ///
    /// # Safety
    ///
    /// The code must be that of the plan's kernels. `bases` must hold 0, an aligned arena of the
    /// plan's size that no other run uses, and then each external buffer at its declared size
    /// and alignment. No external that the plan writes may overlap another. `host` may supply
    /// the base of a buffer that its instruction is the first to touch.
    pub unsafe fn run<E>(
        &self,
        bases: &mut [usize],
        symbols: &mut [i64],
        mut host: impl FnMut(usize, &mut [usize], &[i64]) -> Result<(), E>,
    ) -> Result<(), Stop<E>> {
        // SAFETY: by the caller's promise.
        unsafe { self.run_steps(&self.steps, bases, symbols, &mut host) }
    }

    unsafe fn run_steps<E>(
        &self,
        steps: &[Step],
        bases: &mut [usize],
        symbols: &mut [i64],
        host: &mut impl FnMut(usize, &mut [usize], &[i64]) -> Result<(), E>,
    ) -> Result<(), Stop<E>> {
        // SAFETY: a predicate is one bool, in a buffer that the caller vouches for.
        let holds = |predicate: &Pointer, bases: &[usize], symbols: &[i64]| unsafe {
            *(predicate.resolve(bases, symbols) as *const u8) != 0
        };
        // SAFETY: by the caller's promise.
        let nested = |steps, bases: &mut _, symbols: &mut _, host: &mut _| unsafe {
            self.run_steps(steps, bases, symbols, host)
        };
        for step in steps {
            match step {
                // SAFETY: the graph was verified to stay within buffers, which the caller vouches for.
                Step::Launch(launch) => unsafe { launch.run(bases, symbols, self.threads) }
                    .map_err(|(check, culprit)| Stop::Failed { check, culprit })?,
                Step::MatMul(product) => {
                    let [a, b, c] =
                        product.1.each_ref().map(|pointer| pointer.resolve(bases, symbols));
                    // SAFETY: as above. Placement checked the layouts, and `c` was isolated from both.
                    unsafe {
                        product.0.run(a as *const u8, b as *const u8, c as *mut u8, self.threads)
                    };
                }
                Step::Index { source, symbol, check } => {
                    // SAFETY: as above; the source is one int64.
                    let index =
                        unsafe { (source.resolve(bases, symbols) as *const i64).read_unaligned() };
                    let extent = check.bound.map_or(0, |(_, extent)| extent);
                    if !(-extent..extent).contains(&index) {
                        return Err(Stop::Failed { check: *check, culprit: index });
                    }
                    symbols[*symbol] = index.rem_euclid(extent);
                }
                Step::Host(number) => {
                    pool::park();
                    host(*number, bases, symbols).map_err(Stop::Host)?;
                }
                Step::Switch { predicate, symbol } => {
                    symbols[*symbol] = holds(predicate, bases, symbols).into();
                }
                Step::Activate { symbol, side, body } => {
                    if (symbols[*symbol] != 0) == *side {
                        nested(body, bases, symbols, host)?;
                    }
                }
                Step::While { condition, predicate, body } => loop {
                    nested(condition, bases, symbols, host)?;
                    if !holds(predicate, bases, symbols) {
                        break;
                    }
                    nested(body, bases, symbols, host)?;
                },
                Step::For { symbol, range: (start, stop, step), body } => {
                    let (mut index, stop) = (start.evaluate(symbols), stop.evaluate(symbols));
                    while if *step > 0 { index < stop } else { index > stop } {
                        symbols[*symbol] = index;
                        nested(body, bases, symbols, host)?;
                        index = index.saturating_add(*step);
                    }
                }
            }
        }
        Ok(())
    }
}

fn product_shape(views: &[View; 3]) -> Shape {
    let dtype = views[2].dtype;
    let element = match dtype {
        DType::Float32 => Element::F32,
        DType::Float64 => Element::F64,
        DType::Complex64 => Element::C64,
        DType::Complex128 => Element::C128,
        _ => unreachable!("placement leaves other dtypes to the reference engine"),
    };
    let stride =
        |operand: usize, axis: usize| (views[operand].strides()[axis] / dtype.size()) as isize;
    let extent = |operand: usize, axis: usize| views[operand].shape()[axis] as usize;
    let rows = views[2].axes.len() - 2;
    let batch = (0..rows)
        .map(|axis| BatchAxis {
            extent: extent(2, axis),
            strides: [0, 1, 2].map(|operand| stride(operand, axis)),
        })
        .collect();
    let [a, b, c] = [0, 1, 2].map(|operand| [stride(operand, rows), stride(operand, rows + 1)]);
    Shape {
        element,
        batch,
        m: extent(2, rows),
        n: extent(2, rows + 1),
        k: extent(0, rows + 1),
        a,
        b,
        c,
    }
}
