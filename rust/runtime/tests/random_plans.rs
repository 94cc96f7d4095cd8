//! Random nests of streams, events, branches and loops compute what their program order does.
//!
//! Each stream keeps a hash of everything that happens before it, so a step that is early, late,
//! repeated or missing changes the result.

mod plans;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use anabranch_core::ir::SymbolId;
use anabranch_core::plan::{Body, Instruction};
use plans::*;

type Cell = &'static AtomicU64;
type Action = &'static (dyn Fn() + Sync);

fn mix(bits: u64) -> u64 {
    let bits = bits.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits ^ bits >> 29
}

fn absorb(target: Cell, source: Cell) -> Action {
    leak(move || target.store(mix(mix(target.load(Relaxed)) ^ source.load(Relaxed)), Relaxed))
}

#[derive(Default)]
struct Generator {
    random: u64,
    cells: Vec<Cell>,
    hosts: Vec<Action>,
    symbols: u32,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.random = mix(self.random);
        (self.random >> 20) as usize % limit
    }

    fn cell(&mut self) -> Cell {
        self.cells.push(leak(AtomicU64::new(0)));
        self.cells[self.cells.len() - 1]
    }

    /// A body whose streams all read `input`, the same work in program order, and the streams' hashes.
    fn body(&mut self, input: Cell, depth: usize) -> (Body, Action, Vec<Cell>) {
        let hashes: Vec<_> = (0..1 + self.below(4)).map(|_| self.cell()).collect();
        let mut serial: Vec<_> = hashes.iter().map(|hash| absorb(hash, input)).collect();
        let mut streams: Vec<_> = serial.iter().map(|&action| vec![kernel(action)]).collect();
        let mut events = Vec::new();
        for _ in 0..self.below(12) {
            let chosen = self.below(streams.len());
            let (hash, stream) = (hashes[chosen], &mut streams[chosen]);
            serial.push(match self.below(8) {
                0 | 1 => {
                    events.push(self.cell());
                    let action = absorb(events[events.len() - 1], hash);
                    stream.extend([kernel(action), record(events.len() as u32 - 1)]);
                    action
                }
                2..=4 if !events.is_empty() => {
                    let event = self.below(events.len());
                    let action = absorb(hash, events[event]);
                    stream.extend([wait(event as u32), kernel(action)]);
                    action
                }
                5 => {
                    stream.push(host(self.hosts.len()));
                    self.hosts.push(absorb(hash, input));
                    absorb(hash, input)
                }
                6 | 7 if depth > 0 => self.control(stream, hash, depth - 1),
                _ => {
                    let (sum, count) = (self.cell(), 2 + self.below(5));
                    let task = move |task: usize| {
                        sum.fetch_add(mix(hash.load(Relaxed) ^ task as u64), Relaxed);
                    };
                    let combine = absorb(hash, sum);
                    stream.extend([tasks(count, task), kernel(combine)]);
                    leak(move || {
                        (0..count).for_each(task);
                        combine();
                    })
                }
            });
        }
        (body(streams), leak(move || serial.iter().for_each(|action| action())), hashes)
    }

    fn control(&mut self, stream: &mut Vec<Instruction>, hash: Cell, depth: usize) -> Action {
        let (nested, serial, hashes) = self.body(hash, depth);
        let (number, flag) = (self.symbols, leak(AtomicBool::new(false)));
        self.symbols += 1;
        let control: Action = match self.below(3) {
            0 => {
                let times = self.below(4);
                stream.push(repeat(number, times as i64, nested));
                leak(move || (0..times).for_each(|_| serial()))
            }
            1 => {
                let tests = self.cell();
                let test = move || flag.store(tests.fetch_add(1, Relaxed) % 3 != 2, Relaxed);
                stream.push(while_set(flag, body([vec![kernel(test)]]), nested));
                leak(move || {
                    test();
                    while flag.load(Relaxed) {
                        serial();
                        test();
                    }
                })
            }
            _ => {
                let (switch, side) = (SymbolId(number), self.below(2) == 0);
                let holds = move || hash.load(Relaxed) & 1 == 1;
                stream.extend([
                    kernel(move || flag.store(holds(), Relaxed)),
                    Instruction::Switch { predicate: address_of(flag), switch },
                    Instruction::Activate { switch, side, body: nested.into() },
                    Instruction::Merge,
                ]);
                leak(move || {
                    if holds() == side {
                        serial();
                    }
                })
            }
        };
        let joins: Vec<_> = hashes.iter().map(|nested| absorb(hash, nested)).collect();
        stream.extend(joins.iter().map(|&join| kernel(join)));
        leak(move || {
            control();
            joins.iter().for_each(|join| join());
        })
    }
}

fn assert_agrees_with_program_order(seed: u64) {
    let mut generator = Generator { random: seed, ..Generator::default() };
    let (plan, serial, _) = generator.body(leak(seed.into()), 3);
    let take = || generator.cells.iter().map(|cell| cell.swap(0, Relaxed)).collect::<Vec<_>>();
    serial();
    let expected = take();
    let caller = thread::current().id();
    for mut bound in [Bound::new(plan.clone()), Bound::shuffled(plan, Some(seed))] {
        for threads in [1, 2, 3, 5] {
            let host = |number: usize| {
                assert_eq!(thread::current().id(), caller);
                generator.hosts[number]();
                Ok(())
            };
            bound.run_with(threads, host, || Ok(())).unwrap();
            assert!(take() == expected, "seed {seed} on {threads} threads");
        }
    }
}

#[test]
fn every_schedule_agrees_with_program_order() {
    (0..300).for_each(assert_agrees_with_program_order);
    thread::scope(|scope| {
        for first in [1000, 2000, 3000] {
            scope.spawn(move || (first..first + 100).for_each(assert_agrees_with_program_order));
        }
    });
}
