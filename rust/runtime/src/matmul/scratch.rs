//! Per-thread memory that grows to the largest request and is then reused.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::thread::LocalKey;

#[derive(Debug)]
#[repr(align(64))]
pub struct CacheLine(#[expect(dead_code, reason = "reached by pointer")] MaybeUninit<[u8; 64]>);

type Buffer = Cell<Vec<CacheLine>>;

thread_local! {
    pub static PACKED_A: Buffer = const { Cell::new(Vec::new()) };
    pub static PACKED_B: Buffer = const { Cell::new(Vec::new()) };
    pub static PARTIAL_SUMS: Buffer = const { Cell::new(Vec::new()) };
}

/// Uninitialised memory aligned to a cache line, which goes back to its thread when dropped.
pub struct Scratch {
    home: &'static LocalKey<Buffer>,
    lines: Vec<CacheLine>,
}

impl Scratch {
    #[inline]
    pub fn take<T>(home: &'static LocalKey<Buffer>, elements: usize) -> Scratch {
        let mut lines = home.take();
        lines.reserve((elements * size_of::<T>()).div_ceil(size_of::<CacheLine>()));
        Scratch { home, lines }
    }

    #[inline]
    pub fn start<T>(&mut self) -> *mut T {
        self.lines.as_mut_ptr().cast()
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        self.home.set(std::mem::take(&mut self.lines));
    }
}
