//! Takes a stream through its steps until it ends or has to wait.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anabranch_core::plan::Check;

use super::launch::Halt;
use super::nest::watched_by;
use super::shuffle::Order;
use super::steps::{Action, Counter, Steps};
use super::tables::{Pointer, Tables};
use super::timer::Timer;
use crate::pool::sync::atomic::AtomicUsize;
use crate::pool::sync::atomic::Ordering::{AcqRel, Relaxed};
use crate::pool::{Cursor, Seat, Stopped};

/// The weight of the steps between two checks whether to carry on: ten microseconds or more,
/// against a check's 30 nanoseconds.
const WEIGHT_PER_CHECK: i64 = 1 << 16;

/// What the threads of a run share. Making one takes the promises of `Executable::run`.
pub struct Run<'a> {
    pub steps: &'a Steps,
    pub tables: &'a Tables,
    pub timer: Option<&'a Timer>,
    pub arrivals: &'a [AtomicUsize],
    /// The planner orders the instructions that can fail, so there is at most one.
    pub failure: Mutex<Option<(Check, i64)>>,
}

/// One thread's part in a run.
pub struct Runner<'a> {
    run: &'a Run<'a>,
    seat: &'a Seat<'a>,
    /// Only the calling thread has it.
    host: Option<&'a Host<'a>>,
    /// Where ready streams go while this thread is alone. A crew has its own queue.
    ready: Option<&'a RefCell<VecDeque<usize>>>,
    order: Option<&'a Order<'a>>,
    /// Until the next check.
    weight_left: Cell<i64>,
}

type Host<'a> = dyn Fn(usize) -> Result<(), Stopped> + 'a;

impl<'a> Runner<'a> {
    pub fn alone(
        run: &'a Run,
        seat: &'a Seat,
        host: &'a Host,
        ready: &'a RefCell<VecDeque<usize>>,
        order: Option<&'a Order>,
    ) -> Self {
        let weight_left = Cell::new(allowance(order));
        Self { run, seat, host: Some(host), ready: Some(ready), order, weight_left }
    }

    fn in_crew(run: &'a Run, seat: &'a Seat, host: Option<&'a Host>) -> Self {
        Self { run, seat, host, ready: None, order: None, weight_left: Cell::new(allowance(None)) }
    }

    pub fn resume(&self, position: usize) -> Result<(), Stopped> {
        let outcome = match self.run.timer {
            None => self.advance::<false>(position),
            Some(_) => self.advance::<true>(position),
        };
        outcome.map_err(|halt| {
            if let Halt::Failed(check, culprit) = halt {
                let mut failure = self.run.failure.lock().unwrap_or_else(PoisonError::into_inner);
                failure.get_or_insert((check, culprit));
            }
            Stopped
        })
    }

