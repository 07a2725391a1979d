//! Live progress and the closing summary, on stderr.
//!
//! On a terminal, progress is one line that keeps out of the way of the command's output. Anywhere
//! else it is a line for each phase, and one a minute.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use zerosim_model::budget::Gauge;
use zerosim_model::profile::{FLAME_GRAPH, FunctionRecord, ProfileRecord};
use zerosim_model::result::Record;
use zerosim_model::units::Unit;
use zerosim_shared::size::Size;
use zerosim_shared::sync::lock;
use zerosim_sys::terminal::in_background;

use crate::result_dir::ResultDir;

const LOG_INTERVAL: Duration = Duration::from_secs(60);
const MAX_FUNCTIONS_SHOWN: usize = 8;
const MAX_EVENTS_SHOWN: usize = 5;
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    BootingPlatform,
    BootingTarget,
    Running,
    Saving,
}

/// The phase, and whether a budget is low. A log gets a line when this changes.
type Topic = (Phase, bool);

#[derive(Default)]
struct Screen {
    /// Whether the progress line is on the screen.
    drawn: bool,
    /// The command has left a line unfinished, such as a prompt.
    mid_line: bool,
    closed: bool,
}

impl Screen {
    fn clear(&mut self) {
        if std::mem::take(&mut self.drawn) {
            print(CLEAR_LINE);
        }
    }
}

#[derive(Clone)]
pub struct Progress {
    screen: Arc<Mutex<Screen>>,
    lines: mpsc::SyncSender<(Topic, String)>,
}

impl Progress {
    /// Starts a thread that prints the progress, so that a stderr that nobody reads cannot hold up
    /// a Ctrl-C.
    pub fn start(quiet: bool) -> Self {
        let screen = Arc::new(Mutex::new(Screen { closed: quiet, ..Screen::default() }));
        let (lines, queue) = mpsc::sync_channel(1);
        let shared = screen.clone();
        std::thread::spawn(move || {
            if io::stderr().is_terminal() { draw(&shared, &queue) } else { log(&shared, &queue) }
        });
        Self { screen, lines }
    }

    pub fn update(&self, phase: Phase, record: &Record, low: Option<Gauge>) {
        let line =
            low.map_or_else(|| status_line(phase, record), |low| format!("0sim: warning: {low}"));
        let _ = self.lines.try_send(((phase, low.is_some()), line));
    }

    /// Takes our line off the screen while `write` puts `bytes` there.
    pub fn make_way_for<T>(&self, bytes: &[u8], write: impl FnOnce() -> T) -> T {
        let mut screen = lock(&self.screen);
        screen.clear();
        screen.mid_line = !bytes.ends_with(b"\n");
        write()
    }

    /// Shows no more progress, and leaves the cursor at the start of a line.
    pub fn close(&self) {
        let mut screen = lock(&self.screen);
        screen.clear();
        screen.closed = true;
        if std::mem::take(&mut screen.mid_line) && io::stderr().is_terminal() {
            print("\n");
        }
    }
}

