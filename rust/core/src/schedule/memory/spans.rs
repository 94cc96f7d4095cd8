//! The life of each slot under happens-before, which is only a partial order.

use crate::schedule::lists::Lists;
use crate::schedule::problem::Problem;
use crate::schedule::slots::Slots;
use crate::schedule::streams::{Events, Timetable};

pub struct Spans<'a> {
    pub slots: &'a Slots,
    pub timetable: &'a Timetable,
    pub events: &'a Events,
    /// Every user of a slot is one of its `firsts` or comes after one. The earliest is listed first.
    pub firsts: Lists,
    /// Every user is one of its `lasts` or comes before one. The latest is listed first.
    pub lasts: Lists,
}

impl<'a> Spans<'a> {
    pub fn new(
        problem: &Problem,
        slots: &'a Slots,
        timetable: &'a Timetable,
        events: &'a Events,
    ) -> Self {
        let uses = timetable.order.iter().flat_map(|&task| {
            problem.touched[task].iter().map(move |&block| (slots.homes[block as usize], task))
        });
        let users = Lists::new(slots.slots.len(), uses);
        let frontier = |from_end: bool| {
            let mut seen = vec![None; timetable.streams];
            let mut kept = Vec::new();
            for slot in 0..users.keys() as u32 {
                let users = &users[slot];
                let nth = |at: usize| users[if from_end { users.len() - 1 - at } else { at }];
                for user in (0..users.len()).map(nth) {
                    let stream = timetable.stream[user as usize];
                    let (early, late) = if from_end { (user, nth(0)) } else { (nth(0), user) };
                    if seen[stream as usize].replace(slot) != Some(slot)
                        && !events.precedes(early, late)
                    {
                        kept.push((slot, user));
                    }
                }
            }
            Lists::new(users.keys(), kept.iter().copied())
        };
        Self { slots, timetable, events, firsts: frontier(false), lasts: frontier(true) }
    }

    /// Whether every user of `old` surely ends before any user of `new` starts.
    pub fn precedes(&self, old: u32, new: u32) -> bool {
        let before_all =
            |&last: &u32| self.firsts[new].iter().all(|&it| self.events.precedes(last, it));
        self.slots.slots[old as usize].upper <= self.slots.slots[new as usize].lower
            && self.lasts[old].iter().all(before_all)
    }

    pub fn bytes(&self, slot: u32) -> i64 {
        self.slots.slots[slot as usize].bytes
    }
}
