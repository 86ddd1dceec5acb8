//! Decides which node is at fault. A node is judged by its best link, since a slow partner slows any other.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::preflight::{Link, Node};

/// What counts as slow.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// A share of the median over the nodes.
    pub share: f64,
    /// For links between nodes, whatever the others reach.
    pub gbit_per_second: f64,
    /// The same for those within a node.
    pub local_gbit_per_second: f64,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    /// By node number. A node that never reported is not among them.
    pub nodes: BTreeMap<usize, Node>,
    pub links: Vec<Link>,
    pub faults: Vec<Fault>,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub node: usize,
    pub name: Option<String>,
    pub message: String,
}

/// A speed of one node, and of which of its parts.
struct Speed {
    node: usize,
    of: String,
    value: f64,
}

impl Verdict {
    pub(crate) fn of(nodes: BTreeMap<usize, Node>, links: Vec<Link>, absent: Vec<usize>, limits: Limits) -> Verdict {
        let mut verdict = Verdict { nodes, links, faults: Vec::new() };
        let mut faults = Vec::from_iter(absent.iter().map(|&node| (node, verdict.absence(node).to_owned())));
        faults.extend(verdict.own_failures());
        faults.extend(verdict.link_failures(&absent));
        faults.extend(slow_nodes(verdict.device_speeds(), "GFLOP/s", limits.share, 0.0));
        faults.extend(slow_nodes(verdict.link_speeds(), "Gbit/s", limits.share, limits.gbit_per_second));
        let local_speeds = verdict.node_speeds("all-reduce within the node", |node| node.local_gbit_per_second);
        faults.extend(slow_nodes(local_speeds, "Gbit/s", limits.share, limits.local_gbit_per_second));
        let storage_speeds = verdict.node_speeds("reading storage", |node| node.read_mb_per_second);
        // One transfer's speed varies far more than the others do.
        faults.extend(slow_nodes(storage_speeds, "MB/s", limits.share / 4.0, 0.0));
        faults.sort_by_key(|(node, _)| *node);
        let name = |node| verdict.nodes.get(&node).map(|known| known.name.clone());
        verdict.faults = faults.into_iter().map(|(node, message)| Fault { node, name: name(node), message }).collect();
        verdict
    }

    fn absence(&self, node: usize) -> &'static str {
        match self.nodes.contains_key(&node) {
            true => "stopped answering; read its own log",
            false => "never reported: it did not start in time, or cannot write to the run's storage",
        }
    }

    fn own_failures(&self) -> Vec<(usize, String)> {
        let most_gpus = self.nodes.values().map(|node| node.gpus).max().unwrap_or(0);
        let failures = |(&number, node): (&usize, &Node)| {
            let few = (node.gpus < most_gpus).then(|| format!("has {} GPUs, and others have {most_gpus}", node.gpus));
            node.failures.clone().into_iter().chain(few).map(move |failure| (number, failure))
        };
        self.nodes.iter().flat_map(failures).collect()
    }

    /// Blames a failed link on the node that reached no other node. If both of them reached others, it blames both.
    fn link_failures(&self, absent: &[usize]) -> Vec<(usize, String)> {
        let mut failures = BTreeMap::new();
        for &Link { node, partner, device, ref failure, .. } in &self.links {
            let works = |node| self.best_link(node, device).is_some();
            let is_partners = absent.contains(&partner) || works(node) && !works(partner);
            if let Some(failure) = failure.as_ref().filter(|_| !is_partners) {
                let of = self.part(node, "all-reduce", device);
                let whom = if works(node) { self.label(partner) } else { "any node".to_owned() };
                failures.entry((node, device)).or_insert(format!("{of} fails with {whom}: {failure}"));
            }
        }
        failures.into_iter().map(|((node, _), message)| (node, message)).collect()
    }

    fn best_link(&self, node: usize, device: usize) -> Option<f64> {
        let own = self.links.iter().filter(|link| (link.node, link.device) == (node, device));
        own.filter_map(|link| link.gbit_per_second).reduce(f64::max)
    }

    fn devices(&self) -> impl Iterator<Item = (usize, usize)> {
        self.nodes.iter().flat_map(|(&number, node)| (0..node.gflops.len()).map(move |device| (number, device)))
    }

    fn device_speeds(&self) -> Vec<Speed> {
        let speed = |(node, device): (usize, usize)| Speed {
            node,
            of: self.part(node, "arithmetic", device),
            value: self.nodes[&node].gflops[device],
        };
        self.devices().map(speed).collect()
    }

    fn link_speeds(&self) -> Vec<Speed> {
        let speed = |(node, device)| {
            Some(Speed { node, of: self.part(node, "all-reduce", device), value: self.best_link(node, device)? })
        };
        self.devices().filter_map(speed).collect()
    }

    fn node_speeds(&self, work: &str, figure: fn(&Node) -> Option<f64>) -> Vec<Speed> {
        let speed = |(&node, known): (&usize, &Node)| Some(Speed { node, of: work.to_owned(), value: figure(known)? });
        self.nodes.iter().filter_map(speed).collect()
    }

    fn part(&self, node: usize, work: &str, device: usize) -> String {
        if self.nodes[&node].gpus > 0 { format!("{work} on GPU {device}") } else { work.to_owned() }
    }

    fn label(&self, node: usize) -> String {
        label(node, self.nodes.get(&node).map(|known| &known.name))
    }
}

fn label(node: usize, name: Option<&String>) -> String {
    name.map_or_else(|| format!("node {node}"), |name| format!("node {node} ({name})"))
}

fn slow_nodes(speeds: Vec<Speed>, unit: &str, share: f64, least: f64) -> Vec<(usize, String)> {
    let mut values = Vec::from_iter(speeds.iter().map(|speed| speed.value));
    values.sort_by(f64::total_cmp);
    let median = values.get(values.len() / 2).copied().unwrap_or(0.0);
    let blame = |Speed { node, of, value }| {
        let expected = match value < least {
            true => format!("{least} are required"),
            false => format!("the median is {median:.2}"),
        };
        (node, format!("{of} is slow: {value:.2} {unit}, and {expected}"))
    };
    speeds.into_iter().filter(|speed| speed.value < least.max(share * median)).map(blame).collect()
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", label(self.node, self.name.as_ref()), self.message)
    }
}

/// A row for each node, with the figures of its slowest device.
impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "node  GPUs    GFLOP/s  all-reduce Gbit/s  within Gbit/s  write MB/s  read MB/s  name")?;
        for (&number, node) in &self.nodes {
            let link = (0..node.gflops.len()).filter_map(|device| self.best_link(number, device)).reduce(f64::min);
            let shown = |figure: Option<f64>| figure.map_or("-".to_owned(), |figure| format!("{figure:.1}"));
            let link = shown(link);
            let gflops = shown(node.gflops.iter().copied().reduce(f64::min));
            let local = shown(node.local_gbit_per_second);
            let write = shown(node.write_mb_per_second);
            let read = shown(node.read_mb_per_second);
            let gpus = node.gpus;
            let name = &node.name;
            writeln!(formatter, "{number:<4}{gpus:>6}{gflops:>11}{link:>19}{local:>15}{write:>12}{read:>11}  {name}")?;
        }
        if self.faults.is_empty() { write!(formatter, "No fault was found.") } else { Ok(()) }
    }
}
