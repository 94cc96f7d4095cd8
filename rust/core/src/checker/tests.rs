use super::Step::{Record, Wait};
use super::*;

fn view(offset: i64, axes: &[(i64, i64)]) -> Footprint {
    Footprint { offset, element: 8, axes: axes.to_vec(), ..Footprint::default() }
}

fn whole() -> Footprint {
    view(0, &[(8, 8)])
}

/// Buffers of 64 bytes at these offsets of one arena.
fn with_buffers(offsets: &[i64]) -> Schedule {
    let buffer = |&offset| Buffer { bytes: 64, place: Place::Arena { arena: 0, offset } };
    Schedule {
        buffers: offsets.iter().map(buffer).collect(),
        arenas: vec![256],
        ..Schedule::default()
    }
}

fn with_one_large_buffer() -> Schedule {
    Schedule {
        buffers: vec![Buffer { bytes: 1 << 50, place: Place::External }],
        ..Schedule::default()
    }
}

impl Schedule {
    fn add(
        &mut self,
        stream: usize,
        reads: &[(u32, Footprint)],
        writes: &[(u32, Footprint)],
    ) -> &mut Op {
        let position = self.ops.len() as u64;
        let accesses = [(false, reads), (true, writes)].into_iter().flat_map(|(write, list)| {
            list.iter().cloned().map(move |(buffer, footprint)| Access {
                buffer,
                write,
                position,
                footprint,
            })
        });
        self.then(stream, Step::Op(position as u32));
        self.ops.push(Op { accesses: accesses.collect(), ..Op::default() });
        self.ops.last_mut().unwrap()
    }

    fn then(&mut self, stream: usize, step: Step) {
        self.streams.resize(self.streams.len().max(stream + 1), vec![]);
        self.streams[stream].push(step);
    }
}

fn races(a: Footprint, b: Footprint) -> bool {
    let mut schedule = with_one_large_buffer();
    schedule.add(0, &[], &[(0, a)]);
    schedule.add(1, &[], &[(0, b)]);
    let verdict = check(&schedule);
    assert!(matches!(verdict, Ok(()) | Err(Failure::Race { .. })), "{verdict:?}");
    verdict.is_err()
}

#[test]
fn large_interleaved_views_are_told_apart() {
    let (n, row) = (1 << 20, 8 << 22);
    assert!(!races(view(0, &[(n, row)]), view(8, &[(n, row)])));
    assert!(!races(view(0, &[(n, 16)]), view(8 + 16 * n, &[(n, -16)])));
    assert!(!races(view(0, &[(n, 2 * row), (n, 16)]), view(8, &[(n, 3 * row), (n, 32)])));
    assert!(races(view(0, &[(n, 2 * row), (n, 16)]), view(8, &[(n, 3 * row), (n, 24)])));
    // The diagonal of a matrix, and the one above it.
    assert!(!races(view(0, &[(n, row + 8)]), view(8, &[(n, row + 8)])));
    assert!(races(view(0, &[(n, row + 8)]), view(8 * 777, &[(n, row)])));
}

#[test]
fn a_symbol_has_one_value() {
    let row = |symbol, offset| Footprint {
        terms: vec![Term { symbol, coefficient: 64, low: 0, high: i64::MAX }],
        ..view(offset, &[(8, 8)])
    };
    assert!(!races(row(0, 0), row(0, 64)));
    assert!(races(row(0, 0), row(1, 64)));
}

#[test]
fn an_extent_that_varies_ends_where_its_symbol_says() {
    let term = |symbol, coefficient| vec![Term { symbol, coefficient, low: 0, high: 8 }];
    let prefix = |constant| Footprint {
        varying: vec![Extent { axis: 0, constant, terms: term(0, 1) }],
        ..view(0, &[(9, 8)])
    };
    let element = |symbol| Footprint { terms: term(symbol, 8), ..view(0, &[]) };
    assert!(!races(prefix(0), element(0)) && !races(element(0), prefix(0)));
    assert!(races(prefix(1), element(0)));
    assert!(races(prefix(0), element(1)));
}

