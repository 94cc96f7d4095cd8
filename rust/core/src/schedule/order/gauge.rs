//! Measures the peak of an order, but stops reading one that has already lost.

use crate::schedule::problem::Problem;

#[derive(Clone, Copy)]
struct Tally {
    bytes: i64,
    users: u32,
    passed: u32,
}

pub struct Gauge<'a> {
    problem: &'a Problem<'a>,
    blocks: Vec<Tally>,
}

impl<'a> Gauge<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let tally =
            |(block, &bytes)| Tally { bytes, users: problem.users[block].len() as u32, passed: 0 };
        Self { problem, blocks: (0..).zip(&problem.bytes).map(tally).collect() }
    }

    /// [`Problem::peak`], if it is less than `ceiling`.
    pub fn peak_below(&mut self, order: &[u32], ceiling: i64) -> Option<i64> {
        let may_overwrite = !self.problem.workload.overwrites.is_empty();
        self.blocks.iter_mut().for_each(|block| block.passed = 0);
        let (mut live, mut peak) = (0, 0);
        for &task in order {
            let mut during = live;
            for &block in &self.problem.touched[task] {
                let block = &mut self.blocks[block as usize];
                let born = block.bytes * i64::from(block.passed == 0);
                block.passed += 1;
                during += born;
                live += born - block.bytes * i64::from(block.passed == block.users);
            }
            // Work in place saves bytes only while a task runs.
            peak = peak.max(if may_overwrite { live } else { during });
            if peak >= ceiling {
                return None;
            }
        }
        Some(if may_overwrite { self.problem.peak(order) } else { peak }).filter(|&it| it < ceiling)
    }
}
