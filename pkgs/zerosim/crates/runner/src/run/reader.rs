//! Deals with a session's events. It handles the streams, such as the console and the command's output,
//! and passes the other events to the main thread.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, mpsc};

use zerosim_model::profile::Report;
use zerosim_model::protocol::Event;
use zerosim_shared::agent::{FromAgent, FromJob, MAIN_JOB};
use zerosim_shared::mappings::MAX_CHANGES;
use zerosim_shared::monitor::Source;

use super::control_server::ControlServer;
use super::events::Input;
use super::stdio::Output;
use super::verdict::Stop;
use crate::profiler::{News, Profiler};
use crate::result_dir::LateLog;

/// How much of the console's end is kept in memory. It is enough for a panic and its trace.
const CONSOLE_TAIL: usize = 64 << 10;

pub struct Reader {
    pub console: File,
    pub stdout: Output,
    pub stderr: Output,
    pub monitors: Vec<(Source, LateLog)>,
    pub stdin_requests: mpsc::SyncSender<()>,
    pub inputs: mpsc::SyncSender<Input>,
    pub server: Arc<ControlServer>,
    pub profiler: Option<Profiler>,
}

impl Reader {
    pub fn run(mut self, events: impl Iterator<Item = Event>) -> Option<()> {
        let (mut tail, mut has_booted) = (Vec::new(), false);
        for event in events {
            has_booted |= matches!(event, Event::Agent(FromAgent::Booted { .. }));
            let input = match event {
                Event::Console(bytes) | Event::Agent(FromAgent::BootLog(bytes)) => {
                    tail.extend(&bytes);
                    if tail.len() > 2 * CONSOLE_TAIL {
                        tail.drain(..tail.len() - CONSOLE_TAIL);
                    }
                    let saved = self.console.write_all(&bytes).map_err(Stop::cannot_save);
                    let stop = Stop::from_console(&tail, bytes.len()).or(saved.err());
                    Some(stop.map_or(Input::Event(Event::Console(bytes)), Input::Stop))
                }
                // These are the last of a run that has been saved.
                Event::Agent(FromAgent::Samples(..) | FromAgent::Mappings(_)) if !has_booted => {
                    None
                }
                Event::Profile(Report::Lingering) => {
                    self.tell_profiler(News::Report(Report::Lingering));
                    Some(Input::Event(event))
                }
                Event::Profile(report) => self.tell_profiler(News::Report(report)),
                Event::Agent(FromAgent::Mappings(changes)) if changes.len() > MAX_CHANGES => None,
                Event::Agent(FromAgent::Mappings(changes)) => {
                    self.tell_profiler(News::Mappings(changes))
                }
                Event::Agent(FromAgent::ModulesChanged) => self.tell_profiler(News::ModulesChanged),
                Event::Agent(FromAgent::Parked) => {
                    self.server.parked();
                    Some(Input::Event(event))
                }
                Event::Saving(part) => {
                    self.server.pass_to_saver(part);
                    None
                }
                Event::Agent(FromAgent::Samples(source, rows)) => {
                    let mut files = self.monitors.iter_mut().filter(|(asked, _)| *asked == source);
                    let saved = files.try_for_each(|(_, file)| file.append(rows.as_bytes()));
                    saved.map_err(Stop::cannot_save).err().map(Input::Stop)
                }
                Event::Agent(FromAgent::Job(MAIN_JOB, message)) => self.main_job(message),
                Event::Agent(FromAgent::Job(id, message)) => {
                    self.server.pass_to_job(id, message);
                    None
                }
                Event::Gdb(bytes) => {
                    self.server.pass_to_debugger(&bytes);
                    None
                }
                Event::Ended(ending) => {
                    Some(Input::Ended(ending, String::from_utf8_lossy(&tail).into()))
                }
                Event::Gone => break,
                event => Some(Input::Event(event)),
            };
            if let Some(input) = input {
                self.inputs.send(input).ok()?;
            }
        }
        self.inputs.send(Input::Disconnected).ok()
    }

    fn tell_profiler(&self, news: News) -> Option<Input> {
        self.profiler.as_ref()?.tell(news);
        None
    }

    fn main_job(&mut self, message: FromJob) -> Option<Input> {
        match message {
            FromJob::Stdout(bytes) => self.stdout.write(&bytes).err().map(Input::Stop),
            FromJob::Stderr(bytes) => self.stderr.write(&bytes).err().map(Input::Stop),
            FromJob::WantsStdin => self.stdin_requests.try_send(()).ok().and(None),
            // The session reports the main job's exit as `Event::Ended` instead.
            FromJob::Exited(_) => None,
        }
    }
}
