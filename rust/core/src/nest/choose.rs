//! Decides which loops become nests, and which of those run on all threads.
//!
//! The number of threads plays no part, so it cannot change a result.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::products;
use crate::ir::{
    Control, Expr, Graph, Interval, Mode, Node, Op, Origin, Region, Storage, SymbolId, SymbolRanges,
};
use crate::overlap::has_independent_iterations;
use crate::place::has_kernel;
use crate::plan::nest::Verdict;

/// An op with more points does not notice a launch, and may spread over the threads by itself.
const SMALL_POINTS: i64 = 1 << 13;
/// The same in a loop whose iterations spread over the threads instead.
const SHARED_POINTS: i64 = 1 << 16;
/// A product with more terms is quicker in the library.
const SMALL_PRODUCT: i64 = 1 << 11;
/// Work, in additions, that repays threads.
const THREADED_WORK: i64 = 200_000;
/// Work that repays a copy to undo the loop from.
const WORK_PER_SAVED_BYTE: i64 = 8;
/// Assumed of a count that is loaded inside a loop, such as the length of a sparse row.
const LOADED_COUNT: i64 = 16;
/// The most scalar nodes in a nest, which bounds the time to compile it.
const MOST_CODE: i64 = 4000;
/// Additions in an op that make it count as one more node.
const COST_PER_CODE: i64 = 10;
/// A node on arrays counts as this many: it is rendered at several widths, and gains less.
const ARRAY_CODE: i64 = 40;

/// What one run of some nodes is likely to take.
#[derive(Clone, Copy, Default)]
struct Survey {
    /// In additions.
    work: i64,
    /// The points of the largest op.
    largest: i64,
    code: i64,
    /// Those of ops on arrays count too.
    has_loop: bool,
    has_parallel_loop: bool,
    /// Why they cannot be part of a nest.
    obstacle: Option<&'static str>,
}

struct Chooser<'a> {
    graph: &'a mut Graph,
    /// Each loop index halfway, and any other symbol anywhere in its range.
    typical: SymbolRanges,
    /// The symbols that are loaded inside a loop.
    loaded: FxHashSet<SymbolId>,
    verdicts: Vec<Verdict>,
}

/// Marks the bodies of the loops that become nests. Returns a verdict per loop, in program order.
pub fn choose(graph: &mut Graph) -> Vec<Verdict> {
    let mut nodes = std::mem::take(&mut graph.nodes);
    let (typical, loaded) = (graph.symbols.clone(), FxHashSet::default());
    let mut chooser = Chooser { graph, typical, loaded, verdicts: Vec::new() };
    for node in nodes.iter_mut().filter(|node| node.has_open_regions()) {
        chooser.node(node, None);
    }
    chooser.graph.nodes = nodes;
    chooser.verdicts
}

