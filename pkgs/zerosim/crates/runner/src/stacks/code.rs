//! Tells which code is at an address of a running kernel.

use std::ops::Range;

use super::btf::Btf;
use super::memory::Memory;
use super::modules::{Layout, Modules};
use super::orc::{self, Format};
use super::slide::IMAGE_AREA;
use super::unit::{Name, Unit};
use crate::kernel::executable::Executable;

/// Where modules and generated code can be. It starts later in a kernel with KASLR.
const MODULE_AREA: Range<u64> = 0xffff_ffff_a000_0000..0xffff_ffff_ff00_0000;

#[derive(Default)]
pub struct Code {
    pub kernel: Unit,
    /// This is `None` if the kernel has no ORC tables that can be read.
    pub format: Option<Format>,
    /// The link-time addresses of the code that the kernel frees once it has booted.
    init: Range<u64>,
    /// The link-time address of the list of modules, and how to read it. The list is read when an
    /// address first needs it.
    list: Option<(u64, Layout)>,
    modules: Option<Modules>,
}

impl Code {
    /// Reads a kernel's tables. Its slide is left for the caller to set.
    pub fn of(executable: &Executable) -> Self {
        let symbols = executable.symbols().unwrap_or_default();
        let layout = || Layout::of(&Btf::parse(executable.section(".BTF")?.1)?);
        let list = symbols.address_of("modules").and_then(|head| Some((head, layout()?)));

        let [(addresses_at, addresses), (_, rules)] = [".orc_unwind_ip", ".orc_unwind"]
            .map(|name| executable.section(name).unwrap_or_default());
        let format = Format::of(rules);
        let orc = format.map(|format| orc::Table::new(addresses_at, addresses, rules, format));
        let (ranges, orc) = (executable.code(), orc.unwrap_or_default());
        let (start, init) = executable.section(".init.text").unwrap_or_default();
        Self {
            kernel: Unit { ranges, symbols, orc, ..Unit::default() },
            format,
            init: start..start.saturating_add(init.len() as u64),
            list,
            modules: None,
        }
    }

    pub fn holder(&mut self, memory: &mut dyn Memory, address: u64) -> Option<&Unit> {
        if self.kernel.holds(address) {
            return Some(&self.kernel);
        }
        if !MODULE_AREA.contains(&address) {
            return None;
        }
        if self.modules.is_none() && memory.is_whole() {
            let (head, layout) = self.list.clone()?;
            let head = head.wrapping_add(self.kernel.slide);
            self.modules = Some(Modules::list(memory, head, layout, self.format));
        }
        self.modules.as_mut()?.holder(memory, address)
    }

    pub fn can_read_modules(&self) -> bool {
        self.list.is_some()
    }

    /// Has their list read again when an address next needs it.
    pub fn forget_modules(&mut self) {
        self.modules = None;
    }

    /// Whether there can be code at `address`. Generated code, such as BPF's, belongs to no unit.
    pub fn may_hold(&self, address: u64) -> bool {
        let is_placed = !self.kernel.ranges.is_empty();
        let anywhere = IMAGE_AREA.start..MODULE_AREA.end;
        self.kernel.holds(address)
            || if is_placed { MODULE_AREA } else { anywhere }.contains(&address)
    }

    pub fn may_be_freed(&self, address: u64) -> bool {
        self.init.contains(&address.wrapping_sub(self.kernel.slide))
    }

    /// Names `address` by the function that holds `site`.
    pub fn name(&mut self, memory: &mut dyn Memory, address: u64, site: u64) -> Name {
        if let Some(unit) = self.holder(memory, site) {
            return unit.name(address, site);
        }
        let is_past_kernel = !self.kernel.ranges.is_empty() && MODULE_AREA.contains(&site);
        Name { address, function: None, module: is_past_kernel.then(|| "module or BPF".into()) }
    }
}
