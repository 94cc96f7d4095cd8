use super::search::{Outcome, Search};
use super::*;
use crate::testing::Random;

fn random_lifetimes(
    random: &mut Random,
    count: usize,
    times: usize,
    sizes: usize,
) -> Vec<Lifetime> {
    let lifetime = |_| {
        let lower = random.below(times) as i64;
        let upper = lower + random.below(1 + times / 2) as i64;
        Lifetime { lower, upper, bytes: random.below(sizes) as i64 }
    };
    (0..count).map(lifetime).collect()
}

fn meet(a: &Lifetime, b: &Lifetime) -> bool {
    a.lower.max(b.lower) < a.upper.min(b.upper) && a.bytes > 0 && b.bytes > 0
}

fn assert_valid(lifetimes: &[Lifetime], offsets: &[i64], bytes: i64) {
    for (index, (a, &at)) in lifetimes.iter().zip(offsets).enumerate() {
        assert!(at >= 0 && (at + a.bytes <= bytes || a.lower >= a.upper));
        for (b, &other) in lifetimes[..index].iter().zip(offsets) {
            assert!(!meet(a, b) || at + a.bytes <= other || other + b.bytes <= at);
        }
    }
}

#[test]
fn live_blocks_never_share_bytes() {
    let mut random = Random::new(3);
    for round in 0..300 {
        let lifetimes = random_lifetimes(&mut random, round % 100, 30, 900);
        let layout = pack(&lifetimes, 64);
        assert!(layout.lower_bound <= layout.bytes);
        assert!(layout.offsets.iter().all(|offset| offset % 64 == 0));
        assert_valid(&lifetimes, &layout.offsets, layout.bytes);
    }
}

#[test]
fn a_chain_needs_two_blocks() {
    let chain: Vec<Lifetime> =
        (0..100).map(|lower| Lifetime { lower, upper: lower + 2, bytes: 640 }).collect();
    assert_eq!(pack(&chain, 64).bytes, 1280);
}

#[test]
fn equal_sizes_meet_the_bound() {
    let mut random = Random::new(4);
    for _ in 0..100 {
        let layout = pack(&random_lifetimes(&mut random, 200, 100, 2), 1);
        assert_eq!(layout.bytes, layout.lower_bound);
    }
}

#[test]
fn greedy_by_size_agrees_with_its_definition() {
    let mut random = Random::new(5);
    for round in 0..100 {
        let mut lifetimes = random_lifetimes(&mut random, 120, 60, 40);
        lifetimes
            .iter_mut()
            .skip(9)
            .for_each(|it| it.upper = it.upper.min(it.lower + 1 + round % 9));
        let problem = Problem::new(&lifetimes, 1);
        let order = problem.ordered_by(|it| -it.size);
        let lifetime = |block: usize| lifetimes[problem.blocks[block].source as usize];
        for fit in [Fit::First, Fit::Best] {
            let offsets =
                by_size::place(&problem, &order, fit, i64::MAX, &Watch::new(&|| false)).unwrap();
            for (done, &block) in order.iter().enumerate() {
                let others =
                    order[..done].iter().filter(|&&it| meet(&lifetime(it), &lifetime(block)));
                let mut taken: Vec<_> =
                    others.map(|&it| (offsets[it], lifetime(it).bytes)).collect();
                taken.sort_unstable();
                let (mut top, mut gaps) = (0, Vec::new());
                for (offset, bytes) in taken {
                    if offset - top >= lifetime(block).bytes {
                        gaps.push((if fit == Fit::Best { offset - top } else { 0 }, top));
                    }
                    top = top.max(offset + bytes);
                }
                assert_eq!(offsets[block], gaps.iter().min().map_or(top, |gap| gap.1));
            }
        }
    }
}

/// Tries every offset for every block.
fn fits(lifetimes: &[Lifetime], offsets: &mut Vec<i64>, capacity: i64) -> bool {
    let Some(block) = lifetimes.get(offsets.len()) else { return true };
    (0..=capacity - block.bytes).any(|at| {
        let mut placed = lifetimes.iter().zip(offsets.iter());
        if placed.any(|(it, &other)| {
            meet(it, block) && at < other + it.bytes && other < at + block.bytes
        }) {
            return false;
        }
        offsets.push(at);
        let fits = fits(lifetimes, offsets, capacity);
        offsets.pop();
        fits
    })
}

/// Nearly `load` bytes are live at all times, which is what makes the bound hard to meet.
fn tight_lifetimes(random: &mut Random, load: i64, times: i64) -> Vec<Lifetime> {
    let mut lifetimes: Vec<Lifetime> = Vec::new();
    for lower in 0..times {
        let live: i64 = lifetimes.iter().filter(|it| it.upper > lower).map(|it| it.bytes).sum();
        let mut room = load - live - i64::from(random.below(8) == 0);
        while room > 0 {
            let bytes = room.min(2 + random.below(3) as i64);
            lifetimes.push(Lifetime { lower, upper: lower + 1 + random.below(4) as i64, bytes });
            room -= bytes;
        }
    }
    lifetimes
}

#[test]
fn the_search_finds_a_layout_exactly_when_there_is_one() {
    let mut random = Random::new(6);
    let mut impossible = 0;
    for round in 0..3000 {
        let lifetimes = tight_lifetimes(&mut random, 5 + round % 4, 12);
        let problem = Problem::new(&lifetimes, 1);
        let capacity = problem.lower_bound;
        let urgency: Vec<f64> = lifetimes.iter().map(|_| random.below(30) as f64).collect();
        match Search::new(&problem).run(capacity, &urgency, u64::MAX, &Watch::new(&|| false)) {
            Outcome::Found(offsets) => assert_valid(&lifetimes, &offsets, capacity),
            Outcome::Unfinished => panic!("it had no limit"),
            Outcome::Impossible => {
                assert!(!fits(&lifetimes, &mut Vec::new(), capacity), "{lifetimes:?}");
                let layout = pack_until(&lifetimes, 1, Some(Duration::MAX), &|| false).unwrap();
                assert_valid(&lifetimes, &layout.offsets, layout.bytes);
                assert!(!fits(&lifetimes, &mut Vec::new(), layout.bytes - 1));
                impossible += 1;
            }
        }
    }
    assert!(impossible >= 20, "{impossible}");
}

#[test]
fn independent_parts_are_solved_one_by_one() {
    let mut random = Random::new(7);
    let mut lifetimes = Vec::new();
    let mut tallest = 0;
    for shift in (0..40).map(|part| 100 * part) {
        let part = tight_lifetimes(&mut random, 12, 14);
        tallest = tallest.max(pack_until(&part, 1, Some(Duration::MAX), &|| false).unwrap().bytes);
        lifetimes.extend(part.iter().map(|&it| Lifetime {
            lower: it.lower + shift,
            upper: it.upper + shift,
            ..it
        }));
    }
    let layout = pack_until(&lifetimes, 1, Some(Duration::MAX), &|| false).unwrap();
    assert_valid(&lifetimes, &layout.offsets, layout.bytes);
    assert!(layout.bytes == tallest && tallest < pack(&lifetimes, 1).bytes);
}

#[test]
fn an_interruption_ends_any_stage() {
    let lifetimes = random_lifetimes(&mut Random::new(8), 1000, 1000, 1000);
    for patience in [0, 3, 60] {
        let asked = Cell::new(0);
        let interrupted = || asked.replace(asked.get() + 1) >= patience;
        assert_eq!(pack_until(&lifetimes, 1, Some(Duration::MAX), &interrupted), None);
        assert_eq!(asked.get(), patience + 1);
    }
}
