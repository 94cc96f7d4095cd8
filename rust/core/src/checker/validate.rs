//! Checks that ids are in range, and that everything lies inside what holds it.

use super::footprint::narrow;
use super::{Access, Failure, Place, Schedule, Step};

pub(super) fn validate(schedule: &Schedule) -> Result<(), Failure> {
    let mut placed = vec![false; schedule.ops.len()];
    for step in schedule.streams.iter().flatten() {
        if let Step::Op(op) = *step {
            in_range("op", op, placed.len())?;
            if std::mem::replace(&mut placed[op as usize], true) {
                return Err(Failure::Malformed(format!("op {op} is on the streams twice")));
            }
        }
    }
    if let Some(op) = placed.iter().position(|placed| !placed) {
        return Err(Failure::Malformed(format!("op {op} is on no stream")));
    }
    for &(before, after) in &schedule.must_precede {
        in_range("op", before.max(after), placed.len())?;
    }
    for (buffer, it) in (0..).zip(&schedule.buffers) {
        if it.bytes < 0 {
            return Err(Failure::Malformed(format!("buffer {buffer} has a negative size")));
        }
        if let Place::Arena { arena, offset } = it.place {
            in_range("arena", arena, schedule.arenas.len())?;
            let end = offset.checked_add(it.bytes);
            if offset < 0 || end.is_none_or(|end| end > schedule.arenas[arena as usize]) {
                let bytes = offset..end.unwrap_or(i64::MAX);
                return Err(Failure::OutsideArena { buffer, arena, bytes });
            }
        }
    }
    for (op, it) in (0..).zip(&schedule.ops) {
        it.accesses.iter().try_for_each(|access| validate_access(schedule, op, access))?;
    }
    Ok(())
}

fn validate_access(schedule: &Schedule, op: u32, access: &Access) -> Result<(), Failure> {
    let Access { buffer, ref footprint, .. } = *access;
    in_range("buffer", buffer, schedule.buffers.len())?;
    if !footprint.is_well_formed() {
        let cause = format!("op {op} has a negative or overflowing extent in buffer {buffer}");
        return Err(Failure::Malformed(cause));
    }
    if footprint.is_empty() || !footprint.terms.is_empty() || !footprint.varying.is_empty() {
        return Ok(());
    }
    let hull = footprint.hull();
    if hull.start < 0 || hull.end > schedule.buffers[buffer as usize].bytes.into() {
        return Err(Failure::OutsideBuffer { op, buffer, bytes: narrow(hull) });
    }
    Ok(())
}

fn in_range(kind: &str, id: u32, count: usize) -> Result<(), Failure> {
    if id as usize >= count {
        return Err(Failure::Malformed(format!("{kind} {id} is out of range: there are {count}")));
    }
    Ok(())
}
