//! The cgroups that systemd delegates to the guard: its own, and one for each target.

use std::path::{Path, PathBuf};
use std::{fs, io};

use zerosim_model::budget::Holdings;
use zerosim_shared::procfs::Counters;

const ROOT: &str = "/sys/fs/cgroup";
/// The name of the guard's own cgroup. It must match `DelegateSubgroup=` in the guard's unit.
const OWN: &str = "guard";

pub struct Tree(PathBuf);

#[derive(PartialEq)]
pub struct Cgroup(PathBuf);

fn cgroup_of(process: impl std::fmt::Display) -> io::Result<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{process}/cgroup"))?;
    let path = lines.lines().find_map(|line| line.strip_prefix("0::/"));
    Ok(Path::new(ROOT).join(path.ok_or_else(|| io::Error::other("no cgroup v2"))?))
}

impl Tree {
    pub fn take() -> io::Result<Self> {
        let own = cgroup_of("self")?;
        let tree = own.parent().filter(|_| own.ends_with(OWN)).ok_or(io::ErrorKind::NotFound)?;
        // Targets get equal shares of the CPUs, however many vCPUs each has.
        fs::write(tree.join("cgroup.subtree_control"), "+memory +cpu")?;
        fs::write(own.join("cpu.weight"), "10000")?;
        fs::write(own.join("memory.swap.max"), "0")?;
        Ok(Self(tree.into()))
    }

    /// Moves a process into a free target cgroup, unless it is in one already. Cgroups are reused
    /// and never removed, because the page cache charged to a removed one would keep it in memory,
    /// and each run would leak one.
    pub fn adopt(&self, pid: u32, is_held: impl Fn(&Cgroup) -> bool) -> io::Result<Cgroup> {
        let current = cgroup_of(pid)?;
        if current.parent() == Some(&self.0) && !current.ends_with(OWN) {
            return Ok(Cgroup(current));
        }
        let mut all = (0..).map(|number| Cgroup(self.0.join(format!("target{number}"))));
        let cgroup = all.find(|cgroup| {
            !is_held(cgroup) && cgroup.counters("cgroup.events").get("populated") == 0
        });
        let cgroup = cgroup.ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(&cgroup.0)?;
        cgroup.thaw()?;
        cgroup.write("cgroup.procs", &pid.to_string()).map(|()| cgroup)
    }
}

impl Cgroup {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    fn counters(&self, name: &str) -> Counters {
        self.read(name).into()
    }

    fn write(&self, name: &str, value: &str) -> io::Result<()> {
        fs::write(self.0.join(name), value)
    }

    pub fn holdings(&self) -> Holdings {
        let (stat, pressure) = (self.counters("memory.stat"), self.read("memory.pressure"));
        let number = |text: &str| text.trim().parse::<u64>().unwrap_or(0);
        let compressed = stat.get("zswapped");
        Holdings {
            resident: stat.get("anon"),
            kernel: stat.get("kernel"),
            compressed,
            pool: stat.get("zswap"),
            spilled: number(&self.read("memory.swap.current")).saturating_sub(compressed),
            written: 0,
            stalled: pressure.rsplit_once("total=").map_or(0, |(_, total)| number(total)),
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.read("cgroup.freeze").trim() == "1"
    }

    /// Freezes the target. Unless `may_swap` is set, this also keeps reclaim from pushing its
    /// window out to a disk that is nearly full.
    pub fn freeze(&self, may_swap: bool) -> io::Result<()> {
        self.write("cgroup.freeze", "1")?;
        self.write("memory.swap.max", if may_swap { "max" } else { "0" })
    }

    pub fn thaw(&self) -> io::Result<()> {
        self.write("memory.swap.max", "max")?;
        self.write("cgroup.freeze", "0")
    }
}
