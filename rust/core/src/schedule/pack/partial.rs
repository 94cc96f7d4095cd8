//! A layout under construction, from the bottom up, with what follows from it and a way back.
//!
//! If any layout fits, then so does one whose sum of `size * offset` is least. In that one each
//! block rests on another or on the ground, and none would fit in a gap further down. Blocks of
//! one lifetime that rest on each other can swap places, so they are taken largest first.
//! Only such layouts are built.

use super::{Block, Problem};

/// The sections `start..end`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn of(block: &Block) -> Self {
        Self { start: block.start as usize, end: block.end as usize }
    }

    pub fn meets(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn with(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.start..self.end
    }
}

/// The state of the sections in `reason`, and of the blocks live there, leaves no way to go on.
pub(super) struct DeadEnd {
    /// Where it showed.
    pub section: usize,
    pub reason: Span,
}

impl From<Span> for DeadEnd {
    fn from(reason: Span) -> Self {
        Self { section: reason.start.midpoint(reason.end), reason }
    }
}

/// A level stretch of the floor, and the lowest that a block which sticks out of it can go.
#[derive(Clone, Copy)]
pub(super) struct Valley {
    pub span: Span,
    pub height: i64,
    pub rim: i64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Section {
    /// No block still to be placed goes below this.
    pub floor: i64,
    /// The sum of the sizes of those blocks.
    pub load: i64,
    /// How many of them are also live in the section before.
    pub links: u32,
    /// The uppermost placed block.
    last: Option<u32>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Prospect {
    /// The lowest offset still open to the block, or its offset once it is placed.
    pub low: i64,
    /// The top of the highest placed block that is live with it.
    support: i64,
    pub placed: bool,
}

enum Undo {
    Section(u32, Section),
    Prospect(u32, Prospect),
}

pub(super) struct Partial {
    pub blocks: Vec<Block>,
    pub sections: Vec<Section>,
    pub prospects: Vec<Prospect>,
    pub capacity: i64,
    /// Counts the blocks and sections looked at.
    pub work: usize,
    /// The blocks that are live in each section, and those that start there.
    live: Vec<Vec<u32>>,
    born: Vec<Vec<u32>>,
    /// An equal block, which has to be placed first.
    twins: Vec<Option<u32>>,
    trail: Vec<Undo>,
    scratch: Vec<(i64, i64)>,
}

impl Partial {
    pub fn new(problem: &Problem) -> Self {
        let blocks = problem.blocks.clone();
        let mut sections: Vec<Section> =
            problem.loads.iter().map(|&load| Section { load, ..Section::default() }).collect();
        let (mut live, mut born) =
            (vec![Vec::new(); sections.len()], vec![Vec::new(); sections.len()]);
        for (number, block) in (0..).zip(&blocks) {
            born[block.start as usize].push(number);
            block.span().for_each(|section| live[section].push(number));
            sections[block.span()][1..].iter_mut().for_each(|section| section.links += 1);
        }
        let shape = |block: &Block| (block.start, block.end, block.size);
        let mut twins = vec![None; blocks.len()];
        for pair in problem.ordered_by(shape).windows(2) {
            twins[pair[1]] =
                (shape(&blocks[pair[0]]) == shape(&blocks[pair[1]])).then_some(pair[0] as u32);
        }
        let prospects = vec![Prospect::default(); blocks.len()];
        let (trail, scratch) = (Vec::new(), Vec::new());
        Self {
            blocks,
            sections,
            prospects,
            capacity: 0,
            work: 0,
            live,
            born,
            twins,
            trail,
            scratch,
        }
    }

    pub fn mark(&self) -> usize {
        self.trail.len()
    }

    pub fn undo(&mut self, mark: usize) {
        for undo in self.trail.drain(mark..).rev() {
            match undo {
                Undo::Section(at, old) => self.sections[at as usize] = old,
                Undo::Prospect(at, old) => self.prospects[at as usize] = old,
            }
        }
    }

    /// The first valley from section `from` on, which must be where a level stretch starts.
    pub fn next_valley(&self, mut from: usize) -> Option<Valley> {
        let side = |link: usize, at: usize| match self.sections.get(link) {
            Some(section) if section.links > 0 => self.sections[at].floor,
            _ => i64::MAX,
        };
        loop {
            let start = from + self.sections[from..].iter().position(|it| it.load > 0)?;
            let height = self.sections[start].floor;
            from = start + 1;
            while side(from, from) == height {
                from += 1;
            }
            let rim = side(start, start.wrapping_sub(1)).min(side(from, from));
            if rim > height {
                return Some(Valley { span: Span { start, end: from }, height, rim });
            }
        }
    }

    /// The unplaced blocks that lie wholly within `span`.
    fn within(&self, span: Span) -> impl Iterator<Item = usize> {
        let born = self.born[span.range()].iter().flatten().map(|&it| it as usize);
        born.filter(move |&it| {
            !self.prospects[it].placed && self.blocks[it].end as usize <= span.end
        })
    }

    /// The blocks that may go on the floor of the valley.
    pub fn candidates(&self, valley: Valley) -> impl Iterator<Item = usize> {
        self.within(valley.span).filter(move |&number| {
            let (block, prospect) = (self.blocks[number], self.prospects[number]);
            let is_out_of_order = |under: u32| {
                let other = self.blocks[under as usize];
                other.span() == block.span()
                    && other.size < block.size
                    && self.prospects[under as usize].low + other.size == valley.height
            };
            prospect.low == valley.height
                && prospect.support == valley.height
                && self.twins[number].is_none_or(|twin| self.prospects[twin as usize].placed)
                && !self.sections[block.start as usize].last.is_some_and(is_out_of_order)
        })
    }

    /// Puts a candidate on the floor.
    pub fn place(&mut self, number: usize) -> Result<(), DeadEnd> {
        let block = self.blocks[number];
        let top = self.prospects[number].low + block.size;
        self.prospect(number).placed = true;
        for at in block.span() {
            let section = self.section(at);
            section.load -= block.size;
            section.links -= u32::from(at > block.start as usize);
            (section.floor, section.last) = (top, Some(number as u32));
        }
        self.lift(Span::of(&block), top, true)
    }

    /// Rules out that a candidate goes on the floor, so it has to rest on a block still to come.
    pub fn defer(&mut self, number: usize) -> Result<(), DeadEnd> {
        let span = Span::of(&self.blocks[number]);
        let others = neighbours(&self.live, &self.born, span)
            .filter(|&it| it != number && !self.prospects[it].placed);
        let smallest = others.map(|it| self.blocks[it].size).min().ok_or(span)?;
        self.prospect(number).low += smallest;
        self.verify(span, self.prospects[number].low)
    }

    /// Gives up the room in a valley that has no candidates.
    pub fn flood(&mut self, valley: Valley) -> Result<(), DeadEnd> {
        let depth = valley.rim - valley.height;
        if self.within(valley.span).any(|it| self.blocks[it].size <= depth) {
            return Err(valley.span.into());
        }
        valley.span.range().for_each(|at| self.section(at).floor = valley.rim);
        self.lift(valley.span, valley.rim, false)
    }

    /// Moves the blocks that are live in `span` up to its new floor.
    fn lift(&mut self, span: Span, floor: i64, is_solid: bool) -> Result<(), DeadEnd> {
        let mut moved = span;
        for number in neighbours(&self.live, &self.born, span) {
            self.work += 2;
            let prospect = &mut self.prospects[number];
            if !prospect.placed && (prospect.low < floor || is_solid && prospect.support < floor) {
                self.trail.push(Undo::Prospect(number as u32, *prospect));
                if prospect.low < floor {
                    prospect.low = floor;
                    moved = moved.with(Span::of(&self.blocks[number]));
                }
                if is_solid {
                    prospect.support = prospect.support.max(floor);
                }
            }
        }
        self.verify(moved, floor)
    }

    /// Checks each section on its own, after blocks in `span` have been moved up to `low`: stacked
    /// lowest first, its blocks must stay under the capacity.
    fn verify(&mut self, span: Span, low: i64) -> Result<(), DeadEnd> {
        self.work += span.range().len();
        'sections: for at in span.range() {
            // Hang the stack from the capacity. A block can be next if it may go that low.
            let mut reach = self.capacity - self.sections[at].load;
            if reach >= low {
                continue;
            }
            self.scratch.clear();
            for &number in &self.live[at] {
                self.work += 1;
                let (prospect, size) =
                    (self.prospects[number as usize], self.blocks[number as usize].size);
                match (prospect.placed, prospect.low > reach) {
                    (true, _) => {}
                    (false, true) => self.scratch.push((prospect.low, size)),
                    (false, false) if reach + size >= low => continue 'sections,
                    (false, false) => reach += size,
                }
            }
            while reach < low {
                let before = reach;
                self.work += self.scratch.len();
                self.scratch.retain(|&(low, size)| {
                    let is_stuck = low > reach;
                    reach += if is_stuck { 0 } else { size };
                    is_stuck
                });
                if reach == before {
                    return Err(DeadEnd { section: at, reason: self.explain(at, reach) });
                }
            }
        }
        Ok(())
    }

    /// Section `at`, and the nearest floors that keep its blocks above `reach`.
    fn explain(&self, at: usize, reach: i64) -> Span {
        let mut reason = Span { start: at, end: at + 1 };
        let is_high = |&section: &usize| self.sections[section].floor > reach;
        let (left, right) = ((0..=at).rev().find(is_high), (at..self.sections.len()).find(is_high));
        for &number in &self.live[at] {
            let (prospect, span) =
                (self.prospects[number as usize], self.blocks[number as usize].span());
            if !prospect.placed && prospect.low > reach {
                let walls = left.into_iter().chain(right).filter(|wall| span.contains(wall));
                let widened = walls.map(|wall| reason.with(Span { start: wall, end: wall + 1 }));
                reason = widened.min_by_key(|it| it.range().len()).unwrap_or(reason);
            }
        }
        reason
    }

    fn section(&mut self, at: usize) -> &mut Section {
        self.trail.push(Undo::Section(at as u32, self.sections[at]));
        &mut self.sections[at]
    }

    fn prospect(&mut self, number: usize) -> &mut Prospect {
        self.trail.push(Undo::Prospect(number as u32, self.prospects[number]));
        &mut self.prospects[number]
    }
}

/// The blocks that are live anywhere in `span`, each once.
fn neighbours<'a>(
    live: &'a [Vec<u32>],
    born: &'a [Vec<u32>],
    span: Span,
) -> impl Iterator<Item = usize> + 'a {
    live[span.start].iter().chain(born[span.range()][1..].iter().flatten()).map(|&it| it as usize)
}
