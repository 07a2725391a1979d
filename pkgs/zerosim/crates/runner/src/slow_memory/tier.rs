//! Places a slow tier on the platform's NUMA nodes. Counters tell only local memory from remote, so
//! the tier goes on another node than the vCPUs and the fast memory.

use std::fs;

use anyhow::{Context, Result, ensure};
use zerosim_model::slow::memory::Tier;
use zerosim_shared::size::MIB;
use zerosim_sys::cpus::Cpus;

const NODES: &str = "/sys/devices/system/node";

struct Node {
    id: u32,
    cpus: Cpus,
    /// The distance from this node to each node that is online.
    distances: Vec<u32>,
    has_memory: bool,
}

pub fn place(bytes: u64, pin: Option<&Cpus>) -> Result<Tier> {
    let read = |name: &str| fs::read_to_string(format!("{NODES}/{name}")).unwrap_or_default();
    let list = |name: &str| read(name).parse::<Cpus>().unwrap_or_default();
    let node = |id: usize| Node {
        id: id as u32,
        cpus: list(&format!("node{id}/cpulist")),
        distances: read(&format!("node{id}/distance"))
            .split_whitespace()
            .flat_map(str::parse)
            .collect(),
        has_memory: list("has_memory").0.contains(&id),
    };
    among(&list("online").0.into_iter().map(node).collect::<Vec<_>>(), bytes, pin)
}

fn among(nodes: &[Node], bytes: u64, pin: Option<&Cpus>) -> Result<Tier> {
    let usable = || nodes.iter().enumerate().filter(|(_, node)| node.has_memory);
    ensure!(
        usable().count() > 1,
        "a slow tier needs two NUMA nodes, and this platform has one; leave size out"
    );
    let fits = |cpus: &Cpus| pin.map_or(!cpus.0.is_empty(), |pin| pin.0.is_subset(&cpus.0));
    let (_, fast) = usable()
        .find(|(_, node)| fits(&node.cpus))
        .context("with a slow tier, --pin must keep to one node that has memory")?;
    let others = usable().filter(|(_, node)| node.id != fast.id);
    // Prefer a node with CPUs, and then the farthest. The counters may not count loads from a node
    // without CPUs as remote.
    let rank =
        |(index, node): &(usize, &Node)| (!node.cpus.0.is_empty(), fast.distances.get(*index));
    let slow = others.max_by_key(rank).map_or(fast.id, |(_, node)| node.id);
    let cpus = pin.unwrap_or(&fast.cpus).clone();
    Ok(Tier { bytes: bytes.next_multiple_of(2 * MIB), fast: fast.id, slow, cpus })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tier_is_on_the_furthest_socket_from_the_cpus() {
        let nodes = [
            ("0-1", [10, 12, 21, 40]),
            ("2-3", [12, 10, 21, 40]),
            ("4", [22, 21, 10, 40]),
            ("", [40; 4]),
        ];
        let node = |(id, (cpus, distances)): (u32, (&str, [u32; 4]))| Node {
            id,
            cpus: cpus.parse().unwrap_or_default(),
            distances: distances.into(),
            has_memory: true,
        };
        let nodes: Vec<_> = (0..).zip(nodes).map(node).collect();
        let place = |pin: Option<&str>| {
            let tier = among(&nodes, 1, pin.map(|pin| pin.parse().unwrap()).as_ref());
            tier.map(|tier| (tier.fast, tier.slow, tier.cpus.to_string())).ok()
        };
        assert_eq!(place(None), Some((0, 2, "0,1".into())));
        assert_eq!(place(Some("4")), Some((2, 0, "4".into())));
        assert_eq!(place(Some("1-2")), None);
        assert!(among(&nodes[..1], 1, None).is_err());
    }
}
