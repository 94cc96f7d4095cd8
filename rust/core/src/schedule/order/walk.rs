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

#[derive(Clone)]
pub struct Walk<'a> {
    pub problem: &'a Problem<'a>,
    pub ahead: &'a Dag,
    states: Vec<State>,
    users_left: Vec<u32>,
    pub live: i64,
    pub peak: i64,
    pub order: Vec<u32>,
    /// Tasks that have become ready, or are ready and have become cheaper. The caller drains it.
    pub woken: Vec<u32>,
}

impl<'a> Walk<'a> {
    pub fn new(problem: &'a Problem, ahead: &'a Dag, behind: &Dag) -> Self {
        let tasks = 0..problem.tasks() as u32;
        let state = |task| {
            let mut state =
                State { waiting: behind.successors(task).len() as u32, growth: 0, change: 0 };
            for &block in &problem.touched[task] {
                let bytes = problem.bytes[block as usize];
                state.growth += bytes;
                state.change += if problem.users[block].len() > 1 { bytes } else { 0 };
            }
            state
        };
        let blocks = 0..problem.bytes.len() as u32;
        Self {
            problem,
            ahead,
            states: tasks.clone().map(state).collect(),
            users_left: blocks.map(|block| problem.users[block].len() as u32).collect(),
            live: 0,
            peak: 0,
            order: Vec::new(),
            woken: tasks.filter(|&task| behind.successors(task).is_empty()).collect(),
        }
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
            let users = &self.problem.users[block];
            let left = &mut self.users_left[block as usize];
            let born = *left as usize == users.len();
            *left -= 1;
            if !born && *left != 1 {
                continue;
            }
            let bytes = self.problem.bytes[block as usize];
            let (paid, freed) = (if born { bytes } else { 0 }, if *left == 1 { bytes } else { 0 });
            for &user in users {
                let state = &mut self.states[user as usize];
                if state.waiting != DONE {
                    state.growth -= paid;
                    state.change = state.change - paid - freed;
                    if state.waiting == 0 {
                        self.woken.push(user);
                    }
                }
            }
        }
        for &successor in self.ahead.successors(task) {
            let state = &mut self.states[successor as usize];
            state.waiting -= 1;
            if state.waiting == 0 {
                self.woken.push(successor);
            }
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
