//! The packed copy of a constant `b`, which all products and convolutions that use it share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError, Weak};

use pulp::Arch;

use super::axes::Axes;
use super::blocked;
use super::operands::{Matrix, chunks};
use super::pack::{Packing, Side};
use super::scalar::Scalar;
use super::scratch::CacheLine;
use crate::forks::Unforked;
use crate::mapped;
use crate::pool::{Seat, Stopped};

/// About this much is packed by one task.
const PIECE_BYTES: usize = 2 << 20;

/// Matrices of reals, one for each group. Packed, each takes whole panels of the full depth.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layout {
    /// An extent and a stride in elements, as is `columns`.
    pub groups: (usize, isize),
    pub rows: Axes,
    pub columns: (usize, isize),
}

impl Layout {
    /// # Safety
    ///
    /// The matrix is readable from `origin`, and `panels` has room for these columns of it.
    pub unsafe fn pack<T: Scalar>(
        &self,
        arch: Arch,
        origin: *const T,
        columns: Range<usize>,
        panels: *mut T,
    ) {
        let [_, width] = blocked::tile_size::<T>(arch);
        let (depth, (run, step)) = (self.rows.count(), self.rows.innermost());
        let first = Matrix::new(origin.cast_mut(), [step, self.columns.1]);
        // A panel is as long as one run, so those of several runs are written one at a time.
        for lines in chunks(columns.len(), if run == depth { columns.len() } else { width }) {
            for (number, offset) in self.rows.runs().enumerate() {
                let source = first.shifted(offset).starting_at(0, columns.start + lines.start);
                let packing =
                    Packing { side: Side::B, source, depth: run, lines: lines.len(), width };
                // SAFETY: by the caller's promise.
                unsafe {
                    packing.write(arch, panels.add(lines.start * depth + number * run * width));
                }
            }
        }
    }
}

/// An address, a size of element and a layout name the contents, because whoever keeps an entry
/// alive keeps the memory alive and unchanged too.
type Key = (usize, usize, Layout);

static KNOWN: Mutex<BTreeMap<Key, Weak<Constant>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub struct Constant {
    key: Key,
    arch: Arch,
    /// Of a panel.
    width: usize,
    /// The columns in a piece.
    piece: usize,
    /// No thread waits for anything while it packs a piece, so waiting for one is safe.
    pieces: Vec<Once>,
    /// The memory and its address, or `None` if there was none to be had.
    storage: OnceLock<Option<(Vec<CacheLine>, usize)>>,
    is_packed: AtomicBool,
    pack_piece: unsafe fn(&Constant, usize, usize),
}

