//! Proves that the tiles of one op may run in any order, or at once.
//!
//! Two tiles differ along some axis. If two accesses move alike along it, then positions `i` and
//! `i + d` meet exactly if positions 0 and `d` do. So it is enough to compare the first position
//! of each with all later ones of the other.

use super::{Access, Failure, Footprint};

/// The first `axes` axes of every footprint are those along which the op is cut.
pub fn check_tiles(op: u32, accesses: &[Access], axes: usize) -> Result<(), Failure> {
    let pairs = accesses.iter().flat_map(|a| accesses.iter().map(move |b| (a, b)));
    for (a, b) in pairs.filter(|(a, b)| a.buffer == b.buffer && (a.write || b.write)) {
        let (ops, buffer, writes) = ([op; 2], a.buffer, [a.write, b.write]);
        let shared = |first: &Footprint, second: &Footprint| {
            first.shared(second, 0).map_err(|_| Failure::Undecided { ops, buffer })
        };
        let Some(anywhere) = shared(&a.footprint, &b.footprint)? else { continue };
        for axis in 0..axes {
            let (mut first, mut later) = (a.footprint.clone(), b.footprint.clone());
            let bytes = if first.axes[axis] == later.axes[axis] {
                first.axes[axis].0 = 1;
                later.axes[axis].0 -= 1;
                later.offset += later.axes[axis].1;
                shared(&first, &later)?
            } else {
                Some(anywhere.clone())
            };
            if let Some(bytes) = bytes {
                return Err(Failure::Race { ops, writes, buffer, bytes, reversed: false });
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Part of an 8 by 8 matrix of bytes.
    fn access(write: bool, offset: i64, axes: [(i64, i64); 2]) -> Access {
        let footprint = Footprint { offset, element: 1, axes: axes.into(), ..Footprint::default() };
        Access { buffer: 0, write, position: 0, footprint }
    }

    #[test]
    fn a_shift_races_only_along_its_own_axis() {
        let shifted = [access(true, 0, [(8, 8), (7, 1)]), access(false, 1, [(8, 8), (7, 1)])];
        assert_eq!(check_tiles(0, &shifted, 1), Ok(()));
        assert!(matches!(check_tiles(0, &shifted, 2), Err(Failure::Race { .. })));
    }

    #[test]
    fn a_transposed_read_races_unless_nothing_is_written() {
        let read = access(false, 0, [(8, 1), (8, 8)]);
        let pair = |write| [access(write, 0, [(8, 8), (8, 1)]), read.clone()];
        assert_eq!(check_tiles(0, &pair(false), 1), Ok(()));
        assert!(matches!(check_tiles(0, &pair(true), 1), Err(Failure::Race { .. })));
    }

    #[test]
    fn tiles_may_not_all_write_one_place() {
        assert!(check_tiles(0, &[access(true, 0, [(8, 0), (8, 1)])], 1).is_err());
    }
}
