//! Decides the owners, inode numbers and times that a target sees.

use std::collections::HashMap;

use libc::stat64;
use rustix::fs::Stat;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};

use crate::nodes::Inode;
use crate::timeline::{SECOND, Time, Timeline};

/// The bits of an inode number that are left as they are. A number for its device goes above them.
const INODE_BITS: u32 = 48;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };

    pub fn of_this_process() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }
}

pub struct Presenter {
    pub timeline: Timeline,
    user: Owner,
    /// Whom the user's own files are shown to belong to.
    user_shown: Owner,
    /// The files that the target has given to another of its users. On disk they stay the user's.
    pub given: HashMap<Inode, Owner>,
    pub devices: HashMap<u64, u64>,
}

impl Presenter {
    pub fn new(user_shown: Owner) -> Self {
        Self {
            timeline: Timeline::default(),
            user: Owner::of_this_process(),
            user_shown,
            given: HashMap::new(),
            devices: HashMap::new(),
        }
    }

    fn real_owner(&self, stat: &Stat) -> Owner {
        Owner {
            uid: if stat.st_uid == self.user.uid { self.user_shown.uid } else { stat.st_uid },
            gid: if stat.st_gid == self.user.gid { self.user_shown.gid } else { stat.st_gid },
        }
    }

    pub fn owner(&self, stat: &Stat) -> Owner {
        self.given.get(&Inode::of(stat)).copied().unwrap_or_else(|| self.real_owner(stat))
    }

    pub fn give(&mut self, stat: &Stat, owner: Owner) {
        if owner == self.real_owner(stat) {
            self.deleted(stat);
        } else {
            self.given.insert(Inode::of(stat), owner);
        }
    }

    /// Forgets a file whose inode may now be used for another.
    pub fn deleted(&mut self, stat: &Stat) {
        self.given.remove(&Inode::of(stat));
    }

    /// A tree is one file system to the target, but may span several here, whose numbers overlap.
    pub fn inode_number(&mut self, device: u64, number: u64) -> u64 {
        let count = self.devices.len() as u64;
        number ^ (*self.devices.entry(device).or_insert(count) << INODE_BITS)
    }

    pub fn show(&mut self, stat: &Stat) -> stat64 {
        // SAFETY: `stat64` is plain data, valid when zeroed.
        let mut shown: stat64 = unsafe { std::mem::zeroed() };
        let Owner { uid, gid } = self.owner(stat);
        (shown.st_uid, shown.st_gid) = (uid, gid);
        shown.st_ino = self.inode_number(stat.st_dev, stat.st_ino);
        (shown.st_mode, shown.st_nlink, shown.st_rdev) =
            (stat.st_mode, stat.st_nlink, stat.st_rdev);
        (shown.st_size, shown.st_blocks, shown.st_blksize) =
            (stat.st_size, stat.st_blocks, stat.st_blksize);
        (shown.st_atime, shown.st_atime_nsec) = self.time(stat.st_atime, stat.st_atime_nsec);
        (shown.st_mtime, shown.st_mtime_nsec) = self.time(stat.st_mtime, stat.st_mtime_nsec);
        (shown.st_ctime, shown.st_ctime_nsec) = self.time(stat.st_ctime, stat.st_ctime_nsec);
        shown
    }

    fn time(&mut self, seconds: i64, nanoseconds: u64) -> (i64, i64) {
        let shown = self.timeline.show(Time::from(seconds) * SECOND + Time::from(nanoseconds));
        (shown.div_euclid(SECOND) as i64, shown.rem_euclid(SECOND) as i64)
    }
}