impl Constant {
    /// # Safety
    ///
    /// The matrices at `origin` stay valid and unchanged while the result lives.
    pub unsafe fn shared<T: Scalar>(arch: Arch, origin: *const T, layout: Layout) -> Arc<Self> {
        let [_, width] = blocked::tile_size::<T>(arch);
        let piece = PIECE_BYTES.div_ceil(layout.rows.count() * size_of::<T>());
        let piece = piece.next_multiple_of(width);
        let pieces = layout.groups.0 * layout.columns.0.div_ceil(piece);
        let key = (origin as usize, size_of::<T>(), layout);
        let _unforked = Unforked::new();
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let constant = Arc::new(Self {
                key: key.clone(),
                arch,
                width,
                piece,
                pieces: (0..pieces).map(|_| Once::new()).collect(),
                storage: OnceLock::new(),
                is_packed: AtomicBool::new(false),
                pack_piece: Self::pack_piece::<T>,
            });
            known.insert(key, Arc::downgrade(&constant));
            constant
        })
    }

    /// The elements from one group's panels to the next's.
    pub fn group_size(&self) -> usize {
        let layout = &self.key.2;
        layout.columns.0.next_multiple_of(self.width) * layout.rows.count()
    }

    /// The panels, which the first call packs. `None` if there is no memory for them.
    #[inline]
    pub fn pack(&self, seat: &Seat) -> Result<Option<*const u8>, Stopped> {
        self.packed().map_or_else(|| self.pack_first(seat), |panels| Ok(Some(panels)))
    }

    #[cold]
    fn pack_first(&self, seat: &Seat) -> Result<Option<*const u8>, Stopped> {
        let storage = {
            let _unforked = Unforked::new();
            self.storage.get_or_init(|| self.allocate())
        };
        let &Some((_, panels)) = storage else { return Ok(None) };
        seat.run(seat.threads(), self.pieces.len(), &|piece| {
            let _unforked = Unforked::new();
            // SAFETY: the source is still valid, and the storage has room for every piece.
            self.pieces[piece].call_once(|| unsafe { (self.pack_piece)(self, piece, panels) });
        })?;
        self.release_source(0..self.key.2.groups.0, 0..self.key.2.columns.0);
        self.is_packed.store(true, Release);
        Ok(Some(panels as *const u8))
    }

    /// The panels, if they have been packed.
    #[inline]
    pub fn packed(&self) -> Option<*const u8> {
        let &(_, panels) = self.storage.get()?.as_ref()?;
        self.is_packed.load(Acquire).then_some(panels as *const u8)
    }

    fn allocate(&self) -> Option<(Vec<CacheLine>, usize)> {
        let bytes = self.key.2.groups.0 * self.group_size() * self.key.1;
        let mut lines = Vec::<CacheLine>::new();
        lines.try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>())).ok()?;
        let address = lines.as_mut_ptr() as usize;
        Some((lines, address))
    }

    /// # Safety
    ///
    /// `T` is the element, `panels` is the storage, and no other thread touches this piece of it.
    unsafe fn pack_piece<T: Scalar>(&self, piece: usize, panels: usize) {
        let (address, _, layout) = &self.key;
        let in_group = self.pieces.len() / layout.groups.0;
        let (group, start) = (piece / in_group, piece % in_group * self.piece);
        let columns = start..layout.columns.0.min(start + self.piece);
        // SAFETY: the piece lies within the source and within the storage.
        unsafe {
            let origin = (*address as *const T).offset(group as isize * layout.groups.1);
            let target = group * self.group_size() + start * layout.rows.count();
            layout.pack(self.arch, origin, columns.clone(), (panels as *mut T).add(target));
        }
        // Unless columns lie one after another, the next piece needs the same pages.
        if in_group > 1 && layout.columns.1 > layout.rows.reach()[1] {
            self.release_source(group..group + 1, columns);
        }
    }

    fn release_source(&self, groups: Range<usize>, columns: Range<usize>) {
        let (address, size, layout) = &self.key;
        let [mut least, mut most] = layout.rows.reach();
        for (range, stride) in [(groups, layout.groups.1), (columns, layout.columns.1)] {
            let [first, last] = [range.start, range.end - 1].map(|it| it as isize * stride);
            (least, most) = (least + first.min(last), most + first.max(last));
        }
        let at = |offset: isize| address.wrapping_add_signed(offset * *size as isize);
        mapped::release(at(least)..at(most + 1));
    }
}

impl Drop for Constant {
    fn drop(&mut self) {
        let _unforked = Unforked::new();
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if known.get(&self.key).is_some_and(|it| it.strong_count() == 0) {
            known.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_copy_is_shared_until_its_last_user_is_dropped() {
        let b = vec![1.0_f32; 100 * 100];
        let layout = Layout { groups: (1, 0), rows: Axes::new([(100, 100)]), columns: (100, 1) };
        // SAFETY: `b` outlives both.
        let [first, second] =
            [(); 2].map(|()| unsafe { Constant::shared(Arch::new(), b.as_ptr(), layout.clone()) });
        assert!(Arc::ptr_eq(&first, &second));
        let key = first.key.clone();
        drop(first);
        assert!(KNOWN.lock().unwrap().contains_key(&key));
        drop(second);
        assert!(!KNOWN.lock().unwrap().contains_key(&key));
    }
}