    fn advance<const TIMED: bool>(&self, mut position: usize) -> Result<(), Halt> {
        let Run { steps, tables, .. } = *self.run;
        loop {
            let step = &steps.steps[position];
            position += 1;
            let start = TIMED.then(Instant::now);
            match &step.action {
                // SAFETY: the graph was verified to stay within its buffers, and the events keep
                // conflicting accesses apart.
                Action::Launch(launch) => self.spend(unsafe { launch.run(tables, self.seat)? }),
                // SAFETY: as above.
                Action::MatMul(product) => self.spend(unsafe { product.run(tables, self.seat)? }),
                // SAFETY: as above.
                Action::Convolution(convolution) => unsafe { convolution.run(tables, self.seat)? },
                // SAFETY: as above.
                Action::Nest(nest) => unsafe { nest.run(tables, self.seat)? },
                // SAFETY: as above.
                Action::Tiled(tiled) => unsafe { tiled.run(tables, self.seat)? },
                Action::Index { source, symbol, check } => {
                    // SAFETY: as above; the source is one int64.
                    let index = unsafe { (tables.resolve(source) as *const i64).read_unaligned() };
                    let extent = check.bound.map_or(0, |(_, extent)| extent);
                    if !(-extent..extent).contains(&index) {
                        return Err(Halt::Failed(*check, index));
                    }
                    tables.set_symbol(*symbol, if index < 0 { index + extent } else { index });
                }
                Action::Host(number) => match self.host {
                    Some(host) => host(*number)?,
                    None => {
                        self.post(&[steps.cursor(position - 1)]);
                        return Ok(());
                    }
                },
                Action::Switch { predicate, switch } => {
                    tables.set_symbol(*switch, self.holds(predicate).into());
                }
                Action::SkipClosed { switch, side, to } => {
                    if (tables.symbol(*switch) != 0) != *side {
                        position = *to;
                    }
                }
                Action::JumpUnless { predicate, to } => {
                    if !self.holds(predicate) {
                        position = *to;
                    }
                }
                Action::Jump { to } => position = *to,
                Action::EnterLoop { counter, start, exit } => {
                    if !self.count(counter, tables.evaluate(start)) {
                        position = *exit;
                    }
                }
                Action::Repeat { counter, top } => {
                    let next = tables.symbol(counter.index).saturating_add(counter.step);
                    if self.count(counter, next) {
                        position = *top;
                    }
                }
                Action::Streams { starts, width, after } => {
                    self.run_streams(starts, *width)?;
                    position = *after;
                }
                Action::Fork(starts) => self.post(starts),
                Action::Record(gates) => {
                    for next in gates.iter().filter_map(|&gate| self.arrive(gate)) {
                        self.post(&[steps.cursor(next)]);
                    }
                }
                Action::Meet(gate) => match self.arrive(*gate) {
                    Some(next) => position = next,
                    None => return Ok(()),
                },
                Action::End => return Ok(()),
            }
            if let (Some(start), Some(instruction), Some(timer)) =
                (start, step.instruction, self.run.timer)
            {
                timer.note(instruction, start);
            }
            self.spend(step.weight);
            if self.weight_left.get() < 0 {
                self.weight_left.set(allowance(self.order));
                self.seat.carry_on()?;
                if self.seat.is_needed() || self.order.is_some_and(|it| it.is_in_stream(position)) {
                    self.post(&[steps.cursor(position)]);
                    return Ok(());
                }
            }
        }
    }

    #[inline]
    fn spend(&self, weight: i64) {
        self.weight_left.set(self.weight_left.get().saturating_sub(weight));
    }

    fn holds(&self, predicate: &Pointer) -> bool {
        // SAFETY: as for a launch; the predicate is one bool.
        unsafe { *(self.run.tables.resolve(predicate) as *const u8) != 0 }
    }

    /// Moves a loop's index to `value`, unless that is past its end.
    fn count(&self, counter: &Counter, value: i64) -> bool {
        let stop = self.run.tables.evaluate(&counter.stop);
        let inside = if counter.step > 0 { value < stop } else { value > stop };
        if inside {
            self.run.tables.set_symbol(counter.index, value);
        }
        inside
    }

    /// Returns the position behind the gate to the last that arrives, with all the others' writes.
    fn arrive(&self, index: usize) -> Option<usize> {
        let (gate, arrivals) = (&self.run.steps.gates[index], &self.run.arrivals[index]);
        (arrivals.fetch_add(1, AcqRel) + 1 == gate.parties).then(|| {
            arrivals.store(0, Relaxed);
            gate.next
        })
    }

    fn post(&self, cursors: &[Cursor]) {
        match self.ready {
            Some(ready) => ready.borrow_mut().extend(cursors.iter().map(|it| it.position)),
            None => self.seat.post(cursors),
        }
    }

    /// Runs streams on a crew if one can be had, and otherwise in turns on this thread.
    #[inline(never)]
    fn run_streams(&self, starts: &[Cursor], width: usize) -> Result<(), Stopped> {
        let (run, host) = (self.run, self.host);
        let on_crew = watched_by(self.seat, || {
            self.seat.run_streams(
                starts,
                width,
                &|seat, at| Runner::in_crew(run, seat, host).resume(at),
                &|seat, at| Runner::in_crew(run, seat, None).resume(at),
            )
        });
        if let Some(outcome) = on_crew {
            return outcome;
        }
        let ready = self.ready.expect("streams within streams are forked");
        ready.borrow_mut().clear();
        self.post(starts);
        let take = || match self.order {
            Some(order) => order.choose(&mut ready.borrow_mut()),
            None => ready.borrow_mut().pop_front(),
        };
        while let Some(position) = take() {
            self.resume(position)?;
        }
        Ok(())
    }
}

/// A shuffled run checks after every step, to give another stream its turn.
fn allowance(order: Option<&Order>) -> i64 {
    if order.is_some() { 0 } else { WEIGHT_PER_CHECK }
}
