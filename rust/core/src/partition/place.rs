//! Chooses a device for each node, for the least cost of running and copying.
//!
//! A value that is used on several devices passes through the host, so it is copied once to or
//! from each of them. With two devices one minimum cut is optimal. With more the problem is
//! NP-hard, and each pair of devices trades nodes by such a cut for as long as that pays.

use super::flow::Network;
use crate::schedule::Stop;

const MOST_ROUNDS: usize = 8;

/// A value, with the nodes that make or read it.
#[derive(Clone, Debug, PartialEq)]
pub struct Net {
    pub bytes: f64,
    pub nodes: Vec<u32>,
    /// Whether it comes from outside the graph or goes there.
    pub on_host: bool,
}

/// `rates` has the cost of copying a byte for each device. `costs` has a row like it for each
/// node, which is infinite where the node cannot run, but not everywhere. Ties go to the first.
pub fn place(costs: &[f64], rates: &[f64], host: usize, nets: &[Net], stop: Stop) -> Vec<usize> {
    let problem = Problem { rows: costs.chunks_exact(rates.len()).collect(), rates, host, nets };
    let cheapest = |row: &&[f64]| (0..row.len()).min_by(|&a, &b| row[a].total_cmp(&row[b]));
    let mut best: Vec<usize> = problem.rows.iter().filter_map(cheapest).collect();
    let mut least = problem.total(&best);
    for _ in 0..if rates.len() == 2 { 1 } else { MOST_ROUNDS } {
        let earlier = least;
        for pair in (0..rates.len()).flat_map(|b| (0..b).map(move |a| [a, b])) {
            let traded = problem.trade(&best, pair, stop);
            let total = problem.total(&traded);
            if total < least {
                (best, least) = (traded, total);
            }
        }
        if least == earlier || stop() {
            break;
        }
    }
    best
}

struct Problem<'a> {
    rows: Vec<&'a [f64]>,
    rates: &'a [f64],
    host: usize,
    nets: &'a [Net],
}

impl Problem<'_> {
    fn total(&self, devices: &[usize]) -> f64 {
        let mut total: f64 = self.rows.iter().zip(devices).map(|(row, &it)| row[it]).sum();
        let mut used = Vec::new();
        for net in self.nets {
            used.clear();
            used.extend(net.nodes.iter().map(|&node| devices[node as usize]));
            used.extend(net.on_host.then_some(self.host));
            used.sort_unstable();
            used.dedup();
            if used.len() > 1 {
                total += net.bytes * used.iter().map(|&it| self.rates[it]).sum::<f64>();
            }
        }
        total
    }

    /// The best way to share the nodes of two devices between them. `a` is the source's side.
    fn trade(&self, devices: &[usize], [a, b]: [usize; 2], stop: Stop) -> Vec<usize> {
        let mut network = Network::default();
        let add = |(row, &device): (&&[f64], &usize)| {
            let is_free = (device == a || device == b) && (row[a] + row[b]).is_finite();
            is_free.then(|| network.add_node(row[b] - row[a]))
        };
        let vertices: Vec<_> = self.rows.iter().zip(devices).map(add).collect();
        for net in self.nets {
            let free = || net.nodes.iter().filter_map(|&node| vertices[node as usize]);
            let fixed = || {
                let nodes = net.nodes.iter().filter(|&&node| vertices[node as usize].is_none());
                nodes.map(|&node| devices[node as usize]).chain(net.on_host.then_some(self.host))
            };
            // Up to a constant, a net costs a price for each of the two devices that it is used
            // on. Unless a third has it too, the first use is free and the second pays for both.
            let is_shared = fixed().any(|device| device != a && device != b);
            for device in [a, b].into_iter().filter(|&it| fixed().all(|other| other != it)) {
                let rate =
                    if is_shared { self.rates[device] } else { self.rates[a] + self.rates[b] };
                let price = net.bytes * rate;
                let used = network.add_node(if device == a { -price } else { price });
                for node in free() {
                    let (from, to) = if device == a { (node, used) } else { (used, node) };
                    network.imply(from, to);
                }
            }
        }
        let is_on_a = network.source_side(stop);
        let side = |vertex: u32| if is_on_a[vertex as usize] { a } else { b };
        vertices.iter().zip(devices).map(|(vertex, &device)| vertex.map_or(device, side)).collect()
    }
}
