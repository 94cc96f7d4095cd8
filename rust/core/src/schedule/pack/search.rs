//! A complete depth-first search for a layout under a given capacity.
//!
//! Each choice puts a block on the floor of a valley, or else defers it. After a dead end the
//! search jumps back over the choices that lie elsewhere in time, so parts of the problem that
//! have come apart do not multiply each other's work.

use super::partial::{DeadEnd, Partial, Span, Valley};
use super::{Problem, Watch};

pub(super) enum Outcome {
    Found(Vec<i64>),
    Impossible,
    Unfinished,
}

/// What a block gains in urgency for each end that meets a side of the valley, and again if its
/// top is level with that side. Urgencies are logarithms, so this usually decides. A level floor
/// leaves the most blocks able to follow.
const FLUSH_BONUS: f64 = 4.0;

enum Move {
    Place(usize),
    Flood(Valley),
}

/// A change to the sections in `span`, made when the trail was `mark` long.
struct Choice {
    mark: usize,
    span: Span,
    why: Why,
}

enum Why {
    /// This block was placed, and deferring it is still to be tried.
    Guessed(usize),
    /// The state of these sections left no alternative.
    Forced(Span),
}

pub(super) struct Search {
    partial: Partial,
    /// One more than the dead ends that this run has met in each section.
    blame: Vec<f64>,
    /// By how much the number of candidates changes at each section.
    steps: Vec<i32>,
}

impl Search {
    pub fn new(problem: &Problem) -> Self {
        let sections = problem.loads.len();
        Self {
            partial: Partial::new(problem),
            blame: vec![1.0; sections],
            steps: vec![0; sections + 1],
        }
    }

    /// Gives up after `patience` dead ends. The capacity must be at least the lower bound.
    pub fn run(
        &mut self,
        capacity: i64,
        urgency: &[f64],
        mut patience: u64,
        watch: &Watch,
    ) -> Outcome {
        self.partial.undo(0);
        self.partial.capacity = capacity;
        self.blame.fill(1.0);
        let mut path = Vec::new();
        loop {
            let mark = self.partial.mark();
            let mut result = match self.choose(urgency) {
                None => {
                    return Outcome::Found(
                        self.partial.prospects.iter().map(|it| it.low).collect(),
                    );
                }
                Some(Move::Place(block)) => {
                    let span = Span::of(&self.partial.blocks[block]);
                    path.push(Choice { mark, span, why: Why::Guessed(block) });
                    self.partial.place(block)
                }
                Some(Move::Flood(valley)) => {
                    let span = valley.span;
                    let with_sides =
                        Span { start: span.start.saturating_sub(1), end: span.end + 1 };
                    path.push(Choice { mark, span, why: Why::Forced(with_sides) });
                    self.partial.flood(valley)
                }
            };
            loop {
                let work = std::mem::take(&mut self.partial.work) + 4 * self.blame.len();
                if watch.spend(work).is_none() || patience == 0 {
                    return Outcome::Unfinished;
                }
                let Err(DeadEnd { section, reason }) = result else { break };
                self.blame[section] += 1.0;
                patience -= 1;
                let Some(block) = self.retreat(&mut path, reason) else {
                    return Outcome::Impossible;
                };
                result = self.partial.defer(block);
            }
        }
    }

    /// Takes back the latest guess that bears on `reason`, and returns its block.
    fn retreat(&mut self, path: &mut Vec<Choice>, mut reason: Span) -> Option<usize> {
        loop {
            let choice = path.pop()?;
            match choice.why {
                _ if !choice.span.meets(reason) => {}
                Why::Forced(cause) => reason = reason.with(cause),
                Why::Guessed(block) => {
                    self.partial.undo(choice.mark);
                    path.push(Choice { why: Why::Forced(reason.with(choice.span)), ..choice });
                    return Some(block);
                }
            }
        }
    }

    /// Works on the section that is likeliest to fail, so that it fails early. `None` when all
    /// blocks are placed.
    fn choose(&mut self, urgency: &[f64]) -> Option<Move> {
        let mut best: Option<(f64, usize, Valley)> = None;
        let mut from = 0;
        while let Some(valley) = self.partial.next_valley(from) {
            from = valley.span.end;
            let Some((ease, section)) = self.hardest_section(valley) else {
                return Some(Move::Flood(valley));
            };
            if best.is_none_or(|(least, ..)| ease < least) {
                best = Some((ease, section, valley));
            }
        }
        let (_, section, valley) = best?;
        let Partial { blocks, sections, .. } = &self.partial;
        let merit = |number: usize| {
            let (span, top) = (Span::of(&blocks[number]), valley.height + blocks[number].size);
            let sides = [
                (span.start == valley.span.start, span.start.wrapping_sub(1)),
                (span.end == valley.span.end, span.end),
            ];
            let is_level = |side: usize| sections.get(side).is_some_and(|it| it.floor == top);
            let flush: u8 =
                sides.iter().filter(|it| it.0).map(|it| 1 + u8::from(is_level(it.1))).sum();
            urgency[number] + FLUSH_BONUS * f64::from(flush)
        };
        let covering =
            self.partial.candidates(valley).filter(|&it| blocks[it].span().contains(&section));
        let (_, block) = covering.map(|it| (merit(it), it)).max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Move::Place(block))
    }

    /// Of the sections that some candidate covers, the one with the fewest options for its blame.
    fn hardest_section(&mut self, valley: Valley) -> Option<(f64, usize)> {
        let Partial { blocks, sections, capacity, .. } = &self.partial;
        self.steps[valley.span.start..=valley.span.end].fill(0);
        for block in self.partial.candidates(valley).map(|it| blocks[it]) {
            self.steps[block.start as usize] += 1;
            self.steps[block.end as usize] -= 1;
        }
        let mut covering = 0;
        let eases = valley.span.range().filter_map(|at| {
            covering += self.steps[at];
            let may_stay_empty = valley.height + sections[at].load < *capacity;
            let alternatives = f64::from(covering - 1 + i32::from(may_stay_empty));
            (covering > 0).then(|| ((alternatives + 0.1) / self.blame[at], at))
        });
        eases.min_by(|a, b| a.0.total_cmp(&b.0))
    }
}
