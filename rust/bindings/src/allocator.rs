//! The system's allocator, with huge pages for large tables, as NumPy has for its arrays.
//!
//! Passes over a large graph fill fresh tables and then read them at random. On small pages, faults
//! and misses of the TLB take up to a third of their time.
//!
//! It also holds back some address space, never touched, and gives that up when the system refuses
//! a request. The work in progress can then end, and [`has_room`] refuses the next.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// The size of a huge page.
const LARGE: usize = 2 << 20;

const RESERVE_BYTES: usize = 32 << 20;

/// Null until it is first needed and once it is spent, and `SPENDING` in between.
static RESERVE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
const SPENDING: *mut c_void = libc::MAP_FAILED;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;

struct HugePages;

/// Whether the reserve is in place, and so many bytes could be had now.
#[inline]
pub fn has_room(bytes: usize) -> bool {
    (!RESERVE.load(Acquire).is_null() || renew_reserve())
        && (bytes < RESERVE_BYTES / 4 || can_map(bytes))
}

fn can_map(bytes: usize) -> bool {
    // SAFETY: the mapping is new, and nothing else knows it.
    map(bytes).map(|start| unsafe { libc::munmap(start, bytes) }).is_some()
}

/// Counts against every limit on memory that makes `malloc` fail, and takes no page.
fn map(bytes: usize) -> Option<*mut c_void> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new anonymous mapping touches no existing memory.
    let start = unsafe { libc::mmap(null_mut(), bytes, access, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start)
}

#[cold]
fn renew_reserve() -> bool {
    let Some(start) = map(RESERVE_BYTES) else { return false };
    if RESERVE.compare_exchange(null_mut(), start, AcqRel, Acquire).is_err() {
        // SAFETY: another thread was first, so nothing else knows this mapping.
        unsafe { libc::munmap(start, RESERVE_BYTES) };
    }
    true
}

/// Returns once the reserve is back with the system, whichever thread gave it up.
#[cold]
fn spend_reserve() {
    let claim = |it: *mut c_void| (!it.is_null() && it != SPENDING).then_some(SPENDING);
    if let Ok(start) = RESERVE.fetch_update(AcqRel, Acquire, claim) {
        // SAFETY: the exchange made this thread the mapping's only owner.
        unsafe { libc::munmap(start, RESERVE_BYTES) };
        RESERVE.store(null_mut(), Release);
    }
    while RESERVE.load(Acquire) == SPENDING {
        std::thread::yield_now();
    }
}

/// A request that fails must leave everything as it was, so that it can be made again.
#[inline]
fn obtained(bytes: usize, request: impl Fn() -> *mut u8) -> *mut u8 {
    let mut start = request();
    if start.is_null() {
        spend_reserve();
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
