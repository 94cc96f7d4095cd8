//! Contracts each group that must stay together into one unit.

use std::iter::repeat;

use super::cut::Problem;
use super::quotient::{clusters, merged};
use crate::schedule::dag::{Cycle, Sort};
use crate::schedule::lists::Lists;
use crate::schedule::partition::Partitions;
use crate::schedule::{Stop, program_order};

/// A group that cannot be one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken {
    pub group: u32,
    /// A node of another kind on a path between its members. With none, it would be too large.
    pub obstacle: Option<u32>,
}

/// The units in a run order. A group takes in the nodes between its members, and of two groups
/// that rule each other out, the lower forms.
pub fn units(problem: &Problem, stop: Stop) -> Result<(Partitions, Vec<Broken>), Cycle> {
    let dag = problem.dag;
    let grouped = || (0..).zip(problem.groups).filter_map(|(node, it)| Some(((*it)?, node)));
    let Some(last) = grouped().map(|(group, _)| group).max() else {
        return Ok((one_each(&dag.sort(Sort::ReverseDfs)?), Vec::new()));
    };
    let members = Lists::new(last as usize + 1, grouped().collect::<Vec<_>>().into_iter());
    let limit = |node: u32| problem.rules[problem.kinds[node as usize] as usize].max_size;

    // Mostly all groups can form just as they are, which takes no search to find out.
    let leaders = (0..).zip(problem.groups).map(|(node, it)| it.map_or(node, |it| members[it][0]));
    if grouped().all(|(group, node)| members[group].len() <= limit(node))
        && let Ok(units) = Partitions::by_key(leaders).in_run_order(dag)
    {
        return Ok((units, Vec::new()));
    }

    // A search stays between a group's first and last node, which a program tends to keep close.
    let order = program_order(dag)?;
    let single = one_each(&order);
    let ranked = single.quotient(dag);
    let (mut clusters, mut sizes) = (clusters(&ranked).exact(), single.sizes(repeat(1)));
    let mut broken = Vec::new();
    for group in (0..=last).filter(|&it| members[it].len() > 1).take_while(|_| !stop()) {
        let first = members[group][0];
        let hull = clusters.hull(members[group].iter().map(|&node| single.of(node) as usize));
        let is_foreign = |&it: &u32| problem.kinds[it as usize] != problem.kinds[first as usize];
        let obstacle = hull.iter().map(|&it| order[it]).find(is_foreign);
        let size = hull.iter().map(|&it| sizes[it]).sum();
        if obstacle.is_some() || size > limit(first) {
            broken.push(Broken { group, obstacle });
            continue;
        }
        let join = |a, b| clusters.merge(a, b).expect("no path leaves a hull and comes back");
        hull.into_iter().reduce(join).into_iter().for_each(|kept| sizes[kept] = size);
    }
    Ok((single.then(&merged(clusters, &ranked)), broken))
}

fn one_each(order: &[u32]) -> Partitions {
    let mut numbers = vec![0; order.len()];
    (0..).zip(order).for_each(|(rank, &node)| numbers[node as usize] = rank);
    Partitions { numbers, count: order.len() as u32 }
}
