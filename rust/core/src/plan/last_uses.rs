//! When the host may let go of the objects that a run has made.

use super::{Base, Body, Instruction, Plan};

/// Each entry is the number of the first host instruction that surely starts later.
pub struct LastUses {
    /// Later than the last use of each external.
    pub externals: Vec<usize>,
    /// Later than the last run of each host instruction.
    pub hosts: Vec<usize>,
}

impl Plan {
    /// What is inside a branch or a loop counts as being at its end, and what is on one of several
    /// streams as being at the end of the Plan.
    pub fn last_uses(&self) -> LastUses {
        let mut uses = LastUses { externals: vec![0; self.externals.len()], hosts: Vec::new() };
        let outermost: Vec<&Instruction> = self.body.instructions().collect();
        let together = if self.body.streams.len() > 1 { outermost.len() } else { 1 };
        let mut touched = Vec::new();
        for instructions in outermost.chunks(together) {
            let mut hosts = uses.hosts.len();
            let mut visit = |body: &Body, instruction: &Instruction| {
                hosts += usize::from(matches!(instruction, Instruction::Host { .. }));
                instruction.for_each_buffer(&mut |buffer| {
                    if let Some(Base::External(index)) =
                        body.homes[buffer].as_ref().map(|it| it.base)
                    {
                        touched.push(index);
                    }
                });
            };
            for instruction in instructions {
                visit(&self.body, instruction);
                instruction.bodies().for_each(|body| body.walk(&mut visit));
            }
            uses.hosts.resize(hosts, hosts);
            touched.drain(..).for_each(|index| uses.externals[index] = hosts);
        }
        uses
    }
}
