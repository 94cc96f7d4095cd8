//! The scopes of one graph's nodes. `a/b/op` lies directly in `a/b`, which lies in `a`.
//!
//! Scopes are numbered in preorder, so a scope and all below it are a range of numbers, and a count
//! over them is a difference of two positions. Siblings come in the order of their first nodes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{GraphId, Model, NodeId};

/// The attribute that overrides a node's name as the source of its scope.
const SCOPE: &str = "scope";

#[derive(Clone, Debug, Default)]
struct Scope {
    /// The last component of its path.
    component: Box<str>,
    parent: usize,
    /// The first scope that is not below it.
    end: usize,
    nodes: Vec<NodeId>,
}

/// Scope 0 is the root, which has no name.
#[derive(Debug)]
pub struct ScopeTree {
    scopes: Vec<Scope>,
    /// For each op, the scope of each of its nodes, ascending.
    places: BTreeMap<Box<str>, Vec<usize>>,
}

impl ScopeTree {
    pub fn new(model: &Model, graph: GraphId) -> Self {
        let scopes = in_preorder(as_found(model, graph));
        let mut places: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
        for (number, scope) in scopes.iter().enumerate() {
            scope.nodes.iter().for_each(|&it| places.entry(model.op(it)).or_default().push(number));
        }
        Self { places: places.into_iter().map(|(op, it)| (op.into(), it)).collect(), scopes }
    }

    pub fn scope_count(&self) -> usize {
        self.scopes.len()
    }

    pub fn parent(&self, scope: usize) -> Option<usize> {
        (scope != 0).then(|| self.scopes[scope].parent)
    }

    pub fn children(&self, scope: usize) -> impl Iterator<Item = usize> {
        let within = move |next: usize| (next < self.scopes[scope].end).then_some(next);
        successors(within(scope + 1), move |&child| within(self.scopes[child].end))
    }

    /// The scopes below it, at any depth.
    pub fn below(&self, scope: usize) -> Range<usize> {
        scope + 1..self.scopes[scope].end
    }

    pub fn path(&self, scope: usize) -> String {
        let upwards = successors(Some(scope), |&it| self.parent(it)).take_while(|&it| it != 0);
        let mut components: Vec<_> = upwards.map(|it| &*self.scopes[it].component).collect();
        components.reverse();
        components.join("/")
    }

    /// Its last component, without the `_1`, `_2`... by which frameworks tell copies apart.
    pub fn last_name(&self, scope: usize) -> &str {
        let component = &*self.scopes[scope].component;
        let is_copy = |digits: &str| {
            digits.bytes().all(|it| it.is_ascii_digit()) && digits.bytes().any(|it| it != b'0')
        };
        component.rsplit_once('_').filter(|it| is_copy(it.1)).map_or(component, |it| it.0)
    }

    /// Those that lie directly in it, in program order.
    pub fn nodes(&self, scope: usize) -> &[NodeId] {
        &self.scopes[scope].nodes
    }

    /// Its own nodes, and then those of each scope below it.
    pub fn all_nodes(&self, scope: usize) -> impl Iterator<Item = NodeId> {
        self.scopes[scope..self.scopes[scope].end].iter().flat_map(|it| &it.nodes).copied()
    }

    /// How many nodes of the op lie in it or below it.
    pub fn count(&self, scope: usize, op: &str) -> usize {
        let places = self.places.get(op).map_or(&[][..], Vec::as_slice);
        let before = |limit| places.partition_point(|&it| it < limit);
        before(self.scopes[scope].end) - before(scope)
    }

    /// The counts that are not 0, sorted by op.
    pub fn counts(&self, scope: usize) -> impl Iterator<Item = (&str, usize)> {
        self.places.keys().map(move |op| (&**op, self.count(scope, op))).filter(|it| it.1 > 0)
    }
}

/// The scopes in the order of their first nodes, so each comes after its parent.
fn as_found(model: &Model, graph: GraphId) -> Vec<Scope> {
    let mut scopes = vec![Scope::default()];
    let mut children = FxHashMap::default();
    for node in model.nodes(graph) {
        // A default name holds no scope, whatever its op is called.
        let name = match model.name(node) {
            Cow::Borrowed(given) => given,
            Cow::Owned(_) => "",
        };
        let path = model.text(node, SCOPE).or_else(|| Some(name.rsplit_once('/')?.0));
        let mut parent = 0;
        for component in path.unwrap_or_default().split('/').filter(|it| !it.is_empty()) {
            parent = *children.entry((parent, component)).or_insert_with(|| {
                scopes.push(Scope { component: component.into(), parent, ..Scope::default() });
                scopes.len() - 1
            });
        }
        scopes[parent].nodes.push(node);
    }
    scopes
}

fn in_preorder(found: Vec<Scope>) -> Vec<Scope> {
    let mut sizes = vec![1; found.len()];
    for (at, scope) in found.iter().enumerate().skip(1).rev() {
        sizes[scope.parent] += sizes[at];
    }
    let mut numbers = vec![0; found.len()];
    let mut scopes = vec![Scope::default(); found.len()];
    for (at, scope) in found.into_iter().enumerate() {
        let parent = numbers[scope.parent];
        // Until its last child is placed, a scope's end is where the next one goes.
        numbers[at] = scopes[parent].end;
        scopes[parent].end += sizes[at];
        scopes[numbers[at]] = Scope { parent, end: numbers[at] + 1, ..scope };
    }
    scopes
}
