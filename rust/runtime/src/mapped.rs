//! Lets go of pages of read-only files, once their contents have been copied elsewhere.
//!
//! That changes nothing but the process's resident memory: a later read fetches them again.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::forks::Unforked;

static KNOWN: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

fn with_known(work: impl FnOnce(&mut Vec<Range<usize>>)) {
    let _unforked = Unforked::new();
    work(&mut KNOWN.lock().unwrap_or_else(PoisonError::into_inner));
}

/// While it lives, the pages at its addresses may be released.
#[derive(Debug)]
pub struct MappedFile(Range<usize>);

impl MappedFile {
    /// # Safety
    ///
    /// The addresses lie in a read-only mapping of a file, which outlives the result.
    pub unsafe fn new(addresses: Range<usize>) -> Self {
        with_known(|known| known.push(addresses.clone()));
        Self(addresses)
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        with_known(|known| {
            known.swap_remove(known.iter().position(|it| *it == self.0).expect("it was listed"));
        });
    }
}

/// Does nothing unless the addresses lie in a [`MappedFile`].
#[cfg(target_os = "linux")]
pub(crate) fn release(addresses: Range<usize>) {
    /// A read may have brought in this much around it.
    const HUGE_PAGE: usize = 2 << 20;
    with_known(|known| {
        let Some(file) =
            known.iter().find(|it| it.start <= addresses.start && addresses.end <= it.end)
        else {
            return;
        };
        let start = (addresses.start / HUGE_PAGE * HUGE_PAGE).max(file.start);
        let end = addresses.end.next_multiple_of(HUGE_PAGE).min(file.end);
        // SAFETY: a mapping is made of whole pages, and the lock keeps this one in place. The system
        // reads a released page of a file again when it is next touched.
        unsafe {
            let start = start - start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(start as *mut _, end - start, libc::MADV_DONTNEED);
        }
    });
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn release(_: Range<usize>) {}
