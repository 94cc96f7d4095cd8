//! Random workloads, checked by brute force.

use super::*;
use crate::testing::Random;

fn workload(random: &mut Random, count: usize) -> Workload {
    let (engines, labels) = (1 + random.below(3), random.below(3) * random.below(3));
    let (devices, reach) = (1 + random.below(2), 1 + random.below(count + 1));
    let mut workload = Workload::default();
    for task in 0..count as u32 {
        workload.tasks.push(Task {
            cost: random.below(5) as f64 * 100.0,
            width: random.below(3) as u32,
            engine: random.below(engines) as u32,
            label: (labels > 0 && random.below(3) == 0).then(|| random.below(labels) as u32),
        });
        let bytes = [0, 64, 64, 64, 200, 1000, 1050][random.below(7)];
        workload.blocks.push(Block { bytes, device: random.below(devices) as u32 });
        workload.uses.extend((random.below(20) > 0).then_some((task, task)));
        for _ in 0..random.below(4).min(task as usize) {
            let before = task - 1 - random.below(reach.min(task as usize)) as u32;
            workload.edges.extend((random.below(8) > 0).then_some((before, task)));
            workload.uses.extend((random.below(8) > 0).then_some((task, before)));
            let overwrite = Overwrite { task, input: before, output: task };
            workload.overwrites.extend((random.below(2) == 0).then_some(overwrite));
        }
    }
    workload
}

fn limits(random: &mut Random) -> Limits {
    Limits {
        streams: [0, 1, 2, 3, 8, usize::MAX][random.below(6)]
            .checked_sub(1)
            .map_or(Streams::Auto, |it| Streams::AtMost(it + 1)),
        threads: 1 + random.below(4),
        event_cost: [0.0, 10.0, 300.0][random.below(3)],
        memory: None,
        alignment: [1, 64][random.below(2)],
    }
}

/// Checks every promise that [`Schedule`] makes.
fn check(workload: &Workload, limits: &Limits, schedule: &Schedule) {
    let count = workload.tasks.len();
    let position = problem::positions(&schedule.order);
    for mut tasks in [schedule.order.clone(), schedule.streams.concat()] {
        tasks.sort_unstable();
        assert!(tasks.into_iter().eq(0..count as u32));
    }
    assert!(schedule.streams.iter().all(|stream| !stream.is_empty()));
    if let Streams::AtMost(most) = limits.streams {
        assert!(schedule.streams.len() <= most);
    }
    let steps = schedule.streams.iter().flat_map(|it| it.windows(2).map(|it| (it[0], it[1])));
    let mut links: Vec<_> = steps.chain(schedule.events.iter().copied()).collect();
    links.sort_by_key(|link| position[link.1 as usize]);
    let mut ancestors = vec![vec![false; count]; count];
    for &(first, second) in &links {
        assert!(position[first as usize] < position[second as usize]);
        let inherited = ancestors[first as usize].clone();
        ancestors[second as usize].iter_mut().zip(inherited).for_each(|(mine, it)| *mine |= it);
        ancestors[second as usize][first as usize] = true;
    }
    let before = |first: u32, second: u32| ancestors[second as usize][first as usize];
    assert!(workload.edges.iter().all(|&(first, second)| before(first, second)));
    for &(sender, receiver) in &schedule.events {
        let ways_in = links.iter().filter(|link| link.1 == receiver);
        assert_eq!(ways_in.filter(|it| it.0 == sender || before(sender, it.0)).count(), 1);
    }
    let mut labelled = std::collections::BTreeMap::new();
    for (number, stream) in schedule.streams.iter().enumerate() {
        for label in stream.iter().filter_map(|&task| workload.tasks[task as usize].label) {
            assert_eq!(*labelled.entry(label).or_insert(number), number);
        }
    }

    let users =
        lists::Lists::new(workload.blocks.len(), workload.uses.iter().map(|it| (it.1, it.0)));
    let dead_before = |old: u32, new: u32| {
        let in_place = |task| {
            schedule.offsets[old as usize] == schedule.offsets[new as usize]
                && workload
                    .overwrites
                    .iter()
                    .any(|it| (it.task, it.input, it.output) == (task, old, new))
        };
        users[old]
            .iter()
            .all(|&a| users[new].iter().all(|&b| before(a, b) || a == b && in_place(a)))
    };
    let placed: Vec<_> = ((0..).zip(&workload.blocks).zip(&schedule.offsets))
        .filter(|((number, block), _)| block.bytes > 0 && !users[*number].is_empty())
        .collect();
    for (index, &((a, block), &at)) in placed.iter().enumerate() {
        assert!(at >= 0 && at % limits.alignment == 0);
        assert!(at + block.bytes <= schedule.arenas[block.device as usize].bytes);
        for &((b, other), &other_at) in &placed[..index] {
            let apart = at + block.bytes <= other_at || other_at + other.bytes <= at;
            assert!(
                apart || block.device != other.device || dead_before(a, b) || dead_before(b, a)
            );
        }
    }
    for arena in &schedule.arenas {
        assert!(
            arena.lower_bound <= arena.bytes && limits.memory.is_none_or(|it| arena.bytes <= it)
        );
    }
}