impl Chooser<'_> {
    /// `within` is the origin of the innermost loop around the node.
    fn node(&mut self, node: &mut Node, within: Option<Origin>) -> Survey {
        let mut survey = match &mut node.op {
            Op::Control(control) => match &mut **control {
                Control::If { if_true, if_false, .. } => {
                    let both = self.region(if_true, within).and(self.region(if_false, within));
                    Survey { work: both.work / 2, ..both }
                }
                repeated => self.repeat(repeated, node.origin),
            },
            Op::Index(symbol) if within.is_some() => {
                self.loaded.insert(*symbol);
                Survey { work: 1, code: 1, ..Survey::default() }
            }
            _ => self.primitive(node),
        };
        let labels = &self.graph.labels;
        if within.is_some_and(|origin| labels.of(origin) != labels.of(node.origin)) {
            survey.obstacle = Some("it names streams of its own");
        }
        survey
    }

    fn region(&mut self, region: &mut Region, within: Option<Origin>) -> Survey {
        region.nodes.iter_mut().map(|it| self.node(it, within)).fold(Survey::default(), Survey::and)
    }

    fn primitive(&self, node: &Node) -> Survey {
        let graph = &*self.graph;
        let mut extents: Vec<&Expr> =
            node.domain().into_iter().flatten().map(|it| &it.extent).collect();
        if node.op == Op::MatMul {
            let depth = node.input_views().take(1).filter_map(|view| view.axes.last());
            extents.extend(node.outputs[0].axes.iter().chain(depth).map(|axis| &axis.extent));
        }
        // One loaded extent is likely a short row, but several are more likely a block of a matrix.
        let is_block = extents.iter().filter(|extent| self.is_loaded(extent)).count() > 1;
        let count = |extent: &&Expr| if is_block { graph.most(extent) } else { self.count(extent) };
        let points = extents.iter().map(count).fold(1, i64::saturating_mul);
        let suits_loops = || {
            points <= SMALL_PRODUCT
                && products::arithmetic(graph).is_some()
                && !node.views().any(|view| view.is_empty())
        };
        let obstacle = match node.op {
            _ if !has_kernel(graph, node) => Some("it has an op that runs in Python"),
            Op::Index(_) => None,
            Op::MatMul if suits_loops() => None,
            _ => node.domain().is_none().then_some("it calls the matrix library"),
        };
        let cost = i64::from(graph.cost(node));
        Survey {
            work: points.saturating_mul(1 + cost),
            largest: points,
            code: (1 + cost / COST_PER_CODE) * if points > 1 { ARRAY_CODE } else { 1 },
            has_loop: !extents.is_empty(),
            has_parallel_loop: false,
            obstacle,
        }
    }

    fn repeat(&mut self, control: &mut Control, origin: Origin) -> Survey {
        let position = self.verdicts.len();
        self.verdicts.push(Verdict { origin, is_in_kernel: false, is_parallel: false, reason: "" });
        let trips = match &*control {
            Control::For { index, start, stop, step, .. } => {
                let span = if *step > 0 { stop - start } else { start - stop };
                let (span, first) = (self.count(&span), start.bounds(&self.typical));
                self.typical[*index] = first.plus(Interval::point(span / 2 * step.signum()));
                self.loaded.extend(self.is_loaded(start).then_some(*index));
                span.unsigned_abs().div_ceil(step.unsigned_abs()) as i64
            }
            _ => LOADED_COUNT,
        };
        let regions = control.regions_mut().map(|region| self.region(region, Some(origin)));
        let iteration = regions.fold(Survey::default(), Survey::and);
        let work = iteration.work.saturating_mul(trips);

        let (mode, reason) = self.judge(control, iteration, work);
        let is_parallel = mode.threads;
        if mode.is_nest {
            for inner in &mut self.verdicts[position..] {
                let reason = if is_parallel {
                    "the loop around it runs on all threads"
                } else {
                    inner.reason
                };
                *inner = Verdict { is_in_kernel: true, is_parallel: false, reason, ..*inner };
            }
            for region in control.regions_mut() {
                products::spell_out(self.graph, region);
                region.mode = mode;
            }
        }
        self.verdicts[position] = Verdict { is_parallel, reason, ..self.verdicts[position] };
        let has_parallel_loop = is_parallel || iteration.has_parallel_loop;
        Survey { work, has_loop: true, has_parallel_loop, ..iteration }
    }

    fn judge(&self, control: &Control, iteration: Survey, work: i64) -> (Mode, &'static str) {
        const LARGE: &str = "its ops are large enough to be kernels of their own";
        let refusal = iteration
            .obstacle
            .or((iteration.code > MOST_CODE).then_some("its body is too long for one kernel"))
            .or((iteration.largest > SHARED_POINTS).then_some(LARGE));
        if let Some(reason) = refusal {
            return (Mode::default(), reason);
        }
        let is_independent = LazyCell::new(|| has_independent_iterations(self.graph, control));
        let lanes = !iteration.has_loop && *is_independent;
        let nest = Mode { is_nest: true, lanes, work: iteration.work, ..Mode::default() };
        let serial = match control {
            Control::While { .. } | Control::If { .. } => {
                "only a counted loop without exits can use several threads"
            }
            _ if work < THREADED_WORK => "it has too little work for several threads",
            _ if !*is_independent => "its iterations may depend on each other",
            Control::For { body, .. } => {
                let saved = bytes_to_save(self.graph, body);
                if saved.saturating_mul(WORK_PER_SAVED_BYTE) <= work {
                    let shared = Mode { threads: true, saves: saved > 0, ..nest };
                    return (shared, "its iterations are independent");
                }
                "it writes to an argument, and an iteration may fail"
            }
        };
        if iteration.has_parallel_loop {
            (Mode::default(), "a loop inside it runs on all threads")
        } else if iteration.largest > SMALL_POINTS {
            (Mode::default(), LARGE)
        } else {
            (nest, serial)
        }
    }

    /// The likely value of an extent, or of a number of trips.
    fn count(&self, count: &Expr) -> i64 {
        let likely =
            if self.is_loaded(count) { LOADED_COUNT } else { count.bounds(&self.typical).high };
        likely.min(self.graph.most(count)).max(0)
    }

    fn is_loaded(&self, expr: &Expr) -> bool {
        let mut is_loaded = false;
        expr.for_each_symbol(&mut |symbol| is_loaded |= self.loaded.contains(&symbol));
        is_loaded
    }
}

/// What has to be kept to undo a run of the loop, if a failure could show the caller too much.
fn bytes_to_save(graph: &Graph, body: &Region) -> i64 {
    let (mut written, mut fails) = (BTreeSet::new(), false);
    Node::walk(&body.nodes, &mut |node| {
        fails |= !node.has_open_regions() && node.can_fail();
        written.extend(node.outputs.iter().map(|view| view.buffer));
    });
    let locals = body.all_locals();
    let outer = written.iter().filter(|it| !locals.contains(it)).map(|&it| graph.buffers[it]);
    let shows = fails && outer.clone().any(|buffer| buffer.storage == Storage::Input);
    if shows { outer.map(|buffer| buffer.bytes).sum() } else { 0 }
}

impl Survey {
    fn and(self, other: Self) -> Self {
        Self {
            work: self.work.saturating_add(other.work),
            largest: self.largest.max(other.largest),
            code: self.code + other.code,
            has_loop: self.has_loop || other.has_loop,
            has_parallel_loop: self.has_parallel_loop || other.has_parallel_loop,
            obstacle: self.obstacle.or(other.obstacle),
        }
    }
}
