//! The system's allocator, with huge pages for large tables, as NumPy has for its arrays.
//!
//! Passes over a large graph fill fresh tables and then read them at random. On small pages, faults
//! and misses of the TLB take up to a third of their time.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::reserve;

/// The size of a huge page.
const LARGE: usize = 2 << 20;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

struct HugePages;

/// A request that fails must leave everything as it was, so that it can be made again.
#[inline]
fn obtained(bytes: usize, request: impl Fn() -> *mut u8) -> *mut u8 {
    let mut start = request();
    if start.is_null() {
        reserve::spend();
        start = request();
    }
    advised(start, bytes)
}

#[inline]
fn advised(start: *mut u8, bytes: usize) -> *mut u8 {
    if bytes >= LARGE && !start.is_null() {
        // SAFETY: `sysconf` only reads, and this advice changes neither contents nor permissions.
        unsafe {
            // Advice for part of a mapping would split it, and `realloc` would then have to copy.
            let slack = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(start.wrapping_sub(slack).cast(), bytes + slack, libc::MADV_HUGEPAGE);
        }
    }
    start
}

// SAFETY: every request goes to `System` as it is, and so does every answer come back.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        obtained(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        obtained(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        obtained(bytes, || unsafe { System.realloc(start, layout, bytes) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}
