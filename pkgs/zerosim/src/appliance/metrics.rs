//! The platform's metrics, in Prometheus's text format. docs/monitoring.md lists them.

use std::fs::{self, File};
use std::io;

use zerosim_model::budget::{Budget, Gauge};
use zerosim_model::swap::Fill;
use zerosim_platform::budget;
use zerosim_runner::activity::Activity;
use zerosim_runner::declared::Declared;
use zerosim_runner::registry::Entry;
use zerosim_shared::procfs::Counters;
use zerosim_shared::size::PAGE;
use zerosim_sys::appliance::RESULTS_DIR;

use super::reboot;

#[derive(Default)]
struct Page(String);

impl Page {
    /// Adds a family of metrics, unless it has no samples. Label values are our own words or
    /// checked names, and need no escaping.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let lines = samples.into_iter().map(|(labels, value)| format!("{name}{labels} {value}\n"));
        let lines: String = lines.collect();
        if !lines.is_empty() {
            self.0 += &format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n{lines}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, [(String::new(), value as f64)]);
    }
}

pub fn render(fill: Option<Fill>, targets: &[Entry], declared: &Declared) -> io::Result<String> {
    let mut page = Page::default();
    let meminfo = Counters::meminfo()?;
    let used = meminfo.get("MemTotal").saturating_sub(meminfo.get("MemAvailable"));
    add_events(&mut page, &Counters::vmstat()?);
    add_memory(&mut page, &meminfo, used);
    add_targets(&mut page, targets, declared);
    add_results(&mut page, declared)?;

    let parts = fill.iter().flat_map(|fill| [("data", fill.data), ("metadata", fill.metadata)]);
    let parts = parts.map(|(part, ratio)| (format!("{{part=\"{part}\"}}"), ratio));
    page.family("zerosim_thin_fill_ratio", "How full the thin pool is", parts);
    let simulated: f64 = targets.iter().map(|target| target.memory_bytes as f64).sum();
    page.family(
        "zerosim_density_ratio",
        "The targets' total size over the platform memory in use",
        [(String::new(), simulated / used.max(1) as f64)],
    );
    Ok(page.0)
}

fn add_events(page: &mut Page, vmstat: &Counters) {
    for (name, help, counter) in [
        ("zerosim_zero_pages_total", "Zero pages dropped", "zbit_zero_pages"),
        ("zerosim_evicted_extents_total", "Extents evicted", "zbit_evicted_extents"),
        ("zerosim_recorded_pages_total", "Pages put into records", "zbit_recorded_pages"),
        ("zerosim_restored_pages_total", "Pages taken out of records", "zbit_restored_pages"),
        ("zerosim_spilled_pages_total", "Pages written to the swap disk", "pswpout"),
    ] {
        page.single(name, help, vmstat.get(counter));
    }
}

fn add_memory(page: &mut Page, meminfo: &Counters, used: u64) {
    let [total, swap] = ["MemTotal", "SwapTotal"].map(|name| meminfo.get(name));
    let percent = fs::read_to_string("/sys/module/zswap/parameters/max_pool_percent");
    let percent: u64 = percent.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    for (name, help, value) in [
        ("zerosim_compressed_pages", "Pages in zswap", meminfo.get("Zswapped") / PAGE),
        ("zerosim_pool_bytes", "The size of zswap's pool, with the records", meminfo.get("Zswap")),
        ("zerosim_pool_limit_bytes", "The most that the pool may take", total * percent / 100),
        ("zerosim_platform_memory_bytes", "The platform's RAM", total),
        ("zerosim_platform_memory_used_bytes", "The part of it in use", used),
        ("zerosim_swap_bytes", "The virtual size of swap", swap),
        ("zerosim_swap_used_bytes", "Swap in use", swap.saturating_sub(meminfo.get("SwapFree"))),
    ] {
        page.single(name, help, value);
    }
}

fn add_results(page: &mut Page, declared: &Declared) -> io::Result<()> {
    let Gauge { free, total, .. } = budget::file_system(Budget::Results, File::open(RESULTS_DIR)?)?;
    page.single("zerosim_results_bytes", "The file system with results and checkpoints", total);
    page.single("zerosim_results_free_bytes", "The part of it that is free", free);
    let unused = |name: &String| (label(name), reboot::unused_checkpoints(name) as f64);
    page.family(
        "zerosim_unused_checkpoints",
        "Checkpoints from a shutdown that a declared target could not go on from",
        declared.targets.keys().map(unused),
    );
    Ok(())
}

fn label(target: &str) -> String {
    format!("{{target=\"{target}\"}}")
}

fn add_targets(page: &mut Page, targets: &[Entry], declared: &Declared) {
    page.single("zerosim_targets", "Running targets", targets.len() as u64);
    let mut each = |name, help, value: &dyn Fn(&Entry) -> f64| {
        page.family(name, help, targets.iter().map(|target| (label(&target.name), value(target))));
    };
    each("zerosim_target_memory_bytes", "A target's RAM", &|t| t.memory_bytes as f64);
    each("zerosim_target_touched_bytes", "The most it has used", &|t| t.touched_bytes as f64);
    each("zerosim_target_time_seconds_total", "Target time", &|t| t.target_s);
    each("zerosim_target_hidden_seconds_total", "Hidden time", &|t| t.hidden_s);
    each("zerosim_target_paused", "Whether the guard has paused it", &|t| {
        t.paused.is_some().into()
    });
    each("zerosim_target_hung", "Whether its kernel gives no sign of life", &|t| {
        (t.activity == Some(Activity::Hung)).into()
    });
    each("zerosim_target_thrashing", "Whether it keeps fetching what has left its window", &|t| {
        (t.activity == Some(Activity::Thrashing)).into()
    });
    each("zerosim_target_restart_pending", "Whether its settings have changed", &|t| {
        t.restart_pending(declared).into()
    });
}
