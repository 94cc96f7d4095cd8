//! List scheduling: whenever a stream is idle, it takes the most urgent task that is ready.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Planner, Timetable};
use crate::schedule::Stopped;

/// Which task goes next.
#[derive(Clone, Copy)]
pub struct Priority {
    /// The one with the longest way to go. Else, and on a tie, the first in the order for memory.
    pub critical: bool,
    /// No task starts this many places or more ahead of one in that order that has not ended.
    pub window: usize,
}

#[derive(Clone, Copy)]
struct Stream {
    pool: u32,
    last: Option<u32>,
    free_at: f64,
    idle: bool,
}

#[derive(Clone, Default)]
struct Pool {
    /// Times are not negative, so here and below their bits sort as they do.
    ready: BinaryHeap<(u64, Reverse<u32>)>,
    /// Holds every idle stream, and perhaps some that have been taken since.
    idle: Vec<u32>,
    idle_count: usize,
    alerted: bool,
}

struct Run<'a> {
    planner: &'a Planner<'a>,
    priority: Priority,
    spare: usize,
    now: f64,
    streams: Vec<Stream>,
    pools: Vec<Pool>,
    /// The pools that may have both a task and a stream for it.
    alerts: Vec<u32>,
    running: BinaryHeap<Reverse<(u64, u32)>>,
    finishes: Vec<f64>,
    /// Each task waits for its edges, and for the window to reach it.
    waiting: Vec<u32>,
    /// The window, which starts at the first place in the order whose task has not ended.
    oldest: usize,
    horizon: usize,
    timetable: Timetable,
}

/// Opens at most `spare` streams beyond each pool's own. Also returns the length of the run.
pub fn assign(
    planner: &Planner,
    priority: Priority,
    spare: usize,
) -> Result<(Timetable, f64), Stopped> {
    let (dag, count) = (&planner.problem.forward, planner.problem.tasks());
    let mut run = Run {
        planner,
        priority,
        spare,
        now: 0.0,
        streams: Vec::new(),
        pools: vec![Pool::default(); planner.pools.count],
        alerts: Vec::new(),
        running: BinaryHeap::new(),
        finishes: vec![0.0; count],
        waiting: dag.in_degrees().into_iter().map(|edges| edges + 1).collect(),
        oldest: 0,
        horizon: 0,
        timetable: Timetable {
            order: Vec::with_capacity(count),
            stream: vec![0; count],
            streams: 0,
            ends: vec![0; count],
        },
    };
    (0..planner.pools.count as u32).for_each(|pool| run.open(pool));
    run.admit();
    let (mut alerts, mut batch) = (Vec::new(), Vec::new());
    for step in 0.. {
        planner.problem.pulse(step)?;
        std::mem::swap(&mut alerts, &mut run.alerts);
        alerts.drain(..).for_each(|pool| run.dispatch(pool, &mut batch));
        let Some(&Reverse((time, _))) = run.running.peek() else { break };
        run.now = f64::from_bits(time);
        while let Some(&Reverse((_, task))) = run.running.peek().filter(|it| it.0.0 == time) {
            run.running.pop();
            run.end(task);
            dag.successors(task).iter().for_each(|&successor| run.release(successor));
        }
        run.admit();
    }
    run.timetable.streams = run.streams.len();
    Ok((run.timetable, run.now))
}

