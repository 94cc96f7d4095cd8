//! Trades concurrency for memory, step by step, until a schedule fits its limit.
//!
//! 1. Keep the streams, and add the events that let blocks share bytes as in the expected run.
//! 2. Let tasks run only so far ahead of the order for low memory, and narrow that window.
//! 3. Run one task at a time.
//! 4. Stop keeping each engine's tasks together.

use super::memory::Packed;
use super::order::{Engines, order};
use super::problem::Problem;
use super::streams::{Planner, Timetable};
use super::{Failure, OverLimit, Schedule, Stopped};

/// The search for the widest window ends when its bounds are within this fraction of each other.
const WINDOW_DIVISOR: usize = 8;

pub fn fit(
    problem: &Problem,
    planner: &Planner,
    grouped: &[u32],
    fastest: &Timetable,
    limit: i64,
) -> Result<Schedule, Failure> {
    let fitting = |timetable: &Timetable| {
        Packed::new(problem, timetable).map(|packed| (packed.needed().0 <= limit).then_some(packed))
    };
    let if_it_pays = |timetable: &Timetable, packed: Packed| -> Result<_, Stopped> {
        let events = packed.events(problem, timetable)?;
        Ok(planner.pays(timetable, &events)?.then(|| timetable.schedule(events, packed.arenas)))
    };
    let concurrent = fastest.streams > 1;
    if concurrent
        && let Some(packed) = fitting(fastest)?
        && let Some(schedule) = if_it_pays(fastest, packed)?
    {
        return Ok(schedule);
    }

    let serial = serial(problem, planner, grouped, limit)?;
    // Windows are searched on a logarithmic scale, since the best is mostly a narrow one.
    let (mut narrow, mut wide, mut widest) = (1, problem.tasks() + 1, None);
    while concurrent && wide - narrow > (narrow / WINDOW_DIVISOR).max(1) {
        let window = (narrow * wide).isqrt().max(narrow + 1);
        let timetable = planner.windowed(window)?;
        match fitting(&timetable)? {
            Some(packed) => (narrow, widest) = (window, Some((timetable, packed))),
            None => wide = window,
        }
    }
    let Some((timetable, packed)) = widest else { return Ok(serial) };
    Ok(if_it_pays(&timetable, packed)?.unwrap_or(serial))
}

fn serial(
    problem: &Problem,
    planner: &Planner,
    grouped: &[u32],
    limit: i64,
) -> Result<Schedule, Failure> {
    let mixed = grouped.iter().any(|&task| problem.engine(task) != problem.engine(grouped[0]));
    let ungrouped = std::iter::once_with(|| mixed.then(|| order(problem, Engines::Ignored)));
    // A higher peak can pack into fewer bytes, so the program's own order gets a turn too.
    let program = (problem.program != grouped).then(|| Ok(problem.program.clone()));
    let mut least = OverLimit { needed: i64::MAX, live: Vec::new() };
    let orders = [Some(Ok(grouped.to_vec()))].into_iter().chain(ungrouped).chain([program]);
    for order in orders.flatten() {
        let order = order?;
        let timetable = planner.serial(&order);
        let packed = Packed::new(problem, &timetable)?;
        if packed.needed().0 <= limit {
            return Ok(timetable.schedule(packed.events(problem, &timetable)?, packed.arenas));
        } else if packed.needed().0 < least.needed {
            least = packed.over_limit(problem, &order);
        }
    }
    Err(Failure::OverLimit(least))
}
