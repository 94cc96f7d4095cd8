//! The life of each slot under happens-before, which is only a partial order.

use crate::schedule::lists::Lists;
use crate::schedule::problem::Problem;
use crate::schedule::slots::Slots;
use crate::schedule::streams::{Events, Timetable};

pub struct Spans<'a> {
    pub slots: &'a Slots,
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
        timetable: &Timetable,
        events: &'a Events,
    ) -> Self {
        let uses = timetable.order.iter().flat_map(|&task| {
            problem.touched[task].iter().map(move |&block| (slots.homes[block as usize], task))
        });
        let users = Lists::new(slots.slots.len(), uses);
        let empty = || Lists::with_capacity(users.keys(), users.keys());
        let (mut firsts, mut lasts) = (empty(), empty());
        let mut seen = vec![[None; 2]; timetable.streams];
        for slot in 0..users.keys() as u32 {
            let users = &users[slot];
            let mut is_new = |user: u32, side: usize| {
                seen[events.stamp(user).stream as usize][side].replace(slot) != Some(slot)
            };
            let (forwards, backwards) = (users.iter().copied(), users.iter().rev().copied());
            firsts.push(forwards.filter(|&it| is_new(it, 0) && !events.precedes(users[0], it)));
            lasts.push(
                backwards
                    .filter(|&it| is_new(it, 1) && !events.precedes(it, users[users.len() - 1])),
            );
        }
        Self { slots, events, firsts, lasts }
    }

    /// Whether every user of `old` surely ends before any user of `new` starts.
    pub fn precedes(&self, old: u32, new: u32) -> bool {
        let before_all =
            |&last: &u32| self.firsts[new].iter().all(|&it| self.events.precedes(last, it));
        self.slots.slots[old as usize].upper <= self.slots.slots[new as usize].lower
            && self.lasts[old].iter().all(before_all)
    }

    #[inline]
    pub fn bytes(&self, slot: u32) -> i64 {
        self.slots.slots[slot as usize].bytes
    }
}
