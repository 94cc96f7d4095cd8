//! Whether the iterations of a loop can run side by side.
//!
//! Each view is restated twice: as some iteration sees it, and as any later one does. Symbols from
//! outside the loop are the same in both, and those bound inside it are unrelated.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::may_overlap;
use crate::ir::{
    Atom, Axis, BufferId, Control, Expr, Graph, Interval, Node, SymbolId, SymbolRanges, View,
};

/// Pairs of views to compare before a dependence is assumed.
const MOST_PAIRS: usize = 1 << 14;

struct Twins<'a> {
    graph: &'a Graph,
    index: SymbolId,
    inner: FxHashSet<SymbolId>,
    /// How far the later iteration's index is from the earlier one's.
    distance: Expr,
    restated: SymbolRanges,
    symbols: FxHashMap<(SymbolId, bool), SymbolId>,
}

/// True only of a For in which no iteration writes a byte that another reads or writes.
pub fn has_independent_iterations(graph: &Graph, control: &Control) -> bool {
    let &Control::For { index, step, ref body, .. } = control else { return false };
    let locals = body.all_locals();
    let mut inner = FxHashSet::default();
    let mut accesses: BTreeMap<BufferId, Vec<(&View, bool)>> = BTreeMap::new();
    Node::walk(&body.nodes, &mut |node| {
        inner.extend(node.bound_symbol());
        for access in node.accesses().iter().filter(|it| !locals.contains(&it.view.buffer)) {
            accesses.entry(access.view.buffer).or_default().push((access.view, access.writes));
        }
    });

    let mut restated = SymbolRanges::default();
    let Interval { low, high } = graph.symbols[index];
    let later =
        restated.push(Interval { low: 1, high: (high.saturating_sub(low) / step.abs()).max(1) });
    let distance = &Expr::from(Atom::Symbol(later)) * &step.into();
    let mut twins = Twins { graph, index, inner, distance, restated, symbols: Default::default() };
    let mut pairs = 0;
    accesses.values().filter(|all| all.iter().any(|&(_, writes)| writes)).all(|all| {
        let [first, second] = [false, true].map(|is_later| -> Vec<(View, bool)> {
            all.iter().map(|&(view, writes)| (twins.view(view, is_later), writes)).collect()
        });
        first.iter().all(|(a, a_writes)| {
            second.iter().filter(|(_, b_writes)| *a_writes || *b_writes).all(|(b, _)| {
                pairs += 1;
                pairs <= MOST_PAIRS && !may_overlap(a, b, &twins.restated)
            })
        })
    })
}

impl Twins<'_> {
    fn view(&mut self, view: &View, is_later: bool) -> View {
        let mut restate =
            |expr: &Expr| expr.substitute(&mut |symbol| self.symbol(symbol, is_later));
        let axes = view.axes.iter().map(|it| Axis { extent: restate(&it.extent), ..it.clone() });
        View { axes: axes.collect(), offset: restate(&view.offset), ..*view }
    }

    fn symbol(&mut self, symbol: SymbolId, is_later: bool) -> Expr {
        // A checked index is replaced only where that helps, since its own range is the tighter.
        let index = Atom::Symbol(self.index);
        let moves = |value: &Expr| value.terms().iter().any(|(atom, _)| *atom == index);
        if let Some(value) = self.graph.facts.value(symbol).filter(moves) {
            return value.substitute(&mut |earlier| self.symbol(earlier, is_later));
        }
        let twin = self.symbols.entry((symbol, is_later && self.inner.contains(&symbol)));
        let twin =
            Atom::Symbol(*twin.or_insert_with(|| self.restated.push(self.graph.symbols[symbol])));
        let twin = Expr::from(twin);
        if is_later && symbol == self.index { &twin + &self.distance } else { twin }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::ir::DType;
    use crate::testing::{Random, control, copy, graph, inputs, region};

    const TRIPS: i64 = 3;

    /// `for i: for j: a[write] = a[read]`, with slices of two elements at random affine offsets.
    #[test]
    fn agrees_with_enumeration() {
        let (mut random, mut independent) = (Random::new(2), 0);
        for _ in 0..3000 {
            let mut graph = graph();
            let [a] = inputs(&mut graph, 200);
            let step = [1, 2, -1][random.below(3)];
            let (start, stop) = if step > 0 { (0, TRIPS * step) } else { (TRIPS - 1, -1) };
            let [i, j] = [(TRIPS - 1) * i64::abs(step), TRIPS - 1]
                .map(|high| graph.symbols.push(Interval { low: 0, high }));
            let [read, write] = [(); 2].map(|()| {
                let [constant, of_i, of_j, stride] =
                    [9, 21, 5, 5].map(|count| 8 * (random.below(count) as i64 - count as i64 / 2));
                let term = |symbol, k: i64| &Expr::from(Atom::Symbol(symbol)) * &k.into();
                let offset = &(&term(i, of_i) + &term(j, of_j)) + &(800 + constant).into();
                View::new(a.buffer, DType::Float64, offset, &[2], &[stride])
            });
            let (body, ()) = region(&mut graph, |graph| {
                let body = region(graph, |graph| copy(graph, &read, &write)).0;
                let (start, stop) = (0.into(), TRIPS.into());
                graph
                    .nodes
                    .push(control(Control::For { index: j, start, stop, step: 1, body }, None));
            });

            let touched = |view: &View, trip: i64| -> BTreeSet<i64> {
                let starts = (0..TRIPS).map(|j| view.offset.evaluate(&[start + trip * step, j]));
                starts.flat_map(|at| [at, at + view.strides()[0]]).collect()
            };
            let expected = (0..TRIPS).all(|first| {
                let mut others = (0..TRIPS).filter(|&other| other != first);
                others.all(|it| {
                    [&read, &write]
                        .iter()
                        .all(|view| touched(&write, first).is_disjoint(&touched(view, it)))
                })
            });
            let outer =
                Control::For { index: i, start: start.into(), stop: stop.into(), step, body };
            let found = has_independent_iterations(&graph, &outer);
            assert!(expected || !found, "{read:?} {write:?}");
            let moves_alike =
                (&read.offset - &write.offset).terms().iter().all(|it| it.0 != Atom::Symbol(i));
            assert!(found == expected || !moves_alike, "{read:?} {write:?}");
            independent += usize::from(found);
        }
        assert!(independent > 100);
    }
}