impl Run<'_> {
    fn open(&mut self, pool: u32) {
        self.streams.push(Stream { pool, last: None, free_at: 0.0, idle: false });
        self.rest(self.streams.len() as u32 - 1);
    }

    #[inline]
    fn rest(&mut self, number: u32) {
        let stream = &mut self.streams[number as usize];
        stream.idle = true;
        let pool = &mut self.pools[stream.pool as usize];
        pool.idle.push(number);
        pool.idle_count += 1;
    }

    #[inline]
    fn alert(&mut self, pool: u32) {
        if !std::mem::replace(&mut self.pools[pool as usize].alerted, true) {
            self.alerts.push(pool);
        }
    }

    /// Moves the window along.
    fn admit(&mut self) {
        let order = self.planner.order;
        while order.get(self.oldest).is_some_and(|&task| self.timetable.ends[task as usize] > 0) {
            self.oldest += 1;
        }
        let horizon = self.oldest.saturating_add(self.priority.window).min(order.len());
        let admitted = std::mem::replace(&mut self.horizon, horizon);
        order[admitted..horizon].iter().for_each(|&task| self.release(task));
    }

    /// Ends one of the waits of `task`.
    #[inline]
    fn release(&mut self, task: u32) {
        self.waiting[task as usize] -= 1;
        if self.waiting[task as usize] > 0 {
            return;
        }
        let path = self.planner.paths[task as usize];
        let urgency = if self.priority.critical { path.to_bits() } else { 0 };
        let pool = self.planner.pools.numbers[task as usize];
        let place = self.planner.position[task as usize];
        self.pools[pool as usize].ready.push((urgency, Reverse(place)));
        self.alert(pool);
    }

    #[inline]
    fn end(&mut self, task: u32) {
        self.timetable.ends[task as usize] = self.timetable.order.len() as u32;
        let number = self.timetable.stream[task as usize];
        let stream = self.streams[number as usize];
        if stream.last == Some(task) {
            self.rest(number);
            self.alert(stream.pool);
        }
    }

    /// Tasks that can follow a predecessor choose first, so that no other takes their stream.
    fn dispatch(&mut self, number: u32, batch: &mut Vec<u32>) {
        let pool = number as usize;
        self.pools[pool].alerted = false;
        let spare = if pool < self.planner.pools.unlabelled { self.spare } else { 0 };
        while self.pools[pool].idle_count + spare > batch.len() {
            let Some((_, Reverse(place))) = self.pools[pool].ready.pop() else { break };
            let task = self.planner.order[place as usize];
            match self.home(task, number) {
                Some(stream) => self.start(task, stream),
                None => batch.push(task),
            }
        }
        for task in batch.drain(..) {
            if self.pools[pool].idle_count == 0 {
                self.spare -= 1;
                self.open(number);
            }
            let mut idle = std::iter::from_fn(|| self.pools[pool].idle.pop());
            let stream = idle.find(|&stream| self.streams[stream as usize].idle);
            self.start(task, stream.expect("the count says that a stream is idle"));
        }
    }

    /// A predecessor's stream, if waiting for it is quicker than an event away and another back.
    #[inline]
    fn home(&self, task: u32, pool: u32) -> Option<u32> {
        let patience = self.now + 2.0 * self.planner.limits.event_cost;
        let offers = self.planner.problem.backward.successors(task).iter().filter_map(|&before| {
            let number = self.timetable.stream[before as usize];
            let stream = self.streams[number as usize];
            let merit = (stream.idle, stream.last == Some(before));
            (stream.pool == pool && (stream.idle || stream.free_at < patience))
                .then(|| (merit, self.finishes[before as usize].to_bits(), Reverse(number)))
        });
        offers.max().map(|(_, _, Reverse(number))| number)
    }

    #[inline]
    fn start(&mut self, task: u32, number: u32) {
        let stream = &mut self.streams[number as usize];
        let mut start = stream.free_at.max(self.now);
        for &before in self.planner.problem.backward.successors(task) {
            if self.timetable.stream[before as usize] != number {
                start = start.max(self.finishes[before as usize] + self.planner.limits.event_cost);
            }
        }
        self.pools[stream.pool as usize].idle_count -= usize::from(stream.idle);
        let finish = start + self.planner.duration(task);
        *stream = Stream { pool: stream.pool, last: Some(task), free_at: finish, idle: false };
        self.finishes[task as usize] = finish;
        self.running.push(Reverse((finish.to_bits(), task)));
        self.timetable.order.push(task);
        self.timetable.stream[task as usize] = number;
    }
}
