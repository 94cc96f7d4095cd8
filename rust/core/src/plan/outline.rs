//! What a report shows of a body: where each instruction came from, and what the scheduler knew.

use serde::Serialize;
use smallvec::SmallVec;

/// Tasks are the instructions other than events, numbered in the program's order.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outline {
    pub tasks: Vec<Task>,
    pub streams: Vec<Vec<u32>>,
    pub labels: Vec<Option<String>>,
    /// All tasks, in an order that agrees with the streams and the events.
    pub order: Vec<u32>,
    pub edges: Vec<(u32, u32)>,
    pub events: Vec<(u32, u32)>,
    /// The offset and the size of each block of the body's arena.
    pub blocks: Vec<(i64, i64)>,
    /// `(task, block)`.
    pub uses: Vec<(u32, u32)>,
    /// The origins of a producer and its consumer, and why they are in different kernels.
    pub unfused: Vec<(u32, u32, &'static str)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub kind: &'static str,
    pub engine: u32,
    /// An estimate.
    pub nanoseconds: f32,
    #[serde(serialize_with = "as_list")]
    pub origins: SmallVec<[u32; 4]>,
    /// A nest has the outlines of its regions too, though they are not instructions of the Plan.
    pub bodies: Box<[Outline]>,
}

fn as_list<S: serde::Serializer>(origins: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
    origins.serialize(serializer)
}

impl Outline {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an outline is plain data")
    }
}
