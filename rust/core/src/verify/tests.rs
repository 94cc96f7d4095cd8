use super::*;
use crate::ir::{Atom, Expr, Interval, Region};
use crate::testing::{apply, control, copy, graph, inputs, region};

fn cause(graph: &Graph) -> String {
    verify(graph).err().map(|error| error.cause).unwrap_or_default()
}

/// `for i in range(stop): a[i:] = b[i:]` on ten elements, with `i` declared to stay below ten.
fn triangular_loop(stop: i64) -> Graph {
    let mut graph = graph();
    let index = graph.symbols.push(Interval { low: 0, high: 9 });
    let i = Expr::from(Atom::Symbol(index));
    let [a, b] = inputs(&mut graph, 10).map(|mut view| {
        view.offset = &i * &Expr::from(8);
        view.axes.edit(|axes| axes[0].extent = &Expr::from(10) - &i);
        view
    });
    copy(&mut graph, &b, &a);
    let body = Region { nodes: std::mem::take(&mut graph.nodes), ..Region::default() };
    graph.nodes.push(control(
        Control::For { index, start: 0.into(), stop: stop.into(), step: 1, body },
        None,
    ));
    graph
}

#[test]
fn a_loop_must_keep_its_index_in_range() {
    assert_eq!(cause(&triangular_loop(10)), "");
    assert_eq!(cause(&triangular_loop(11)), "the operands do not fit the op");
}

#[test]
fn a_fact_keeps_a_slice_between_two_symbols_in_bounds() {
    let mut graph = graph();
    let [i, j] = [(); 2].map(|()| graph.symbols.push(Interval { low: 0, high: 10 }));
    let [i, j] = [i, j].map(|symbol| Expr::from(Atom::Symbol(symbol)));
    let [a, b] = inputs(&mut graph, 10).map(|mut view| {
        view.offset = &i * &Expr::from(8);
        view.axes.edit(|axes| axes[0].extent = j.clone());
        view
    });
    copy(&mut graph, &b, &a);
    for (most, expected) in [(11, "a view leaves its buffer"), (10, "")] {
        std::sync::Arc::make_mut(&mut graph.facts).add(&(&Expr::from(most) - &i) - &j);
        assert_eq!(cause(&graph), expected);
    }
}

#[test]
fn a_symbol_has_one_binding_and_one_scope() {
    let mut graph = triangular_loop(10);
    graph.nodes.push(graph.nodes[0].clone());
    assert_eq!(cause(&graph), "a symbol is bound twice, or after it is used");
    let Op::Control(first) = graph.nodes[0].op.clone() else { unreachable!() };
    graph.nodes[1] = first.nodes().next().unwrap().clone();
    assert_eq!(cause(&graph), "a symbol is used outside its region");
}

#[test]
fn a_predicate_is_one_bool() {
    let mut graph = graph();
    let [a, b] = inputs(&mut graph, 10);
    copy(&mut graph, &b, &a);
    let body = Region { nodes: std::mem::take(&mut graph.nodes), ..Region::default() };
    let flag = graph.add_array(DType::Bool, &[]);
    let branch = Control::If { group: 0, if_true: body.clone(), if_false: Region::default() };
    for region in [branch, Control::While { condition: Region::default(), body }] {
        graph.nodes = vec![control(region.clone(), Some(&flag))];
        assert_eq!(
            (cause(&graph), graph.writers()[a.buffer].as_slice()),
            (String::new(), [0].as_slice())
        );
        graph.relocate(|buffer| (buffer == a.buffer).then_some((b.buffer, 8)));
        assert_eq!(cause(&graph), "a view leaves its buffer");
        graph.nodes = vec![control(region, Some(&a))];
        assert_eq!(cause(&graph), "the operands do not fit the op");
    }
}

#[test]
fn a_local_stays_in_its_region() {
    let mut graph = graph();
    let [a] = inputs(&mut graph, 10);
    let flag = graph.add_array(DType::Bool, &[]);
    let (if_true, local) = region(&mut graph, |graph| apply(graph, "exp", &[&a]));
    let branch = Control::If { group: 0, if_true, if_false: Region::default() };
    graph.nodes.push(control(branch, Some(&flag)));
    assert_eq!(cause(&graph), "");
    copy(&mut graph, &local, &a);
    assert_eq!(cause(&graph), "a buffer is used outside its region");
}