fn planned(workload: &Workload, limits: &Limits) -> Result<Schedule, OverLimit> {
    schedule(workload, limits, &|| false).map_err(|failure| match failure {
        Failure::OverLimit(over) => over,
        other => panic!("{other:?}"),
    })
}

#[test]
fn schedules_are_safe_and_their_events_minimal() {
    let mut random = Random::new(1);
    for round in 0..800 {
        let (workload, limits) = (workload(&mut random, round % 50), limits(&mut random));
        check(&workload, &limits, &planned(&workload, &limits).unwrap());
    }
}

#[test]
fn every_limit_down_to_the_size_needed_is_met() {
    let mut random = Random::new(2);
    for round in 0..140 {
        let (workload, mut limits) = (workload(&mut random, 5 + round % 70), limits(&mut random));
        let free = planned(&workload, &limits).unwrap().largest_arena();
        limits.memory = Some(0);
        let OverLimit { needed, live } = planned(&workload, &limits).unwrap_err();
        assert!(!live.is_empty());
        assert!(live.is_sorted_by_key(|&block| -workload.blocks[block as usize].bytes));
        for limit in [needed, needed.max((needed + free) / 2), needed.max(free - 1)] {
            limits.memory = Some(limit);
            check(&workload, &limits, &planned(&workload, &limits).unwrap());
        }
    }
}

#[test]
fn planning_stops_wherever_it_is_told_to() {
    let mut random = Random::new(3);
    for round in 0..40 {
        let (workload, mut limits) = (workload(&mut random, 30), limits(&mut random));
        let free = planned(&workload, &limits).unwrap().largest_arena();
        limits.memory = (round % 2 == 0).then_some(free - 1);
        let asked = std::cell::Cell::new(0);
        let run = |patience: usize| {
            asked.set(0);
            schedule(&workload, &limits, &|| asked.replace(asked.get() + 1) >= patience)
        };
        assert_ne!(run(usize::MAX), Err(Failure::Stopped));
        for patience in 0..asked.get() {
            assert_eq!(run(patience), Err(Failure::Stopped));
        }
    }
}

#[test]
fn the_program_keeps_its_order_unless_another_is_better() {
    let mut random = Random::new(4);
    for round in 0..500 {
        let workload = workload(&mut random, round % 25);
        let score = |order: &[u32]| {
            let engine = |task: &u32| workload.tasks[*task as usize].engine;
            (
                order.chunk_by(|a, b| engine(a) == engine(b)).count(),
                Problem::new(&workload, 1, &|| false).unwrap().peak(order),
            )
        };
        let program: Vec<u32> = (0..workload.tasks.len() as u32).collect();
        let order = low_memory_order(&workload, &|| false).unwrap();
        assert!(order == program || score(&order) < score(&program));
    }
}

#[test]
fn auto_takes_a_second_stream_only_when_it_pays() {
    let streams = |cost, width, threads| {
        let tasks = (0..2).map(|engine| Task { cost, width, engine, label: None }).collect();
        let limits =
            Limits { streams: Streams::Auto, threads, event_cost: 1e3, memory: None, alignment: 1 };
        planned(&Workload { tasks, ..Workload::default() }, &limits).unwrap().streams.len()
    };
    assert_eq!(streams(1e6, 1, 2), 2);
    assert_eq!(streams(1e6, 2, 4), 2);
    assert_eq!(streams(1e3, 1, 2), 1, "too cheap");
    assert_eq!(streams(1e6, 2, 2), 1, "each fills the machine");
    assert_eq!(streams(1e6, 1, 1), 1, "one thread");
}
