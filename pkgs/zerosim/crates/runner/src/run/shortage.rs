//! What to tell the user when a budget has run out.

use zerosim_model::budget::{Budget, Gauge, Holdings};
use zerosim_model::settings::Platform;
use zerosim_shared::size::Size;

/// Says what has filled up, how well the target's data compressed, and what to do about it.
pub fn explain(gauge: Gauge, holdings: Holdings, platform: &Platform) -> String {
    let advice = advice(gauge.budget, platform);
    if gauge.budget == Budget::Results {
        return format!("{gauge}, and the target has written {}; {advice}", Size(holdings.written));
    }
    let Holdings { resident, compressed, pool, spilled, .. } = holdings;
    let ratio = compressed as f64 / pool.max(1) as f64;
    let [resident, compressed, pool, spilled] = [resident, compressed, pool, spilled].map(Size);
    format!(
        "{gauge}. Of the target's data, {compressed} compressed to {pool} ({ratio:.1} to 1), \
         {spilled} went to disk and {resident} is uncompressed in RAM; {advice}"
    )
}

fn advice(budget: Budget, platform: &Platform) -> String {
    let is_memory = matches!(budget, Budget::Memory | Budget::Pressure);
    match (budget, &platform.name, platform.swap) {
        (Budget::Results, ..) => "free some space there".into(),
        (Budget::Backing, ..) => "free some space in TMPDIR, or /var/tmp".into(),
        (_, Some(_), _) if is_memory => "stop a target, or raise --platform-memory".into(),
        (_, Some(name), _) => format!("enlarge it with 0sim platform grow {name} --disk SIZE"),
        (_, _, Some(_)) if is_memory => "raise --platform-memory".into(),
        (_, _, Some(_)) => "raise --platform-disk".into(),
        _ if is_memory => "stop a target, or give the platform RAM or a swap disk".into(),
        (Budget::Swap, ..) => "raise swap.size".into(),
        _ => "enlarge the swap disk, and restart zerosim-swap".into(),
    }
}
