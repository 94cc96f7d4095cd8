//! Which tasks may share a stream.

use crate::schedule::Task;
use crate::schedule::partition::numbered;

/// Each pool has one stream to begin with. Those of unlabelled tasks come first, and may open more.
pub struct Pools {
    /// Of each task.
    pub numbers: Vec<u32>,
    pub count: usize,
    pub unlabelled: usize,
}

impl Pools {
    /// With too few streams engines share first, then labels, and last of all both kinds of task.
    pub fn new(tasks: &[Task], streams: usize, by_engine: bool) -> Self {
        let labels: Vec<u32> = tasks.iter().filter_map(|task| task.label).collect();
        let engines: Vec<u32> = (tasks.iter().filter(|task| task.label.is_none()))
            .map(|task| if by_engine { task.engine } else { 0 })
            .collect();
        let ((labels, label_count), (engines, engine_count)) =
            (numbered(&labels), numbered(&engines));
        let unlabelled = engine_count.min(streams.saturating_sub(label_count).max(1));
        let labelled = label_count.min(streams - unlabelled);
        let (mut labels, mut engines) = (labels.into_iter(), engines.into_iter());
        let number = |task: &Task| match task.label {
            Some(_) if labelled == 0 => Some(0),
            Some(_) => labels.next().map(|label| unlabelled as u32 + label % labelled as u32),
            None => engines.next().map(|engine| engine % unlabelled as u32),
        };
        let numbers = tasks.iter().filter_map(number).collect();
        Self { numbers, count: unlabelled + labelled, unlabelled }
    }
}
