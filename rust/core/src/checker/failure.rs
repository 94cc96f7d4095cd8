//! What the checker objects to, and how it says so.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The description itself makes no sense.
    Malformed(String),
    NeverRecorded {
        event: u32,
    },
    RecordedTwice {
        event: u32,
    },
    /// Each of these events is recorded only after a wait for the next, and the last after a wait
    /// for the first.
    Deadlock {
        events: Vec<u32>,
    },
    /// A pair of `must_precede` that nothing enforces.
    Unordered {
        ops: [u32; 2],
    },
    /// `ops[0]` comes first in the program, but does not precede `ops[1]`.
    Race {
        ops: [u32; 2],
        writes: [bool; 2],
        buffer: u32,
        /// Some bytes of the buffer that both touch.
        bytes: Range<i64>,
        /// The schedule orders them, but the wrong way round.
        reversed: bool,
    },
    /// `ops[0]`, which uses `buffers[0]`, does not precede `ops[1]`, which uses `buffers[1]`.
    Clash {
        ops: [u32; 2],
        buffers: [u32; 2],
        arena: u32,
        /// The bytes of the arena that the buffers share.
        bytes: Range<i64>,
    },
    OutsideBuffer {
        op: u32,
        buffer: u32,
        bytes: Range<i64>,
    },
    OutsideArena {
        buffer: u32,
        arena: u32,
        bytes: Range<i64>,
    },
    /// The strides of two unordered accesses are too intricate to tell whether they meet.
    Undecided {
        ops: [u32; 2],
        buffer: u32,
    },
    Interrupted,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |bytes: &Range<i64>| format!("bytes [{}, {})", bytes.start, bytes.end);
        match self {
            Self::Malformed(cause) => f.write_str(cause),
            Self::NeverRecorded { event } => {
                write!(f, "deadlock: event {event} is waited for, but never recorded")
            }
            Self::RecordedTwice { event } => write!(f, "event {event} is recorded twice"),
            Self::Deadlock { events } => {
                let shown = &events[..events.len().min(16)];
                write!(
                    f,
                    "deadlock: a cycle of {} waits runs through events {shown:?}",
                    events.len()
                )
            }
            Self::Unordered { ops: [a, b] } => {
                write!(f, "op {a} must run before op {b}, but nothing makes op {b} wait for it")
            }
            Self::Race { ops: [a, b], writes, buffer, bytes, reversed } => {
                let [first, second] = writes.map(|write| if write { "writes" } else { "reads" });
                let bytes = span(bytes);
                write!(
                    f,
                    "op {a} {first} {bytes} of buffer {buffer} before op {b} {second} them, "
                )?;
                if *reversed {
                    write!(f, "but the schedule runs op {b} before op {a}")
                } else {
                    write!(f, "but nothing makes op {b} wait for op {a}")
                }
            }
            Self::Clash { ops: [a, b], buffers: [first, second], arena, bytes } => {
                let bytes = span(bytes);
                write!(f, "buffers {first} and {second} share {bytes} of arena {arena}, but ")?;
                if a == b {
                    write!(f, "op {a} uses both, and not in place")
                } else {
                    write!(f, "nothing makes op {b}, which uses buffer {second}, ")?;
                    write!(f, "wait for op {a}, which uses buffer {first}")
                }
            }
            Self::OutsideBuffer { op, buffer, bytes } => {
                write!(f, "op {op} touches {}, which are not all in buffer {buffer}", span(bytes))
            }
            Self::OutsideArena { buffer, arena, bytes } => {
                write!(
                    f,
                    "buffer {buffer} takes {}, which are not all in arena {arena}",
                    span(bytes)
                )
            }
            Self::Undecided { ops: [a, b], buffer } => write!(
                f,
                "nothing makes op {b} wait for op {a}, and they may meet in buffer {buffer}"
            ),
            Self::Interrupted => f.write_str("the check was interrupted"),
        }
    }
}

impl std::error::Error for Failure {}
