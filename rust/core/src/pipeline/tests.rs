use super::*;
use crate::kernel::Step;
use crate::testing::{apply, copy, graph, inputs, slice};

const OPTIONS: Options = Options {
    watch: &|_, _| {},
    streams: Streams::AtMost(1),
    threads: 1,
    memory_limit: None,
    check: true,
    nests: true,
    stop: &|| false,
};

fn planned(graph: Graph) -> Plan {
    plan(graph, OPTIONS, &mut |_, _, _| None).unwrap()
}

fn applications(plan: &Plan) -> usize {
    let steps = plan.kernels.as_slice().iter().flat_map(|kernel| &kernel.steps);
    steps.filter(|step| matches!(step, Step::Apply { .. })).count()
}

#[test]
fn repeated_and_unused_work_goes() {
    let mut graph = graph();
    let [a, out] = inputs(&mut graph, 100);
    let [first, second] = [(); 2].map(|()| apply(&mut graph, "exp", &[&a]));
    apply(&mut graph, "exp", &[&first]);
    let sum = apply(&mut graph, "add", &[&first, &second]);
    copy(&mut graph, &sum, &out);
    let plan = planned(graph);
    assert_eq!((plan.launches(), applications(&plan), plan.arena_bytes), (1, 2, 0));
}

#[test]
fn a_stencil_in_place_needs_one_temporary() {
    let mut graph = graph();
    let [a] = inputs(&mut graph, 82);
    let sum = apply(&mut graph, "add", &[&slice(&a, 0, 80), &slice(&a, 2, 82)]);
    copy(&mut graph, &sum, &slice(&a, 1, 81));
    let plan = planned(graph);
    assert_eq!((plan.launches(), plan.arena_bytes), (2, 640));
}

#[test]
fn only_cheap_values_are_recomputed_for_shifted_reads() {
    for (name, arity, launches) in [("add", 2, 1), ("exp", 1, 2)] {
        let mut graph = graph();
        let [a, out] = inputs(&mut graph, 100);
        let value = apply(&mut graph, name, &vec![&a; arity]);
        let sum = apply(&mut graph, "add", &[&slice(&value, 0, 99), &slice(&value, 1, 100)]);
        copy(&mut graph, &sum, &slice(&out, 0, 99));
        assert_eq!(planned(graph).launches(), launches);
    }
}

#[test]
fn a_long_chain_shares_a_few_kernels() {
    let mut graph = graph();
    let [a, out] = inputs(&mut graph, 4);
    let total = (0..100_000).fold(a.clone(), |total, _| apply(&mut graph, "add", &[&total, &a]));
    copy(&mut graph, &total, &out);
    let plan = planned(graph);
    assert!(plan.kernels.as_slice().len() <= 3 && plan.arena_bytes <= 128);
}

#[test]
fn a_view_outside_its_buffer_is_refused() {
    let mut graph = graph();
    let [a, out] = inputs(&mut graph, 10);
    copy(&mut graph, &slice(&a, 1, 11), &out);
    let refused = plan(graph, OPTIONS, &mut |_, _, _| None).unwrap_err();
    assert_eq!(refused.to_string(), "a view leaves its buffer");
}

#[test]
fn planning_can_be_stopped() {
    let mut graph = graph();
    let [a, out] = inputs(&mut graph, 10);
    copy(&mut graph, &a, &out);
    let stopped = plan(graph, Options { stop: &|| true, ..OPTIONS }, &mut |_, _, _| None);
    assert_eq!(stopped.unwrap_err().problem, Problem::Stopped);
}
