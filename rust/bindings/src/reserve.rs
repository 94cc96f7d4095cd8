//! Address space that is held back, never touched, and given up when the system refuses a request.
//!
//! The work in progress can then end, and [`has_room`] refuses the next.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const RESERVE_BYTES: usize = 32 << 20;

/// Null until it is first needed and once it is spent, and `SPENDING` in between.
static RESERVE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
const SPENDING: *mut c_void = libc::MAP_FAILED;

/// Whether the reserve is in place, and so many bytes could be had now.
#[inline]
pub fn has_room(bytes: usize) -> bool {
    (!RESERVE.load(Acquire).is_null() || renew()) && (bytes < RESERVE_BYTES / 4 || can_map(bytes))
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
fn renew() -> bool {
    let Some(start) = map(RESERVE_BYTES) else { return false };
    if RESERVE.compare_exchange(null_mut(), start, AcqRel, Acquire).is_err() {
        // SAFETY: another thread was first, so nothing else knows this mapping.
        unsafe { libc::munmap(start, RESERVE_BYTES) };
    }
    true
}

/// Returns once the reserve is back with the system, whichever thread gave it up.
#[cold]
pub fn spend() {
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
