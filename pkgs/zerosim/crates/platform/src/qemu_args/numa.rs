//! The QEMU options for a target's RAM and vCPUs, and for their division into NUMA nodes.

use std::time::Duration;

use zerosim_model::settings::Target;
use zerosim_model::slow::memory::{MemorySpec, SlowMemory, Tier};
use zerosim_shared::size::{GIB, MIB, TIB};
use zerosim_sys::qemu::CommandLine;

/// The largest RAM that one backend can hold. Each backend becomes a KVM memory slot, which holds
/// under 2^31 pages. The 2G below the PCI hole are a slot of their own, so this size just fits.
const ONE_SLOT: u64 = 8 * TIB;
const BACKEND: u64 = 4 * TIB;

/// Whether a target gets several nodes only because its RAM does not fit in one backend. QEMU can
/// join backends only as nodes, so the target's kernel is told to ignore them.
pub fn is_only_for_size(target: &Target) -> bool {
    target.nodes == 1 && target.memory > ONE_SLOT
}

/// Returns the most RAM that a target with this many visible nodes can have.
pub fn capacity(nodes: u32) -> u64 {
    u64::from(nodes) * BACKEND
}

pub fn add(qemu: &mut CommandLine, target: &Target) {
    let Target { memory, cpus, .. } = *target;
    let nodes =
        if is_only_for_size(target) { memory.div_ceil(BACKEND) as u32 } else { target.nodes };
    qemu.option("-m", format!("{memory}B"));
    if let Some(SlowMemory { spec, tier: Some(tier), .. }) = &target.slow_memory {
        return add_tiers(qemu, target, spec, tier);
    }
    if nodes == 1 {
        qemu.option("-object", backend("ram", memory))
            .option("-machine", "memory-backend=ram")
            .option("-smp", cpus.to_string());
        return;
    }

    // Linux wants each socket within one node. With fewer vCPUs than nodes, some nodes get no vCPU.
    let sockets = target.nodes.min(cpus);
    qemu.option("-smp", format!("{cpus},sockets={sockets},cores={}", cpus / sockets));
    for (node, size) in sizes(memory, nodes).enumerate() {
        qemu.option("-object", backend(&format!("ram{node}"), size))
            .option("-numa", format!("node,nodeid={node},memdev=ram{node}"));
    }
    for socket in 0..sockets {
        qemu.option("-numa", format!("cpu,node-id={socket},socket-id={socket}"));
    }
}

/// Describes a RAM backend. It is private and anonymous, as zbit needs, and is not counted against
/// the overcommit limit.
fn backend(id: &str, size: u64) -> String {
    format!("memory-backend-ram,id={id},size={size}B,reserve=off,merge=off,dump=off")
}

/// Adds a fast and a slow tier of memory. The slow one is node 1, which has no vCPU, and the
/// firmware's HMAT says how slow it is.
fn add_tiers(qemu: &mut CommandLine, target: &Target, spec: &MemorySpec, tier: &Tier) {
    // An entry in the HMAT has 16 bits.
    const MOST: u64 = 60_000;
    const USUAL_DRAM: Duration = Duration::from_nanos(100);
    let dram = spec.dram.unwrap_or(USUAL_DRAM);
    let fast = (target.memory - tier.bytes, tier.fast, [dram; 2], None);
    let latencies = [spec.read, spec.write.or(spec.read)].map(|time| time.unwrap_or(dram));
    let nodes = [fast, (tier.bytes, tier.slow, latencies, spec.bytes_per_s)];

    qemu.option("-machine", "hmat=on").option("-smp", format!("{},sockets=1", target.cpus));
    for (node, (size, host, ..)) in nodes.iter().enumerate() {
        let backend = backend(&format!("ram{node}"), *size);
        qemu.option("-object", format!("{backend},host-nodes={host},policy=bind"))
            .option("-numa", format!("node,nodeid={node},memdev=ram{node},initiator=0"));
    }
    qemu.option("-numa", "cpu,node-id=0,socket-id=0").option("-numa", "dist,src=0,dst=1,val=30");
    for (node, (.., latencies, bytes_per_s)) in nodes.into_iter().enumerate() {
        let [read, write] = latencies.map(|time| (time.as_nanos() as u64).clamp(1, MOST));
        let rate = bytes_per_s.map_or(MOST, |rate| (rate / MIB).min(MOST));
        for entry in [
            format!("read-latency,latency={read}"),
            format!("write-latency,latency={write}"),
            format!("access-bandwidth,bandwidth={rate}M"),
        ] {
            let link = format!("hmat-lb,initiator=0,target={node},hierarchy=memory");
            qemu.option("-numa", format!("{link},data-type={entry}"));
        }
    }
}

/// Divides `memory` among nodes as evenly as whole gigabytes allow, or whole huge pages for small
/// nodes. The last node takes the remainder.
fn sizes(memory: u64, nodes: u32) -> impl Iterator<Item = u64> {
    let nodes = u64::from(nodes);
    let unit = if memory / nodes >= 64 * GIB { GIB } else { 2 * MIB };
    let start =
        move |node| if node == nodes { memory } else { memory * node / nodes / unit * unit };
    (0..nodes).map(move |node| start(node + 1) - start(node))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nodes_add_up_and_each_fits_a_slot(nodes in 2..128u32, pages in 64..1u64 << 21, odd in 0..128u64) {
            let memory = (pages * u64::from(nodes) + odd % u64::from(nodes)) * 2 * MIB;
            prop_assert_eq!(sizes(memory, nodes).sum::<u64>(), memory);
            for size in sizes(memory, nodes) {
                prop_assert!(size % (2 * MIB) == 0 && size <= BACKEND + GIB);
                prop_assert!(size.abs_diff(memory / u64::from(nodes)) <= GIB);
            }
        }
    }
}
