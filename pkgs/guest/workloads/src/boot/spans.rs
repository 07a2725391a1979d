//! Finds the parts of a boot between messages that stock kernels print anyway.
//!
//! A kernel that lacks a message gets no figure for that part, rather than a wrong one.

use anyhow::{Context, Result};

use super::log::Line;

/// Each phase of a boot, and the message that ends it. The initcalls follow, until the end of the
/// boot.
const PHASES: [(&str, &str); 4] = [
    ("phase_arch_ns", "Kernel command line:"),
    ("phase_core_ns", "smp: Bringing up secondary CPUs"),
    ("phase_smp_ns", "smp: Brought up"),
    ("phase_memory_ns", "devtmpfs: initialized"),
];

/// The log, up to the line that starts init.
pub struct Boot<'a>(&'a [Line]);

pub struct Initcall<'a> {
    pub name: &'a str,
    pub returned: i32,
    pub duration_ns: u64,
    pub end_ns: u64,
}

impl<'a> Boot<'a> {
    pub fn of(log: &'a [Line]) -> Result<Self> {
        let last = log.iter().position(|line| line.text.ends_with(" as init process"));
        Ok(Self(&log[..=last.context("the kernel's log does not say when init started")?]))
    }

    /// Returns the name and duration of each part of the boot that this log shows.
    pub fn spans(&self) -> Vec<(&'static str, u64)> {
        let end = self.0.last().map(|line| line.ns);
        let mut spans = vec![("boot_ns", end)];
        let ends = PHASES.map(|(name, message)| (name, self.find(message).map(|at| self.0[at].ns)));
        let mut start = Some(0);
        for (name, end) in ends.into_iter().chain([("phase_initcalls_ns", end)]) {
            spans.push((name, start.zip(end).map(|(start, end)| end.saturating_sub(start))));
            start = end;
        }
        let (early, free, deferred) = (self.early(), self.free(), self.deferred());
        spans.extend([
            ("struct_page_ns", early.zip(free).map(|(early, free)| early + free + deferred)),
            ("struct_page_early_ns", early),
            ("struct_page_free_ns", free),
            ("struct_page_deferred_ns", Some(deferred)),
            ("hugetlb_ns", self.hugetlb()),
        ]);
        spans.into_iter().filter_map(|(name, ns)| Some((name, ns?))).collect()
    }

