//! Runs tasks one by one on paper, knowing what each would add to the live bytes and take away.
//!
//! A block lives from its first user to its last, which reads the same backwards. So a walk over
//! the reversed graph, turned round, is an order with the same peak.

use crate::schedule::dag::Dag;
use crate::schedule::problem::Problem;

const DONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct State {
    /// Edges yet to be passed, or `DONE`.
    waiting: u32,
    /// The bytes that would come alive with the task.
    growth: i64,
    /// The growth, less the bytes that would die with it. Running other tasks only lowers it.
    change: i64,
}

#[derive(Clone, Copy)]
struct Holding {
    bytes: i64,
    /// Whether no user has run, although there are several.
    unborn: bool,
    users_left: u32,
    /// The exclusive or of those users, which is the last one when only one is left.
    last_user: u32,
}

#[derive(Clone)]
pub struct Walk<'a> {
    pub problem: &'a Problem<'a>,
    ahead: &'a Dag,
    states: Vec<State>,
    blocks: Vec<Holding>,
    pub live: i64,
    pub peak: i64,
    pub order: Vec<u32>,
    /// Tasks that have become ready, or are ready and have become cheaper. The caller drains it.
    pub woken: Vec<u32>,
}

impl<'a> Walk<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let (ahead, behind) = (&problem.forward, &problem.backward);
        let tasks = 0..problem.tasks() as u32;
        let state =
            |task| State { waiting: behind.successors(task).len() as u32, growth: 0, change: 0 };
        let mut states: Vec<State> = tasks.clone().map(state).collect();
        let holding = |(block, &bytes)| {
            let users = &problem.users[block];
            let (unborn, mut last_user) = (users.len() > 1, 0);
            for &user in users {
                states[user as usize].growth += bytes;
                states[user as usize].change += if unborn { bytes } else { 0 };
                last_user ^= user;
            }
            Holding { bytes, unborn, users_left: users.len() as u32, last_user }
        };
        Self {
            problem,
            ahead,
            blocks: (0..).zip(&problem.bytes).map(holding).collect(),
            states,
            live: 0,
            peak: 0,
            order: Vec::new(),
            woken: tasks.filter(|&task| behind.successors(task).is_empty()).collect(),
        }
    }

    /// The walk from the other end. This one must not have started.
    pub fn reversed(&self) -> Self {
        let mut walk = Self { ahead: &self.problem.backward, ..self.clone() };
        walk.woken.clear();
        for (task, state) in (0..).zip(&mut walk.states) {
            state.waiting = self.ahead.successors(task).len() as u32;
            wake_if(state.waiting == 0, task, &mut walk.woken);
        }
        walk
    }

    pub fn is_ready(&self, task: u32) -> bool {
        self.states[task as usize].waiting == 0
    }

    pub fn is_done(&self, task: u32) -> bool {
        self.states[task as usize].waiting == DONE
    }

    pub fn growth(&self, task: u32) -> i64 {
        self.states[task as usize].growth
    }

    pub fn change(&self, task: u32) -> i64 {
        self.states[task as usize].change
    }

    pub fn run(&mut self, task: u32) {
        let state = &mut self.states[task as usize];
        state.waiting = DONE;
        self.peak = self.peak.max(self.live + state.growth);
        self.live += state.change;
        self.order.push(task);
        for &block in &self.problem.touched[task] {
            let holding = &mut self.blocks[block as usize];
            holding.users_left -= 1;
            holding.last_user ^= task;
            if std::mem::take(&mut holding.unborn) {
                for &user in &self.problem.users[block] {
                    let state = &mut self.states[user as usize];
                    state.growth -= holding.bytes;
                    state.change -= holding.bytes;
                    wake_if(state.waiting == 0, user, &mut self.woken);
                }
            }
            if holding.users_left == 1 {
                let state = &mut self.states[holding.last_user as usize];
                state.change -= holding.bytes;
                wake_if(state.waiting == 0, holding.last_user, &mut self.woken);
            }
        }
        for &successor in self.ahead.successors(task) {
            let state = &mut self.states[successor as usize];
            state.waiting -= 1;
            wake_if(state.waiting == 0, successor, &mut self.woken);
        }
    }

    /// Runs the woken tasks of `engine` that leave no more bytes live and stay under `ceiling`.
    /// That raises the live bytes at no later step.
    pub fn run_free_tasks(&mut self, engine: Option<u32>, ceiling: i64) {
        while let Some(task) = self.woken.pop() {
            if self.is_ready(task)
                && self.change(task) <= 0
                && self.live + self.growth(task) <= ceiling
                && engine.is_none_or(|engine| self.problem.engine(task) == engine)
            {
                self.run(task);
            }
        }
    }
}

/// Without a branch, which could not be predicted and would keep misses of the cache from overlapping.
#[inline]
fn wake_if(is_ready: bool, task: u32, woken: &mut Vec<u32>) {
    woken.push(task);
    woken.truncate(woken.len() - usize::from(!is_ready));
}
