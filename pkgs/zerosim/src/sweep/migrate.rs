//! Takes over a sweep that was stored before cells had digests.
//!
//! Nothing says which program or stock kernel its runs were made with. They are taken to be
//! today's, so that no finished run is made again, and from then on a change is noticed. The
//! results keep their names.

use std::path::Path;

use zerosim_model::digests::Digests;
use zerosim_model::spec::keys;
use zerosim_model::sweep::{Cell, Plan};
use zerosim_runner::digester::Digester;
use zerosim_runner::preflight;
use zerosim_sys::install::Install;

use super::matrix::kernel_digest;

/// Migrates the plan of the sweep in `dir`, whose file is in `folder`. Returns whether there was
/// anything to do.
pub fn migrate(plan: &mut Plan, dir: &Path, folder: &Path, install: &Install) -> bool {
    if plan.dir.is_some() {
        return false;
    }
    let mut digester = Digester::new(install, folder);
    let mut digests_of = |cell: &Cell| -> Option<Digests> {
        let args = keys::parse(&cell.args).ok()?;
        // The old plan does have the digest of a `--kernel`, so adopt no cell whose kernel has
        // changed.
        let kernel = args.kernel.as_ref().and_then(|path| kernel_digest(&folder.join(path)).ok());
        (kernel == cell.kernel_digest).then_some(())?;
        digester.of(&args, &preflight::kernel(&args, install, folder).ok()?).ok()
    };
    let mut known = std::collections::HashMap::new();
    for cell in &mut plan.cells {
        cell.digests = known.entry(cell.args.clone()).or_insert_with(|| digests_of(cell)).clone();
        if let Some(hash) = cell.name.rsplit('-').nth(1).filter(|_| cell.digests.is_some()) {
            plan.adopted.insert(cell.identity(), hash.into());
        }
    }
    plan.dir = Some(dir.canonicalize().unwrap_or(dir.into()));
    true
}
