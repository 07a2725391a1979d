//! The queue on disk: a file for each sweep, whose name says how far it has got.
//!
//! An appliance has one for all members, in a sticky folder. So the kernel says whose a job is, and
//! lets nobody else cancel it. Elsewhere each user has their own.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zerosim_sys::appliance::{self, QUEUE_DIR};
use zerosim_sys::files;

const FORMAT: u32 = 1;
/// The variables that a job keeps of its user's environment. They are few, because other members
/// can read the job.
const VARIABLES: [&str; 8] = [
    "HOME",
    "LANG",
    "PATH",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_STATE_HOME",
    "ZEROSIM_LIB",
    "ZEROSIM_QEMU",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The job is waiting, or is running if its file is locked.
    Waiting,
    Ended,
    Cancelled,
}

const STAGES: [(Stage, &str); 3] =
    [(Stage::Waiting, "waiting"), (Stage::Ended, "ended"), (Stage::Cancelled, "cancelled")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub id: u32,
    pub stage: Stage,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    format: u32,
    /// The sweep's directory.
    pub dir: PathBuf,
    pub environment: BTreeMap<String, String>,
}

impl Job {
    pub fn new(dir: &Path) -> Self {
        let variable = |name: &str| Some((name.into(), std::env::var(name).ok()?));
        let environment = VARIABLES.into_iter().filter_map(variable).collect();
        Self { format: FORMAT, dir: dir.into(), environment }
    }

    pub fn read(file: &File) -> Result<Self> {
        let job: Self = files::read_json(file).context("its file is damaged")?;
        ensure!(job.format <= FORMAT, "its format is {}; use a later 0sim", job.format);
        Ok(job)
    }
}

pub struct Spool {
    pub dir: PathBuf,
    pub is_shared: bool,
}

impl Spool {
    pub fn open() -> Result<Self> {
        if appliance::is_this_machine() {
            return match fs::read_dir(QUEUE_DIR) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    Err(appliance::NotAMember.into())
                }
                read => {
                    read.context(QUEUE_DIR).map(|_| Self { dir: QUEUE_DIR.into(), is_shared: true })
                }
            };
        }
        let dir = files::state_dir("queue")?;
        files::create_private_dir(&dir)
            .with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self { dir, is_shared: false })
    }

    /// Lists the jobs in the queue, oldest first.
    pub fn tickets(&self) -> io::Result<Vec<Ticket>> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (id, suffix) = name.to_str()?.split_once('.')?;
            let (stage, _) = STAGES.into_iter().find(|(_, known)| *known == suffix)?;
            Some(Ticket { id: id.parse().ok()?, stage }).filter(|&t| self.path(t) == entry.path())
        };
        let mut tickets: Vec<_> = fs::read_dir(&self.dir)?.flatten().filter_map(parse).collect();
        tickets.sort();
        Ok(tickets)
    }

    pub fn path(&self, ticket: Ticket) -> PathBuf {
        self.dir.join(format!("{}.{}", ticket.id, STAGES[ticket.stage as usize].1))
    }

    /// Returns the path of the file that holds what a job has printed.
    pub fn log(&self, job: &Job) -> PathBuf {
        job.dir.join("queue.log")
    }

    pub fn add(&self, job: &Job) -> Result<u32> {
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        serde_json::to_writer(&mut file, job)?;
        file.as_file().sync_all()?;
        loop {
            let last = self.tickets()?.last().map_or(0, |ticket| ticket.id);
            let id = last.checked_add(1).context("the queue has run out of numbers")?;
            match file.persist_noclobber(self.path(Ticket { id, stage: Stage::Waiting })) {
                Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
                added => return Ok(added.map(|_| files::sync_folder(&self.dir))?.map(|()| id)?),
            }
        }
    }

    pub fn advance(&self, ticket: Ticket, stage: Stage) -> io::Result<()> {
        fs::rename(self.path(ticket), self.path(Ticket { stage, ..ticket }))?;
        files::sync_folder(&self.dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_keep_their_order_and_their_numbers() {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool { dir: folder.path().into(), is_shared: false };
        for stray in ["07.waiting", "x.waiting", "3.other"] {
            fs::write(folder.path().join(stray), "").unwrap();
        }
        let add = || spool.add(&Job::new("/a".as_ref())).unwrap();
        assert_eq!([(); 10].map(|()| add()), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
        spool.advance(Ticket { id: 10, stage: Stage::Waiting }, Stage::Cancelled).unwrap();
        assert_eq!(add(), 11);
        assert_eq!(spool.tickets().unwrap()[9], Ticket { id: 10, stage: Stage::Cancelled });
    }
}
