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
use super::{OverLimit, Schedule};

/// The search for the widest window ends when its bounds are within this fraction of each other.
const WINDOW_DIVISOR: usize = 8;

pub fn fit(
    problem: &Problem,
    planner: &Planner,
    grouped: &[u32],
    fastest: &Timetable,
    limit: i64,
) -> Result<Schedule, OverLimit> {
    let fitting = |timetable: &Timetable| {
        Some(Packed::new(problem, timetable)).filter(|packed| packed.needed().0 <= limit)
    };
    let if_it_pays = |timetable: &Timetable, packed: Packed| {
        let events = packed.events(problem, timetable);
        planner.pays(timetable, &events).then(|| timetable.schedule(events, packed.arenas))
    };
    let concurrent = fastest.streams > 1;
    if concurrent && let Some(schedule) = fitting(fastest).and_then(|it| if_it_pays(fastest, it)) {
        return Ok(schedule);
    }

    let serial = serial(problem, planner, grouped, limit)?;
    // Windows are searched on a logarithmic scale, since the best is mostly a narrow one.
    let (mut narrow, mut wide, mut widest) = (1, problem.tasks() + 1, None);
    while concurrent && wide - narrow > (narrow / WINDOW_DIVISOR).max(1) && !(problem.stop)() {
        let window = (narrow * wide).isqrt().max(narrow + 1);
        let timetable = planner.windowed(window);
        match fitting(&timetable) {
            Some(packed) => (narrow, widest) = (window, Some((timetable, packed))),
            None => wide = window,
        }
    }
    Ok(widest.and_then(|(timetable, packed)| if_it_pays(&timetable, packed)).unwrap_or(serial))
}

fn serial(
    problem: &Problem,
    planner: &Planner,
    grouped: &[u32],
    limit: i64,
) -> Result<Schedule, OverLimit> {
    let mixed = grouped.iter().any(|&task| problem.engine(task) != problem.engine(grouped[0]));
    let ungrouped = std::iter::once_with(|| mixed.then(|| order(problem, Engines::Ignored)));
    // A higher peak can pack into fewer bytes, so the program's own order gets a turn too.
    let program = (problem.program != grouped).then(|| problem.program.clone());
    let mut least = OverLimit { needed: i64::MAX, live: Vec::new() };
    for order in [Some(grouped.to_vec())].into_iter().chain(ungrouped).chain([program]).flatten() {
        let timetable = planner.serial(&order);
        let packed = Packed::new(problem, &timetable);
        if packed.needed().0 <= limit {
            return Ok(timetable.schedule(packed.events(problem, &timetable), packed.arenas));
        } else if packed.needed().0 < least.needed {
            least = packed.over_limit(problem, &order);
        }
    }
    Err(least)
}