#[test]
fn work_in_place_needs_a_pointwise_op_and_coinciding_footprints() {
    let accepts = |offset, read: &[Footprint], write: Footprint, pointwise| {
        let mut schedule = with_buffers(&[0, offset]);
        schedule.add(0, &[], &[(0, whole())]);
        let reads: Vec<_> = read.iter().map(|it| (0, it.clone())).collect();
        schedule.add(0, &reads, &[(1, write)]).pointwise = pointwise;
        schedule.add(0, &[(1, whole())], &[]);
        check(&schedule).is_ok()
    };
    assert!(accepts(0, &[whole()], whole(), true));
    assert!(accepts(8, &[view(8, &[(7, 8)])], view(0, &[(7, 8), (1, 99)]), true));
    assert!(!accepts(0, &[whole()], whole(), false));
    assert!(!accepts(8, &[whole()], whole(), true));
    assert!(!accepts(0, &[view(56, &[(8, -8)])], whole(), true));
    assert!(!accepts(0, &[whole(), view(0, &[(8, 0)])], whole(), true));
    assert!(!accepts(0, &[view(0, &[(8, 0)])], view(0, &[(8, 0)]), true));
    assert!(!accepts(0, &[view(0, &[(2, 8), (2, 16)])], view(0, &[(2, 16), (2, 8)]), true));
}

#[test]
fn work_in_place_must_be_the_last_read() {
    let mut schedule = with_buffers(&[0, 0]);
    schedule.add(0, &[], &[(0, whole())]);
    schedule.then(0, Record(0));
    schedule.add(0, &[(0, whole())], &[(1, whole())]).pointwise = true;
    assert_eq!(check(&schedule), Ok(()));
    schedule.then(1, Wait(0));
    schedule.add(1, &[(0, whole())], &[]);
    assert!(matches!(check(&schedule), Err(Failure::Clash { ops: [2, 1], .. })));
}

#[test]
fn an_exclusive_branch_does_not_hide_an_older_tenant() {
    let mut schedule = with_buffers(&[0, 0, 0]);
    schedule.add(0, &[], &[(0, whole())]);
    schedule.then(0, Record(0));
    schedule.add(0, &[], &[(1, whole())]).guard = Some(Guard { switch: 0, side: true });
    schedule.add(1, &[], &[(2, whole())]).guard = Some(Guard { switch: 0, side: false });
    assert!(matches!(check(&schedule), Err(Failure::Clash { buffers: [0, 2], .. })));
    schedule.streams[1].insert(0, Wait(0));
    assert_eq!(check(&schedule), Ok(()));
    schedule.ops[2].guard = Some(Guard { switch: 1, side: false });
    assert!(matches!(check(&schedule), Err(Failure::Clash { buffers: [1, 2], .. })));
}

#[test]
fn effects_and_events_are_checked() {
    let mut schedule = Schedule { must_precede: vec![(0, 1)], ..Schedule::default() };
    schedule.add(0, &[], &[]);
    schedule.add(1, &[], &[]);
    assert_eq!(check(&schedule), Err(Failure::Unordered { ops: [0, 1] }));
    schedule.streams[1].insert(0, Wait(7));
    assert_eq!(check(&schedule), Err(Failure::NeverRecorded { event: 7 }));
    schedule.then(0, Record(7));
    assert_eq!(check(&schedule), Ok(()));
    schedule.streams[0].insert(0, Wait(8));
    schedule.then(1, Record(8));
    assert_eq!(check(&schedule), Err(Failure::Deadlock { events: vec![8, 7] }));
    schedule.then(1, Record(7));
    assert_eq!(check(&schedule), Err(Failure::RecordedTwice { event: 7 }));
}

#[test]
fn everything_lies_inside_its_holder() {
    let outside = Failure::OutsideArena { buffer: 0, arena: 0, bytes: 200..264 };
    assert_eq!(check(&with_buffers(&[200])), Err(outside));
    let mut schedule = with_buffers(&[0]);
    schedule.add(0, &[(0, view(48, &[(8, -8)]))], &[]);
    assert_eq!(check(&schedule), Err(Failure::OutsideBuffer { op: 0, buffer: 0, bytes: -8..56 }));
}

/// Shuffled columns are written on 64 streams, and after a join all of them are read many times.
#[test]
fn work_is_near_linear_in_the_accesses_to_one_buffer() {
    let (n, streams) = (1 << 14, 64);
    let mut schedule = with_one_large_buffer();
    for op in 0..n {
        schedule.add(
            (op % streams) as usize,
            &[],
            &[(0, view(op * 7919 % n * 8, &[(100, 8 * n)]))],
        );
    }
    for stream in 0..streams as usize {
        schedule.then(stream, Record(stream as u32));
        (0..streams).for_each(|event| schedule.then(stream, Wait(event as u32)));
    }
    for op in 0..n {
        schedule.add((op % streams) as usize, &[(0, view(0, &[(100 * n, 8)]))], &[]);
    }
    // One question stands for 65,536 units of work, and there are 400 million pairs.
    let questions = Cell::new(0);
    assert_eq!(check_until(&schedule, &|| questions.replace(questions.get() + 1) > 20), Ok(()));
    schedule.streams[5].retain(|&step| step != Wait(9));
    assert!(matches!(check(&schedule), Err(Failure::Race { writes: [true, false], .. })));
}
