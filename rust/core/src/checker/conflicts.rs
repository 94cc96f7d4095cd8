//! Checks that accesses to one buffer which conflict are ordered as in the program.

use super::footprint::Undecided;
use super::history::{History, Region};
use super::{Failure, Precedence, Pulse, Schedule, Use, Uses};

/// Up to this many accesses, trying every pair is quicker than indexing them.
const FEW: usize = 12;

pub(super) fn check(
    schedule: &Schedule,
    uses: &Uses,
    order: &Precedence,
    pulse: &Pulse,
) -> Result<(), Failure> {
    let check_pair = |earlier: Use, later: Use| {
        pulse.beat()?;
        let (ops, buffer) = ([earlier.op, later.op], later.access.buffer);
        let writes = [earlier.access.write, later.access.write];
        if writes == [false; 2]
            || order.reaches(ops[0], ops[1])
            || schedule.exclusive(ops[0], ops[1])
        {
            return Ok(());
        }
        match earlier.access.footprint.shared(&later.access.footprint, 0) {
            Ok(None) => Ok(()),
            Ok(Some(bytes)) => {
                let reversed = order.reaches(ops[1], ops[0]);
                Err(Failure::Race { ops, writes, buffer, bytes, reversed })
            }
            Err(Undecided) => Err(Failure::Undecided { ops, buffer }),
        }
    };

    for buffer in 0..schedule.buffers.len() as u32 {
        let uses = uses.of_buffer(buffer);
        let in_a_chain = uses.windows(2).all(|pair| order.reaches(pair[0].op, pair[1].op));
        if in_a_chain || !uses.iter().any(|it| it.access.write) {
            continue;
        }
        if uses.len() <= FEW {
            for (index, &later) in uses.iter().enumerate() {
                uses[..index].iter().try_for_each(|&earlier| check_pair(earlier, later))?;
            }
            continue;
        }
        let regions = Region::of_each(uses);
        let [mut reads, mut writes] = [false, true].map(|write| {
            History::new(&regions, (0..uses.len()).filter(|&it| uses[it].access.write == write))
        });
        for (index, &later) in uses.iter().enumerate() {
            let seen = |stream| order.seen(later.op, stream);
            let mut visit = |earlier: usize| check_pair(uses[earlier], later);
            writes.suspects(index, &seen, pulse, &mut visit)?;
            if later.access.write {
                reads.suspects(index, &seen, pulse, &mut visit)?;
                writes.record(index, order.moment(later.op));
            } else {
                reads.record(index, order.moment(later.op));
            }
        }
    }
    Ok(())
}