fn print(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

fn draw(screen: &Mutex<Screen>, queue: &mpsc::Receiver<(Topic, String)>) {
    for (_, line) in queue {
        let mut screen = lock(screen);
        if !screen.closed && !screen.mid_line && !in_background(io::stderr()) {
            let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
            let width = if columns == 0 { 79 } else { usize::from(columns) - 1 };
            print(&format!("{CLEAR_LINE}{line:.width$}"));
            screen.drawn = true;
        }
    }
}

fn log(screen: &Mutex<Screen>, queue: &mpsc::Receiver<(Topic, String)>) {
    let mut last: Option<(Topic, Instant)> = None;
    for (topic, line) in queue {
        let due = last.is_none_or(|(old, at)| old != topic || at.elapsed() >= LOG_INTERVAL);
        if due && !lock(screen).closed {
            print(&format!("{line}\n"));
            last = Some((topic, Instant::now()));
        }
    }
}

fn status_line(phase: Phase, record: &Record) -> String {
    let wall = humantime::format_duration(Duration::from_secs(record.time.wall_s as u64));
    let target = Size(record.target.memory_bytes);
    let memory = &record.memory;
    let platform = format!(
        ", platform {}/{}",
        Size(memory.platform.platform_peak_bytes),
        Size(record.platform.memory_bytes)
    );
    let platform = if record.target.ground_truth { "" } else { &platform };
    match phase {
        Phase::BootingPlatform | Phase::BootingTarget if record.target.ground_truth => {
            format!("0sim: {wall}, booting a {target} target, with no platform")
        }
        Phase::BootingPlatform => {
            // A lasting platform may be running already.
            let verb = if record.platform.name.is_some() { "waiting for" } else { "starting" };
            format!("0sim: {wall}, {verb} the platform ({})", record.platform.engine)
        }
        Phase::BootingTarget if record.from.is_some() => {
            format!("0sim: {wall}, restoring a {target} target{platform}")
        }
        Phase::Saving => format!("0sim: {wall}, saving the target{platform}"),
        Phase::BootingTarget => {
            let compressed = Size(memory.platform.compressed_bytes);
            format!("0sim: {wall}, booting a {target} target, compressed {compressed}{platform}")
        }
        Phase::Running if memory.touched_bytes == 0 => {
            format!("0sim: {wall}, starting the command{platform}")
        }
        Phase::Running => format!(
            "0sim: {wall}, touched {}/{target}{platform}, target time {:.0}s",
            Size(memory.touched_bytes),
            record.time.target_s,
        ),
    }
}

fn profile_lines(profile: &ProfileRecord) -> Vec<String> {
    let time = |seconds| Unit::SECONDS.show(seconds);
    let ProfileRecord { subject, subject_s, functions, .. } = profile;
    let head =
        format!("profile  the {subject} took {}; {FLAME_GRAPH} has its stacks", time(*subject_s));
    let rows = functions.iter().take(MAX_FUNCTIONS_SHOWN).map(|function| {
        let FunctionRecord { name, in_kernel, own_s, share } = function;
        let place = if *in_kernel { " (kernel)" } else { "" };
        format!("         {:5.1}% {:>9}  {name}{place}", 100.0 * share, time(*own_s))
    });
    [head].into_iter().chain(rows).collect()
}

/// Prints the closing summary. With `quiet`, it prints only the reason why the run failed.
pub fn summarize(record: &Record, dir: &ResultDir, quiet: bool) {
    if let Some(message) = &record.message {
        print(&format!("0sim: {message}\n"));
    }
    if quiet {
        return;
    }
    for line in record.trace.iter().flat_map(|trace| trace.lines()) {
        print(&format!("0sim: trace    {line}\n"));
    }
    let (time, platform) = (&record.time, &record.memory.platform);
    let cost = format!(
        "; the platform used {} of {} and spilled {}",
        Size(platform.platform_peak_bytes),
        Size(record.platform.memory_bytes),
        Size(platform.spilled_bytes),
    );
    let cost = if record.target.ground_truth { "" } else { &cost };
    let mut lines = vec![
        format!(
            "time     {:.1}s in the target, {:.1}s hidden, {:.1}s on the wall",
            time.target_s, time.hidden_s, time.wall_s
        ),
        format!(
            "memory   {} of {} touched{cost}",
            Size(record.memory.touched_bytes),
            Size(record.target.memory_bytes),
        ),
    ];
    lines.insert(1, format!("clock    {}", record.clock.summary(time.peak_skew_s)));
    lines.extend(record.clock.doubts.iter().map(|doubt| format!("doubt    {doubt}")));
    let events = record.kernel_events.iter().take(MAX_EVENTS_SHOWN);
    lines.extend(events.map(|event| format!("kernel   {event}")));
    lines.extend(record.kept_files.iter().filter(|kept| kept.files > 0).map(|kept| {
        let (files, folder) = (super::record::files(kept.files, kept.bytes), &kept.folder);
        format!("files    what it wrote under the working directory is in {folder}/: {files}")
    }));
    lines.extend(record.profile.iter().flat_map(profile_lines));
    lines.extend(record.warnings.iter().map(|warning| format!("warning  {warning}")));
    lines.extend(record.saved.iter().map(|saved| format!("saved    {}", saved.path)));
    lines.push(format!("result   {}", dir.shown.display()));
    print(&lines.iter().flat_map(|line| ["0sim: ", line, "\n"]).collect::<String>());
}
