//! A fuzz test: whatever bytes an agent sends, they pass from the session to the record without
//! harm.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::{fs, iter, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerosim_model::protocol::Event;
use zerosim_model::result::Record;
use zerosim_platform::session;
use zerosim_shared::agent::{Exit, FromAgent, FromJob, Job, KeptFiles};
use zerosim_shared::channel::{self, Sender};

use super::control_server::ControlServer;
use super::events::Input;
use super::progress::Progress;
use super::reader::Reader;
use super::record::Recorder;
use super::stdio::Output;
use super::verdict::Verdict;

fn message() -> impl Strategy<Value = FromAgent> {
    let text = || prop_oneof![any::<String>(), "(\\.\\./|\x1b|\n|/etc|é){0,9}"];
    let job = prop_oneof![
        any::<Vec<u8>>().prop_map(FromJob::Stdout),
        any::<Vec<u8>>().prop_map(FromJob::Stderr),
        text().prop_map(|text| FromJob::Exited(Exit::NotFound(text))),
        any::<u8>().prop_map(|signal| FromJob::Exited(Exit::Signal(signal))),
        Just(()).prop_map(|()| FromJob::WantsStdin),
    ];
    prop_oneof![
        (text(), any::<(Option<u64>, Option<u64>)>()).prop_map(
            |(kernel, (memory_bytes, text_address))| {
                FromAgent::Booted { kernel, memory_bytes, text_address }
            }
        ),
        any::<(u64, bool)>().prop_map(|(used_bytes, idle)| FromAgent::Pulse { used_bytes, idle }),
        any::<u64>().prop_map(FromAgent::Uptime),
        text().prop_map(FromAgent::Warning),
        text().prop_map(|folder| FromAgent::Kept(Some(KeptFiles {
            folder,
            left_files: 1,
            ..Default::default()
        }))),
        text().prop_map(|text| FromAgent::KernelLog(format!("BUG: {text}\n"))),
        (0..3u32, job).prop_map(|(id, message)| FromAgent::Job(id, message)),
    ]
}

/// Generates a stream of valid messages, with a few bytes changed.
fn stream() -> impl Strategy<Value = Vec<u8>> {
    (vec(message(), 1..20), vec(any::<(prop::sample::Index, u8)>(), 0..4)).prop_map(
        |(all, changes)| {
            let (near, far) = UnixStream::pair().unwrap();
            let sender = Sender::new(near);
            all.iter().for_each(|message| sender.send(message).unwrap());
            drop(sender);
            let mut bytes = Vec::new();
            std::io::copy(&mut &far, &mut bytes).unwrap();
            changes.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            bytes
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_stream_does_harm(bytes in stream()) {
        let (mut guest, agent) = UnixStream::pair()?;
        guest.write_all(&bytes)?;
        drop(guest);
        let (near, far) = UnixStream::pair()?;
        let session = thread::spawn(move || {
            let events = Sender::new(near);
            let ending = session::relay::agent(agent, &events, drop, drop, &Default::default(), (None, None));
            ending.map(|ending| events.send(&Event::Ended(ending)))
        });

        let (kept, progress) = (tempfile::tempfile()?, Progress::start(true));
        let null = fs::File::options().write(true).open("/dev/null")?;
        let (inputs, received) = mpsc::sync_channel(64);
        let main = Job::default();
        let reader = Reader {
            console: kept.try_clone()?,
            stdout: Output::new(kept.try_clone()?, &null, &progress)?,
            stderr: Output::new(kept.try_clone()?, &null, &progress)?,
            monitors: Vec::new(),
            stdin_requests: mpsc::sync_channel(1).0,
            server: ControlServer::new(inputs.clone(), main, Default::default(), false),
            inputs,
            profiler: None,
        };
        let reader = thread::spawn(move || reader.run(iter::from_fn(|| channel::receive(&mut &far).ok())));
        let mut recorder = Recorder::new(Record::default());
        for input in received {
            match input {
                Input::Event(Event::Agent(message)) => recorder.agent(&message),
                Input::Ended(ending, _) => recorder.record.message = Verdict::ended(ending, "").message,
                _ => {}
            }
        }
        prop_assert!(session.join().is_ok() && reader.join().is_ok());
        prop_assert!(kept.metadata()?.len() <= bytes.len() as u64);
        recorder.list_kernel_events();
        let Record { warnings, message, target, kernel_events, .. } = recorder.record;
        prop_assert!(warnings.len() <= 6);
        let events = kernel_events.iter().map(|event| &event.first_line);
        for text in warnings.iter().chain(&message).chain([&target.kernel]).chain(events) {
            prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
        }
    }
}
