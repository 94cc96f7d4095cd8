use std::collections::BTreeSet;

use super::*;
use crate::checker::Failure;
use crate::schedule::Streams;
use crate::testing::Random;

fn array(start: i64, axes: &[(i64, i64)]) -> Region {
    let footprint = Footprint::strided(start, 8, axes.iter().copied()).unwrap();
    Region { owner: Owner::Caller { device: None }, footprint }
}

fn analysed(recording: &Recording) -> Analysis {
    analyse(recording, &|| false).unwrap()
}

/// An op with one access, and the bytes of that.
type Single = (bool, BTreeSet<i64>);

fn record_singles(
    count: usize,
    mut next: impl FnMut(i64) -> (bool, i64, Vec<(i64, i64)>),
) -> (Recording, Vec<Single>) {
    let (mut recording, mut ops) = (Recording::default(), Vec::new());
    for number in 0..count {
        let (writes, start, axes) = next(number as i64);
        let region = [array(start, &axes)];
        let (reads, written) = region.split_at(usize::from(!writes));
        recording.add(reads, written, Hints::default()).unwrap();
        let mut bytes: BTreeSet<i64> = (start..start + 8).collect();
        for (stride, extent) in axes {
            bytes = bytes.iter().flat_map(|at| (0..extent).map(move |i| at + i * stride)).collect();
        }
        ops.push((writes, bytes));
    }
    (recording, ops)
}

fn conflict(a: &Single, b: &Single) -> bool {
    (a.0 || b.0) && !a.1.is_disjoint(&b.1)
}

fn assert_conflicts_are_ordered(analysis: &Analysis, ops: &[Single]) {
    let mut ancestors = vec![vec![0u64; ops.len().div_ceil(64)]; ops.len()];
    for edge in &analysis.edges {
        let (source, target) = (edge.source as usize, edge.target as usize);
        let (earlier, later) = ancestors.split_at_mut(target);
        later[0].iter_mut().zip(&earlier[source]).for_each(|(own, more)| *own |= more);
        later[0][source / 64] |= 1 << (source % 64);
    }
    for (after, op) in ops.iter().enumerate() {
        for before in (0..after).filter(|it| ancestors[after][it / 64] >> (it % 64) & 1 == 0) {
            assert!(!conflict(&ops[before], op), "{before} and {after} are unordered");
        }
    }
}

#[test]
fn edges_are_exactly_what_the_bytes_ask_for() {
    let mut random = Random::new(1);
    for _ in 0..200 {
        let mut any = |limit: usize| random.below(limit) as i64;
        let views: Vec<(i64, Vec<_>)> = (0..1 + any(20))
            .map(|_| {
                let strides = [-64, -8, 0, 4, 8, 16, 24, 64, 128];
                (
                    1000 + 4 * any(60),
                    (0..any(3)).map(|_| (strides[any(9) as usize], any(5))).collect(),
                )
            })
            .collect();
        let (recording, ops) = record_singles(40, |_| {
            let (start, axes) = views[any(views.len()) as usize].clone();
            (any(2) == 0, start, axes)
        });
        let analysis = analysed(&recording);
        assert_conflicts_are_ordered(&analysis, &ops);
        let is_needed = |it: &Edge| conflict(&ops[it.source as usize], &ops[it.target as usize]);
        assert!(analysis.edges.iter().all(is_needed));
    }
}

#[test]
fn stand_ins_keep_every_conflict_ordered() {
    let mut random = Random::new(2);
    let (recording, ops) = record_singles(2400, |number| {
        let (phase, line) = (number / 300, random.below(150) as i64);
        let writes = phase % 3 != 1 && random.below(50) > 0;
        if phase % 2 == 0 {
            (writes, 8 * line, vec![(1200, 2)])
        } else {
            (writes, 1200 * (line % 2), vec![(8, 150 - line % 7)])
        }
    });
    let analysis = analysed(&recording);
    assert!(analysis.edges.iter().any(|edge| edge.hazard == Hazard::Barrier));
    assert_conflicts_are_ordered(&analysis, &ops);
}

#[test]
fn rows_columns_and_tiles_stay_independent() {
    let layouts: [fn(i64) -> Region; 4] = [
        |i| array(80 * i, &[(8, 10)]),
        |i| array(8 * i, &[(80_000, 10)]),
        |i| array(i / 100 * 6400 + i % 100 * 16, &[(1600, 4), (8, 2)]),
        |i| {
            array(
                i / 400 * 25_600 + i / 20 % 20 * 640 + i % 20 * 16,
                &[(12_800, 2), (320, 2), (8, 2)],
            )
        },
    ];
    for layout in layouts {
        let mut recording = Recording::default();
        for i in 0..10_000 {
            recording.add(&[], &[layout(i * 7919 % 10_000)], Hints::default()).unwrap();
        }
        recording.add(&[array(0, &[(8, 1 << 20)])], &[], Hints::default()).unwrap();
        let edges = analysed(&recording).edges;
        assert!(edges.len() == 10_000 && edges.iter().all(|edge| edge.target == 10_000));
    }
}

#[test]
fn the_checker_objects_to_a_damaged_plan() {
    let block = |id, kept| Region {
        owner: Owner::Block(Block { id, bytes: 64, device: None, kept }),
        footprint: Footprint::contiguous(0, 64),
    };
    let on = |label| Hints { label: Some(label), ..Hints::default() };
    let mut recording = Recording::default();
    recording.add(&[], &[block(0, true), Region::key(0)], on(0)).unwrap();
    recording.add(&[Region::key(0)], &[block(1, false)], on(1)).unwrap();
    recording.add(&[], &[], Hints::default()).unwrap();
    let options = Options {
        mode: Mode::Graph(Streams::AtMost(2)),
        threads: 2,
        memory: None,
        captured: false,
    };
    let sound = plan(&recording, &analysed(&recording), &options, &|| false).unwrap();
    let verdict = |plan: Plan| check(&recording, &plan, &|| false);
    assert_eq!(verdict(sound.clone()), Ok(()));
    assert_eq!(sound.streams, [vec![0, 2], vec![1]]);
    let only = |event| Plan { events: vec![event], ..sound.clone() };
    assert!(matches!(verdict(only((1, 2))), Err(Failure::Race { ops: [0, 1], .. })));
    assert_eq!(verdict(only((0, 1))), Err(Failure::Unordered { ops: [1, 2] }));
    assert!(matches!(verdict(Plan { offsets: vec![0, 0], ..sound }), Err(Failure::Clash { .. })));
}