    /// Parses the lines of the form `initcall NAME+OFFSET/SIZE returned N after N usecs`.
    pub fn initcalls(&self) -> impl Iterator<Item = Initcall<'a>> {
        self.0.iter().filter_map(|line| match line.text.split(' ').collect::<Vec<_>>()[..] {
            ["initcall", symbol, "returned", returned, "after", us, "usecs"] => Some(Initcall {
                name: symbol.split('+').next()?,
                returned: returned.parse().ok()?,
                duration_ns: us.parse::<u64>().ok()? * 1000,
                end_ns: line.ns,
            }),
            _ => None,
        })
    }

    /// Times `memmap_init()`, which sets up every `struct page` that is not deferred. It prints
    /// only about holes, so it is over at the first message about anything else.
    fn early(&self) -> Option<u64> {
        let first = self.find("Initmem setup node")?;
        let is_part = |line: &Line| {
            ["Initmem setup", "On node", "  "].iter().any(|start| line.text.starts_with(start))
        };
        Some(self.between(first, first + self.0[first..].iter().position(|line| !is_part(line))?))
    }

    /// Times `memblock_free_all()`, which hands the early pages to the page allocator and
    /// initializes the reserved ones. It prints nothing, so this takes the silence before the next
    /// message: the summary of memory, or in later kernels the slab allocator's.
    fn free(&self) -> Option<u64> {
        self.silence_before(["Memory: ", "SLUB: "].iter().filter_map(|m| self.find(m)).min()?)
    }

    /// Times the setup of the deferred pages, which one thread for each node does in parallel. The
    /// threads' own figures are in whole ticks, so this goes by the times of their lines.
    fn deferred(&self) -> u64 {
        let is_done = |line: &Line| line.text.contains(" deferred pages initialised in ");
        let (first, last) = (self.0.iter().position(is_done), self.0.iter().rposition(is_done));
        first.zip(last).map_or(0, |(first, last)| self.between(first.saturating_sub(1), last))
    }

    /// Times the setup of hugetlb by its initcall. Some kernels prepare gigantic pages earlier,
    /// just before a late summary of memory, and that is added.
    fn hugetlb(&self) -> Option<u64> {
        let call = self.initcalls().find(|call| call.name == "hugetlb_init")?;
        let late_summary = self.find("Memory: ").filter(|&at| Some(at) > self.find("smp: Brought"));
        Some(call.duration_ns + late_summary.and_then(|at| self.silence_before(at)).unwrap_or(0))
    }

    fn find(&self, start: &str) -> Option<usize> {
        self.0.iter().position(|line| line.text.starts_with(start))
    }

    fn silence_before(&self, line: usize) -> Option<u64> {
        Some(self.between(line.checked_sub(1)?, line))
    }

    fn between(&self, first: usize, last: usize) -> u64 {
        self.0[last].ns.saturating_sub(self.0[first].ns)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// A sample log, with its messages in the order of Linux 6.12.
    const LOG: &str = "\
        0 Linux version
        10 Initmem setup node 0 [mem 0x1000-0xffff]
        11 Initmem setup node 1 [mem 0x10000-0x1ffff]
        15 On node 0, zone DMA: 1 pages in unavailable ranges
        30 ACPI: LAPIC_NMI
        40 Kernel command line: quiet
        50 mem auto-init: stack:off
        250 SLUB: HWalign=64
        300 smp: Bringing up secondary CPUs ...
        400 smp: Brought up 2 nodes, 2 CPUs
        1400 node 1 deferred pages initialised in 0ms
        2400 node 0 deferred pages initialised in 0ms
        2500 Memory: 1K/2K available
        2600 devtmpfs: initialized
        6000 initcall hugetlb_init+0x0/0x10 returned 0 after 3 usecs
        7000 Run /init as init process
        9000 initcall late+0x0/0x10 [module] returned 0 after 1 usecs";

    fn spans(log: &str) -> HashMap<&'static str, u64> {
        let lines = log.lines().filter_map(|line| line.trim().split_once(' '));
        let lines: Vec<_> =
            lines.map(|(ns, text)| Line { ns: ns.parse().unwrap(), text: text.into() }).collect();
        Boot::of(&lines).unwrap().spans().into_iter().collect()
    }

    #[test]
    fn phases_add_up_to_the_boot() {
        let spans = spans(LOG);
        let phases = spans.iter().filter(|(name, _)| name.starts_with("phase_"));
        assert_eq!((phases.map(|(_, ns)| ns).sum::<u64>(), spans["boot_ns"]), (7000, 7000));
        assert_eq!(spans["phase_memory_ns"], 2200);
    }

    #[test]
    fn nodes_that_work_at_once_count_once() {
        let spans = spans(LOG);
        assert_eq!((spans["struct_page_ns"], spans["hugetlb_ns"]), (20 + 200 + 2000, 3100));
    }

    #[test]
    fn an_older_kernel_sums_up_its_memory_early() {
        let spans = spans(&LOG.replace("250 SLUB", "150 Memory: 1K\n250 SLUB"));
        assert_eq!((spans["struct_page_free_ns"], spans["hugetlb_ns"]), (100, 3000));
    }

    #[test]
    fn what_a_kernel_does_not_say_is_left_out() {
        let spans = spans(&LOG.replace("deferred", "").replace("devtmpfs", "").replace("tlb", ""));
        assert_eq!(spans["struct_page_ns"], 220);
        for name in ["phase_memory_ns", "phase_initcalls_ns", "hugetlb_ns"] {
            assert!(!spans.contains_key(name), "{name}");
        }
    }
}
