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
    /// With too few streams engines share first. Next unlabelled tasks join the label with the
    /// least work, and last of all labels share.
    pub fn new(tasks: &[Task], streams: usize, by_engine: bool) -> Self {
        let labels: Vec<u32> = tasks.iter().filter_map(|task| task.label).collect();
        let engines: Vec<u32> = (tasks.iter().filter(|task| task.label.is_none()))
            .map(|task| if by_engine { task.engine } else { 0 })
            .collect();
        let ((labels, label_count), (engines, engine_count)) =
            (numbered(&labels), numbered(&engines));
        let labelled = label_count.min(streams);
        let unlabelled = engine_count.min(streams - labelled);
        let mut work = vec![0.0; labelled];
        for (task, &label) in tasks.iter().filter(|task| task.label.is_some()).zip(&labels) {
            work[label as usize % labelled] += task.cost;
        }
        let lightest = (0..).zip(work).min_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0);
        let (mut labels, mut engines) = (labels.into_iter(), engines.into_iter());
        let number = |task: &Task| match task.label {
            Some(_) => labels.next().map(|label| unlabelled as u32 + label % labelled as u32),
            None if unlabelled == 0 => lightest,
            None => engines.next().map(|engine| engine % unlabelled as u32),
        };
        let numbers = tasks.iter().filter_map(number).collect();
        Self { numbers, count: unlabelled + labelled, unlabelled }
    }
}
