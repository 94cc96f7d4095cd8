use crate::ir::{Buffer, Control, DType, Graph, Interval, Storage, View};
use crate::pipeline::{Options, plan};
use crate::plan::{Instruction, Plan};
use crate::schedule::Streams;
use crate::testing::{apply, control, copy, graph, inputs, region, slice};

fn planned(graph: Graph, streams: usize) -> Plan {
    let streams = Streams::AtMost(streams);
    let options = Options {
        watch: &|_, _| {},
        streams,
        threads: 2,
        memory_limit: None,
        check: true,
        nests: false,
        stop: &|| false,
    };
    plan(graph, options, &mut |_, _, _| None).unwrap()
}

fn flag(graph: &mut Graph) -> View {
    let buffer = graph.buffers.push(Buffer { storage: Storage::Input, bytes: 1, alignment: 1 });
    View::row_major(buffer, DType::Bool, &[])
}

/// `a[1:-1] = a[:-2] + a[2:]`, which needs a temporary of all but two elements.
fn stencil(graph: &mut Graph, a: &View) {
    let n = a.size();
    let sum = apply(graph, "add", &[&slice(a, 0, n - 2), &slice(a, 2, n)]);
    copy(graph, &sum, &slice(a, 1, n - 1));
}

fn branch(graph: &mut Graph, flag: &View, group: i64, [a, b]: [&View; 2]) {
    let [if_true, if_false] = [a, b].map(|view| region(graph, |graph| stencil(graph, view)).0);
    graph.nodes.push(control(Control::If { group, if_true, if_false }, Some(flag)));
}

#[test]
fn exclusive_branches_share_their_memory() {
    for streams in [1, 4] {
        let mut graph = graph();
        let ([a], [b], flag) = (inputs(&mut graph, 82), inputs(&mut graph, 162), flag(&mut graph));
        branch(&mut graph, &flag, 0, [&a, &b]);
        assert_eq!(planned(graph, streams).arena_bytes, 1280);
    }
}

#[test]
fn a_predicate_has_one_switch_per_group_and_version() {
    let mut graph = graph();
    let ([a, b], [first, second]) = (inputs(&mut graph, 10), [(); 2].map(|()| flag(&mut graph)));
    let switches = |graph: &Graph| {
        planned(graph.clone(), 1).count(|it| matches!(it, Instruction::Switch { .. }))
    };
    branch(&mut graph, &first, 0, [&a, &b]);
    branch(&mut graph, &first, 0, [&b, &a]);
    assert_eq!(switches(&graph), 1);
    branch(&mut graph, &first, 7, [&a, &b]);
    assert_eq!(switches(&graph), 2);
    copy(&mut graph, &second, &first);
    branch(&mut graph, &first, 0, [&a, &b]);
    assert_eq!(switches(&graph), 3);
}

#[test]
fn a_branch_waits_only_for_what_it_touches() {
    let mut graph = graph();
    let ([a, b, out], flag) = (inputs(&mut graph, 10), flag(&mut graph));
    let slow = apply(&mut graph, "exp", &[&a]);
    let [if_true, if_false] = [&slow, &b].map(|it| region(&mut graph, |g| copy(g, it, &out)).0);
    graph.nodes.push(control(Control::If { group: 0, if_true, if_false }, Some(&flag)));
    super::close_regions(&mut graph);
    super::lower_branches(&mut graph);
    // The nodes are now exp, switch, the true side, the false side and the merge.
    let edges = crate::hazards::hazards(&graph, &graph.nodes);
    let awaited = |node| {
        let into = edges.iter().filter(|edge| edge.after == node);
        into.map(|edge| edge.before).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!([awaited(2), awaited(3)], [[0, 1].into(), [1].into()]);
    assert!(awaited(4).is_superset(&[2, 3].into()));
}

#[test]
fn only_invariant_work_leaves_a_loop() {
    let mut graph = graph();
    let [a, total] = inputs(&mut graph, 10);
    let index = graph.symbols.push(Interval { low: 0, high: 4 });
    let (body, ()) = region(&mut graph, |graph| {
        let invariant = apply(graph, "exp", &[&a]);
        let varying = apply(graph, "exp", &[&total]);
        let sum = apply(graph, "add", &[&invariant, &varying]);
        copy(graph, &sum, &total);
    });
    graph.nodes.push(control(
        Control::For { index, start: 0.into(), stop: 5.into(), step: 1, body },
        None,
    ));
    let listing = "stream 0\n  launch k0 [10]\n  for\n    stream 0\n      launch k1 [10]\n";
    assert_eq!(planned(graph, 1).to_string(), listing);
}
