//! All that a target reads and writes on the user's machine: the user's files, the result, the
//! shares and the scratch disk. The platform has no access to any of them, and passes requests here.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use zerosim_files::{Owner, Server};
use zerosim_model::budget::Budget;
use zerosim_model::protocol::{Asker, Control, DiskRequest, MAX_DISK_TRANSFER, Space};
use zerosim_platform::budget;
use zerosim_shared::channel::Sender;
use zerosim_shared::files::{Change, RESULT, pack};
use zerosim_shared::sync::lock;

use super::restore::Restore;
use crate::checkpoint::{Draft, Index};
use crate::preflight::Settings;
use crate::result_dir::ResultDir;

const SPACE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Storage {
    files: Mutex<Server>,
    outbox: File,
    /// The scratch disk's file, and its size.
    disk: Option<(File, u64)>,
    /// The folders whose file systems must not fill.
    watched: Vec<(Budget, File)>,
    /// What has been written to the files, and to the disk. Reading these never waits for either.
    written: [AtomicU64; 2],
}

fn open(folder: &Path) -> Result<File> {
    let opened =
        rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    Ok(opened.with_context(|| format!("cannot open {}", folder.display()))?.into())
}

impl Storage {
    pub fn new(settings: &Settings, dir: &ResultDir) -> Result<Arc<Self>> {
        // Each file that the target has open in a share is open here too.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let outbox = dir.create_outbox()?;
        let mut watched = vec![(Budget::Results, outbox.try_clone()?)];
        let backing = settings.platform.backing.iter().flat_map(|folder| open(folder.as_ref()));
        watched.extend(backing.map(|folder| (Budget::Backing, folder)));
        let shares = settings.setup.shares.iter().map(|share| open(share.as_ref()));
        let writable =
            [Ok(outbox.try_clone()?)].into_iter().chain(shares).map(|folder| Ok(folder?.into()));
        let owner =
            if settings.job.user.is_some() { Owner::of_this_process() } else { Owner::ROOT };
        let files =
            Server::new(open("/".as_ref())?.into(), writable.collect::<Result<_>>()?, owner)?;

        let make_disk = |size| dir.create_scratch_disk(size).map(|file| (file, size));
        let disk = settings.target.scratch_disk.map(make_disk).transpose();
        let disk = disk.context("cannot make the scratch disk")?;
        Ok(Arc::new(Self {
            files: Mutex::new(files),
            outbox,
            disk,
            watched,
            written: Default::default(),
        }))
    }

    /// Adds all that a target which stands still needs of this to a checkpoint. A command that
    /// `is_running` goes on with its whole result, and otherwise only open files are carried over.
    pub fn save(&self, draft: &mut Draft, index: &mut Index, is_running: bool) -> io::Result<()> {
        let (files, data) = (lock(&self.files), &mut draft.data);
        let (saved, nameless) = files.save()?;
        index.server = data.add_value(&saved)?;
        index.nameless =
            nameless.iter().map(|file| data.add_file(file)).collect::<Result<_, _>>()?;
        let wanted = (!is_running).then(|| files.paths_in_use(RESULT));
        index.outbox = data.add_outbox(&self.outbox, wanted)?;
        index.disk = self.disk.as_ref().map(|(file, _)| data.add_file(file)).transpose()?;
        Ok(())
    }

    pub fn restore(&self, Restore { checkpoint, index }: &Restore) -> Result<()> {
        let data = &checkpoint.data;
        data.read_outbox(&index.outbox, &self.outbox)?;
        if let Some(((file, _), saved)) = self.disk.as_ref().zip(index.disk.as_ref()) {
            data.read_file(saved, file)?;
        }
        let copy = |saved| {
            let file = tempfile::tempfile_in(zerosim_sys::files::short_path(&self.outbox))?;
            data.read_file(saved, &file).map(|()| file)
        };
        let nameless = index.nameless.iter().map(copy).collect::<Result<Vec<_>>>()?;
        Ok(lock(&self.files).restore(data.read_value(&index.server)?, &nameless)?)
    }

    pub fn changes(&self) -> Vec<Change> {
        lock(&self.files).changes()
    }

    /// Starts a thread that answers the requests for files which are sent to it.
    pub fn serve_files(self: &Arc<Self>, session: Sender<Control>) -> mpsc::SyncSender<Vec<u8>> {
        self.serve(Asker::Files, session, |storage, mut request: Vec<u8>| {
            let mut files = lock(&storage.files);
            let reply = files.answer(&mut request);
            storage.written[0].store(files.written_bytes(), Ordering::Relaxed);
            Ok(pack(reply))
        })
    }

    pub fn serve_disk(self: &Arc<Self>, session: Sender<Control>) -> mpsc::SyncSender<DiskRequest> {
        self.serve(Asker::Disk, session, Self::use_disk)
    }

    fn serve<T: Send + 'static>(
        self: &Arc<Self>,
        asker: Asker,
        session: Sender<Control>,
        answer: fn(&Self, T) -> io::Result<Vec<u8>>,
    ) -> mpsc::SyncSender<T> {
        let ((sender, requests), storage) = (mpsc::sync_channel(1), self.clone());
        thread::spawn(move || {
            requests.iter().try_for_each(|request| {
                let errno = |error: io::Error| error.raw_os_error().unwrap_or(libc::EIO);
                let answer = answer(&storage, request).map(Into::into).map_err(errno);
                session.send(&Control::Answer(asker, answer))
            })
        });
        sender
    }

    fn use_disk(&self, request: DiskRequest) -> io::Result<Vec<u8>> {
        let (file, size) = self.disk.as_ref().ok_or(io::ErrorKind::NotFound)?;
        match request {
            DiskRequest::Read { offset, length: length @ ..=MAX_DISK_TRANSFER } => {
                let mut data = vec![0; length as usize];
                file.read_exact_at(&mut data, offset).map(|()| data)
            }
            DiskRequest::Write { offset, data }
                if offset.saturating_add(data.len() as u64) <= *size =>
            {
                self.written[1].fetch_add(data.len() as u64, Ordering::Relaxed);
                file.write_all_at(&data, offset).map(|()| Vec::new())
            }
            DiskRequest::Discard { offset, length } => {
                // A discard is only a hint, and not every file system can punch holes.
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let _ = fallocate(file, hole, offset, length.into());
                Ok(Vec::new())
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    /// Starts a thread that keeps the platform's guard told of the room that is left here.
    pub fn report_space(self: Arc<Self>, session: Sender<Control>) {
        thread::spawn(move || {
            while session.send(&Control::Space(self.space())).is_ok() {
                thread::sleep(SPACE_INTERVAL);
            }
        });
    }

    pub fn space(&self) -> Space {
        let gauges = self.watched.iter().flat_map(|(budget, at)| budget::file_system(*budget, at));
        Space {
            // Some file systems do not tell their size.
            gauges: gauges.filter(|gauge| gauge.total > 0).collect(),
            written_bytes: self.written.iter().map(|bytes| bytes.load(Ordering::Relaxed)).sum(),
        }
    }
}
