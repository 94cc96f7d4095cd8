//! From a graph to a Plan. Every traced or compiled graph goes through [`plan`].

use crate::assemble::{Part, Unit, assemble, finish};
use crate::cluster::Clusters;
use crate::error::{Error, Problem};
use crate::fuse::fuse;
use crate::hazards::{Tie, hazards};
use crate::ir::{Closure, Graph, IdVec, NestId, Node, Op, View};
use crate::isolate::isolate_overlaps;
use crate::kernel::Kernels;
use crate::lower::{self, Job, join_into_tiles, lower};
use crate::nest::{self, Draft};
use crate::order::in_program_order;
use crate::pieces::read_pieces_in_place;
use crate::place::{CPU, REFERENCE, place};
use crate::plan::Plan;
use crate::plan::nest::Nest;
use crate::regions::{
    alternate_buffers, close_regions, hoist_invariants, lower_branches, open, remove_unread,
    trust_counters,
};
use crate::rematerialise::rematerialise;
use crate::schedule::Streams;
use crate::simplify::{canonicalise, remove_dead_nodes, simplify};
use crate::verify::{verify, verify_sizes};

pub use crate::options::Options;
pub use crate::simplify::Evaluate;

pub fn plan(mut graph: Graph, options: Options, evaluate: &mut Evaluate) -> Result<Plan, Error> {
    verify(&graph)?;
    verify_sizes(&graph)?;
    (options.watch)("trace", &graph);
    if graph.engine != REFERENCE {
        trust_counters(&mut graph);
        remove_unread(&mut graph);
        (options.watch)("remove-unread", &graph);
    }
    let has_regions = graph.nodes.iter().any(Node::has_open_regions);
    if options.memory_limit.is_none() || !has_regions {
        return attempt(graph, options, Thrift::None, evaluate);
    }
    // A region cannot know how much of a limit is left for it, so all give up speed in steps.
    for thrift in [Thrift::None, Thrift::OneStream] {
        match attempt(graph.clone(), options, thrift, evaluate) {
            Err(error) if error.problem == Problem::TooLarge => {}
            outcome => return outcome,
        }
    }
    attempt(graph, options, Thrift::NoHoisting, evaluate)
}

/// What regions give up to save memory. Each step includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Thrift {
    None,
    OneStream,
    NoHoisting,
}

fn attempt(
    mut graph: Graph,
    options: Options,
    thrift: Thrift,
    evaluate: &mut Evaluate,
) -> Result<Plan, Error> {
    if graph.engine != REFERENCE && thrift < Thrift::NoHoisting {
        hoist_invariants(&mut graph);
        (options.watch)("hoist", &graph);
    }
    let makes_nests = options.nests && graph.engine == CPU;
    let loops = if makes_nests { nest::choose(&mut graph) } else { Vec::new() };
    if graph.engine == CPU && thrift == Thrift::None {
        alternate_buffers(&mut graph);
        (options.watch)("alternate", &graph);
    }
    let (kernels, nests) = Default::default();
    let mut pipeline = Pipeline { evaluate, kernels, nests, draft: None, thrift };
    let root = pipeline.run(&mut graph, options)?;
    Ok(Plan { nests: pipeline.nests, loops, ..finish(&graph, root, pipeline.kernels.into_table()) })
}

struct Pipeline<'a, 'b> {
    evaluate: &'a mut Evaluate<'b>,
    kernels: Kernels,
    nests: IdVec<NestId, Nest>,
    /// That of the nest whose regions are being planned.
    draft: Option<Draft>,
    thrift: Thrift,
}

impl Pipeline<'_, '_> {
    /// Plans the whole graph, or one of its regions.
    fn run(&mut self, graph: &mut Graph, options: Options) -> Result<Part, Error> {
        let watch = options.watch;
        close_regions(graph);
        watch("close", graph);
        isolate_overlaps(graph);
        canonicalise(graph);
        watch("isolate", graph);
        // The reference engine is the oracle, so it runs the program as written.
        let mut inflated = Vec::new();
        if graph.engine != REFERENCE {
            simplify(graph, self.evaluate);
            watch("simplify", graph);
            options.go_on()?;
            read_pieces_in_place(graph);
            canonicalise(graph);
            remove_dead_nodes(graph);
            watch("read-pieces", graph);
            inflated = rematerialise(graph);
            remove_dead_nodes(graph);
            watch("rematerialise", graph);
            verify(graph)?;
        }
        lower_branches(graph);
        watch("lower-branches", graph);

        options.go_on()?;
        let placements = place(graph)?;
        let hazards = hazards(graph, &graph.nodes);
        let edges = hazards.iter().map(|edge| (edge.before, edge.after, edge.tie != Tie::Rigid));
        let mut clusters = Clusters::new(placements.len(), edges);
        let unfused = fuse(graph, &hazards, &placements, &inflated, &mut clusters);
        let groups = in_program_order(clusters, placements.len());

        options.go_on()?;
        let may_split = self.draft.is_none();
        let jobs = if may_split && graph.engine == CPU {
            join_into_tiles(graph, &hazards, &placements, groups)
        } else {
            groups.into_iter().map(Job::from).collect()
        };
        let unfused = unfused.still_apart(graph, jobs.iter().map(|job| &*job.nodes));
        let mut nodes = std::mem::take(&mut graph.nodes);
        let kernels = self.draft.as_mut().map_or(&mut self.kernels, |draft| &mut draft.kernels);
        let how = lower::Options { may_split, threads: options.threads, check: options.check };
        let mut units: Vec<Unit> = lower(graph, &nodes, jobs, &placements, kernels, how);
        for unit in &mut units {
            self.run_regions(graph, &mut nodes, unit, options)?;
        }
        if let Some(draft) = &mut self.draft {
            draft.claim_registers(graph);
        }
        let mut part = assemble(graph, nodes, hazards, units, &options)?;
        part.outline.unfused = unfused;
        Ok(part)
    }

    fn run_regions(
        &mut self,
        graph: &mut Graph,
        nodes: &mut [Node],
        unit: &mut Unit,
        options: Options,
    ) -> Result<(), Error> {
        let Op::Closed(closed) = &nodes[unit.nodes[0]].op else { return Ok(()) };
        let mode = closed.mode();
        let begins_nest = mode.is_nest && self.draft.is_none();
        if begins_nest {
            self.draft = Some(Draft::default());
        }
        self.draft.iter_mut().for_each(|draft| draft.note_loop(closed));
        unit.plan_regions(nodes, |operands, it| self.run_region(graph, operands, it, options))?;
        if let Some(draft) = self.draft.take_if(|_| begins_nest) {
            let threads = if self.thrift == Thrift::None { options.threads } else { 1 };
            unit.seal(graph, &nodes[unit.nodes[0]], (mode, draft), threads, &mut self.nests);
        }
        Ok(())
    }

    fn run_region(
        &mut self,
        outer: &mut Graph,
        operands: &[View],
        closure: Closure,
        mut options: Options,
    ) -> Result<Part, Error> {
        options.memory_limit = None;
        if self.thrift >= Thrift::OneStream || self.draft.is_some() {
            options.streams = Streams::AtMost(1);
        }
        let mut graph = open(outer, operands, closure);
        let part = self.run(&mut graph, options);
        outer.symbols = graph.symbols;
        part
    }
}

#[cfg(test)]
mod tests;
