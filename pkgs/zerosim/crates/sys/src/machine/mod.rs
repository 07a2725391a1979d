//! Facts about the machine that the command runs on.

pub mod kvm_trial;

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use zerosim_shared::procfs::Counters;
use zerosim_shared::tsc::Rate;

use crate::cores::Cores;
use crate::cpus::Cpus;
use crate::{appliance, qemu};

const HYPERVISOR_LEAF: u32 = 0x4000_0000;

#[derive(Clone, Debug)]
pub struct Machine {
    pub memory: u64,
    pub cpus: u32,
    pub online: Cpus,
    pub cpu_model: String,
    pub address_bits: u32,
    pub is_amd: bool,
    pub tsc_khz: u64,
    pub swap: u64,
    /// Whether KVM runs without EPT or NPT, and without its MMIO cache. Both of those limit a guest
    /// to `address_bits`.
    pub shadow_paging: bool,
    /// How many more bytes Linux would let a process map. It is set only if `vm.overcommit_memory`
    /// is 2.
    pub commit_room: Option<u64>,
    /// Finds the version of QEMU. It is a function because it starts a process, and few runs need
    /// the answer.
    pub qemu: fn() -> Option<qemu::Version>,
    pub is_appliance: bool,
    /// Whether this machine can be a platform itself, or why not.
    pub host: Result<(), String>,
    /// Whether this machine can run a platform under KVM, or why not.
    pub nested_kvm: Result<(), String>,
    /// Whether nested KVM worked when it was tried, or `None` if it has not been tried.
    pub kvm_trial: Option<kvm_trial::Outcome>,
    /// Finds the cores that a run would get, given the CPUs that it is pinned to, if any.
    pub cores: fn(Option<&Cpus>) -> Cores,
}

impl Machine {
    pub fn probe() -> io::Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let field = |name| {
            let line = cpuinfo.lines().find(|line| line.starts_with(name));
            line.and_then(|line| line.split_once(':')).map_or("", |(_, value)| value.trim())
        };
        let is_appliance = appliance::is_this_machine();
        let kvm = probe_kvm(field("flags"), is_appliance);
        let host = match Counters::vmstat()?.find("zbit_zero_pages") {
            Some(_) => kvm.clone().map(drop),
            None => Err("this machine does not run kernel-0sim".into()),
        };
        let address_bits = field("address sizes").split(' ').next().and_then(|n| n.parse().ok());
        let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
        let overcommit = fs::read_to_string("/proc/sys/vm/overcommit_memory").unwrap_or_default();
        let meminfo = Counters::meminfo()?;
        Ok(Self {
            memory: meminfo.get("MemTotal"),
            cpus: std::thread::available_parallelism()?.get() as u32,
            online: online.parse().unwrap_or_default(),
            cpu_model: field("model name").into(),
            address_bits: address_bits.unwrap_or(36),
            is_amd: field("vendor_id") == "AuthenticAMD",
            tsc_khz: Rate::measure().khz(),
            swap: meminfo.get("SwapTotal"),
            shadow_paging: [("kvm_intel", "ept"), ("kvm_amd", "npt")]
                .iter()
                .any(|&(module, name)| kvm == Ok(module) && flag(module, name) == Some(false))
                && flag("kvm", "mmio_caching") == Some(false),
            commit_room: (overcommit.trim() == "2")
                .then(|| meminfo.get("CommitLimit").saturating_sub(meminfo.get("Committed_AS"))),
            qemu: || qemu::version().ok().map(|(version, _)| version),
            is_appliance,
            host,
            nested_kvm: kvm.and_then(probe_nesting),
            kvm_trial: kvm_trial::remembered(),
            cores: |pin| Cores::choose("/sys/devices".as_ref(), &Cpus::allowed(), pin),
        })
    }
}

/// Checks that KVM is usable, and returns the name of the vendor's module. The CPU's flags are
/// checked first, since `/dev/kvm` cannot host a platform without VMX or SVM.
fn probe_kvm(flags: &str, is_appliance: bool) -> Result<&'static str, String> {
    let module = flags.split(' ').find_map(|flag| match flag {
        "vmx" => Some("kvm_intel"),
        "svm" => Some("kvm_amd"),
        _ => None,
    });
    let module = module.ok_or("this CPU offers neither VMX nor SVM")?;
    match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) if is_emulated() && flag(module, "tcg_errata").is_none() => {
            Err("this CPU is emulated by QEMU, and its kernel lacks the workarounds for that"
                .into())
        }
        Ok(_) => Ok(module),
        Err(error) if is_appliance && error.kind() == io::ErrorKind::PermissionDenied => {
            Err(appliance::NotAMember.to_string())
        }
        Err(error) => Err(format!("cannot open /dev/kvm: {error}; load {module}, join group kvm")),
    }
}

/// Whether the CPU is QEMU's, whose SVM has flaws that would now and then hang a target.
#[allow(unused_unsafe, reason = "safe only in Rust versions later than our oldest")]
fn is_emulated() -> bool {
    // SAFETY: every x86-64 CPU has CPUID, and answers any leaf.
    let vendor = unsafe { std::arch::x86_64::__cpuid(HYPERVISOR_LEAF) };
    [vendor.ebx, vendor.ecx, vendor.edx].map(u32::to_le_bytes).concat() == b"TCGTCGTCGTCG"
}

fn probe_nesting(module: &str) -> Result<(), String> {
    match flag(module, "nested") {
        Some(true) => Ok(()),
        _ => Err(format!("nesting is off; load {module} with nested=1")),
    }
}

fn flag(module: &str, name: &str) -> Option<bool> {
    let value = fs::read_to_string(format!("/sys/module/{module}/parameters/{name}")).ok()?;
    Some(value.starts_with(['Y', '1']))
}

/// Returns the folder for an embedded platform's disk. The default is `/var/tmp`, because `/tmp` is
/// often in RAM.
pub fn scratch_dir() -> PathBuf {
    std::env::var_os("TMPDIR").filter(|dir| !dir.is_empty()).unwrap_or("/var/tmp".into()).into()
}

/// Returns Linux's boot ID, which differs after each reboot.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
