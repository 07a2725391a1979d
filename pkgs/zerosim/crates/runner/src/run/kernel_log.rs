//! Finds a kernel's reports of trouble in its log.
//!
//! The log comes two ways. The console has it even when the target has hung, but only down to the
//! console's level. The agent has all of it, but only while the target still runs programs.

use zerosim_model::result::kernel_events::{self, KernelEvent, Kind};
use zerosim_model::text::tame;

use crate::console::{self, MAX_TRACE_LINES};

const MAX_LISTED: usize = 20;
/// The most bytes that are kept of a line. Linux prints none this long.
const MAX_LINE: usize = 2048;
const CALL_TRACE: &str = "Call Trace:";

#[derive(Default)]
pub struct KernelLog {
    pub console: Scanner,
    pub agent: Scanner,
}

impl KernelLog {
    /// Returns the events in order of time. Those of each kind come from the source that has seen
    /// more of that kind.
    pub fn events(&self) -> Vec<KernelEvent> {
        let of_kind = |kind| {
            let all = [&self.console, &self.agent].map(|scanner| scanner.events_of(kind));
            let fullness = |events: &Vec<KernelEvent>| {
                let traces = events.iter().flat_map(|event| &event.trace).map(String::len);
                (kernel_events::count(events, kind), traces.sum::<usize>())
            };
            all.into_iter().max_by_key(fullness).unwrap_or_default()
        };
        let mut events: Vec<_> = Kind::ALL.into_iter().flat_map(of_kind).collect();
        events.sort_by(|a, b| a.target_s.total_cmp(&b.target_s));
        events
    }
}

/// The lines of the latest report so far.
#[derive(Default)]
struct Report {
    /// The index of the report's event. It is `None` for the OOM killer's report, whose event comes
    /// only after its trace.
    event: Option<usize>,
    lines: Vec<String>,
    has_trace: bool,
    /// Whether the report may have several traces. An RCU stall has one for its own thread, and one
    /// for each CPU that holds it up.
    has_several: bool,
    is_over: bool,
}

impl Report {
    fn trace(&self) -> Option<String> {
        let last_frame = self.lines.iter().rposition(|line| line.starts_with(' '))?;
        self.has_trace.then(|| tame(&self.lines[..=last_frame].join("\n")))
    }

    /// Adds a line, unless the report is over. A trace ends at the first line that is not indented,
    /// not counting the registers of an interrupt.
    fn add(&mut self, line: &str) {
        if self.is_over || console::is_noise(line) {
            return;
        }
        self.is_over = self.lines.len() == MAX_TRACE_LINES
            || (self.has_trace
                && !self.has_several
                && !line.starts_with(' ')
                && !line.starts_with("RIP:"));
        if !self.is_over {
            self.has_trace |= line == CALL_TRACE;
            self.lines.push(line.into());
        }
    }
}

#[derive(Default)]
pub struct Scanner {
    unfinished: Vec<u8>,
    follows_rule: bool,
    /// The time of the latest line. When a panic prints the log again, lines up to this time are
    /// skipped.
    latest_s: f64,
    is_replay: bool,
    events: Vec<KernelEvent>,
    report: Option<Report>,
}

impl Scanner {
    /// Scans more bytes of the log. `now_s` is the target time for lines that have none of their
    /// own.
    pub fn feed(&mut self, bytes: &[u8], now_s: f64) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece.iter().take(MAX_LINE - self.unfinished.len()));
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unfinished);
                self.scan(String::from_utf8_lossy(&line).trim_end(), now_s);
            }
        }
    }

    fn events_of(&self, kind: Kind) -> Vec<KernelEvent> {
        let mut events = self.events.clone();
        if let Some(report @ Report { event: Some(index), .. }) = &self.report {
            events[*index].trace = report.trace();
        }
        events.retain(|event| event.kind == kind);
        events
    }

    fn scan(&mut self, line: &str, now_s: f64) {
        let (time_s, line) = console::split_time(line);
        let kind =
            kind_of(line, std::mem::replace(&mut self.follows_rule, line.starts_with("====")));
        // A panic in a quiet boot prints the whole log again.
        if self.is_replay && time_s.is_some_and(|time_s| time_s <= self.latest_s) {
            return;
        }
        self.is_replay |= line.contains(console::PANIC);
        self.latest_s = time_s.unwrap_or(self.latest_s);

        match kind {
            Some(Kind::Bug) if self.is_in_oops() && !line.starts_with("BUG: ") => {}
            Some(kind) => self.begin(kind, time_s.unwrap_or(now_s), line),
            None if line.contains(" invoked oom-killer:") => {
                self.close_report();
                self.open_report(None);
            }
            None => {}
        }
        if let Some(report) = &mut self.report {
            report.add(line);
        }
    }

    /// Whether an oops has just begun. One has up to three headlines close together, which make a
    /// single event.
    fn is_in_oops(&self) -> bool {
        self.report.as_ref().is_some_and(|report| {
            let is_bug = report.event.is_some_and(|index| self.events[index].kind == Kind::Bug);
            is_bug && !report.has_trace && report.lines.len() <= 8
        })
    }

    fn begin(&mut self, kind: Kind, target_s: f64, line: &str) {
        let earlier_trace = self.close_report();
        let listed = self.events.iter_mut().filter(|event| event.kind == kind).nth(MAX_LISTED - 1);
        if let Some(last) = listed {
            last.count += 1;
            return;
        }
        let trace = earlier_trace.filter(|_| kind == Kind::OomKill);
        self.events.push(KernelEvent { kind, target_s, first_line: tame(line), trace, count: 1 });
        if kind != Kind::OomKill {
            self.open_report(Some(self.events.len() - 1));
        }
    }

    fn open_report(&mut self, event: Option<usize>) {
        let has_several = event.is_some_and(|index| self.events[index].kind == Kind::RcuStall);
        self.report = Some(Report { event, has_several, ..Report::default() });
    }

    /// Ends the current report, and gives its trace to its event. If it has no event yet, the trace
    /// is returned.
    fn close_report(&mut self) -> Option<String> {
        let report = self.report.take()?;
        let Some(index) = report.event else { return report.trace() };
        self.events[index].trace = report.trace();
        None
    }
}

/// Returns the kind of event that a line starts, if any. A `WARNING:` counts only if it names a
/// function, or follows a rule of `=` as lockdep's do. Any other is only advice.
fn kind_of(line: &str, follows_rule: bool) -> Option<Kind> {
    let has = |parts: &[&str]| parts.iter().all(|part| line.contains(part));
    let starts = |starts: &[&str]| starts.iter().any(|start| line.starts_with(start));
    Some(match () {
        () if starts(&["INFO: task "]) && has(&[" blocked ", "for more than"]) => Kind::HungTask,
        () if has(&["BUG: soft lockup"]) => Kind::SoftLockup,
        () if has(&["Watchdog detected hard LOCKUP"]) => Kind::HardLockup,
        () if has(&["INFO: rcu_", " stall"]) => Kind::RcuStall,
        () if starts(&["WARNING: "]) && (follows_rule || has(&[" at ", "0x"])) => Kind::Warn,
        () if starts(&console::FAULTS) || starts(&["UBSAN: "]) => Kind::Bug,
        () if has(&["Killed process ", "total-vm:"]) => Kind::OomKill,
        () => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "CPU: 0 PID: 7\nRAX: 00\nCall Trace:\n <TASK>\n ? stale+0x1/0x2\n \
                         culprit+0x1/0x2\n </TASK>\nlater\n";
    const WARN: &str = "WARNING: CPU: 0 PID: 7 at mm/gup.c:12 follow+0x1/0x2";
    const KILL: &str = "Out of memory: Killed process 81 (tail) total-vm:2kB, anon-rss:1kB";

    fn timed(text: &str) -> String {
        text.lines().map(|line| format!("[    2.500000] {line}\r\n")).collect()
    }

    fn scan(console: &str, agent: &str) -> Vec<KernelEvent> {
        let mut log = KernelLog::default();
        console.as_bytes().chunks(7).for_each(|piece| log.console.feed(piece, 9.0));
        log.agent.feed(agent.as_bytes(), 9.0);
        log.events()
    }

    #[test]
    fn each_report_is_one_event_with_its_own_trace() {
        for (kind, start) in [
            (Kind::HungTask, "INFO: task dd:90 blocked for more than 120 seconds."),
            (Kind::SoftLockup, "watchdog: BUG: soft lockup - CPU#0 stuck for 26s! [a:1]"),
            (Kind::HardLockup, "watchdog: Watchdog detected hard LOCKUP on cpu 1"),
            (Kind::RcuStall, "rcu: INFO: rcu_preempt self-detected stall on CPU"),
            (Kind::RcuStall, "rcu: INFO: rcu_sched detected stalls on CPUs/tasks:"),
            (Kind::Warn, WARN),
            (Kind::Warn, "WARNING: mm/gup.c:12 at follow+0x1/0x2, CPU#0: a/7"),
            (Kind::Warn, "======\nWARNING: possible circular locking dependency detected"),
            (Kind::Bug, "BUG: kernel NULL pointer dereference, address: 0\nOops: Oops: 0002 [#1]"),
            (Kind::Bug, "kernel BUG at mm/slub.c:1!\nOops: invalid opcode: 0000 [#1]"),
            (Kind::Bug, "BUG: sleeping function called from invalid context at a.c:1"),
        ] {
            let events = scan(&timed(&format!("{start}\n{TRACE}")), "");
            let [event] = &events[..] else { panic!("{start}: {events:?}") };
            assert_eq!((event.kind, event.target_s, event.count), (kind, 2.5, 1), "{start}");
            assert_eq!(Some(&*event.first_line), start.lines().find(|l| !l.starts_with('=')));
            let end = "CPU: 0 PID: 7\nCall Trace:\n <TASK>\n culprit+0x1/0x2\n </TASK>";
            assert!(event.trace.as_ref().unwrap().ends_with(end), "{event:?}");
        }
    }

    #[test]
    fn only_a_stall_has_more_than_one_trace() {
        for (start, traces) in [("rcu: INFO: rcu_sched self-detected stall on CPU", 2), (WARN, 1)] {
            let events = scan(&timed(&format!("{start}\n{TRACE}{TRACE}")), "");
            assert_eq!(events[0].trace.as_ref().unwrap().matches("culprit").count(), traces);
        }
    }

    #[test]
    fn advice_is_no_event() {
        let log = "Spectre V2 : WARNING: eBPF is on\nWARNING: Persistent clock is off\nDEBUG: x";
        assert_eq!(scan(&timed(log), ""), []);
    }

    #[test]
    fn the_agent_adds_what_a_quiet_console_lacks_and_nothing_counts_twice() {
        let whole = format!("{WARN}\n{TRACE}tail invoked oom-killer: order=0\n{TRACE}{KILL}");
        let events = scan(&timed(KILL), &timed(&whole));
        assert_eq!(kernel_events::tally(&events).unwrap(), "1 warn, 1 oom-kill");
        assert_eq!(events[1].first_line, KILL);
        assert!(events[1].trace.as_ref().unwrap().starts_with("tail invoked"));

        let replayed = format!("{whole}\nKernel panic - not syncing: x\n{whole}");
        assert_eq!(scan(&timed(&replayed), ""), events);
    }

    #[test]
    fn a_line_may_have_no_time_or_its_callers_number() {
        assert_eq!(scan(&format!("{WARN}\n"), "")[0].target_s, 9.0);
        assert_eq!(scan(&format!("[    1.250000][    T7] {WARN}\n"), "")[0].target_s, 1.25);
    }

    #[test]
    fn a_storm_is_counted_and_does_not_crowd_out_other_kinds() {
        let events = scan("", &timed(&(format!("{WARN}\n{TRACE}").repeat(1000) + KILL)));
        assert_eq!(kernel_events::tally(&events).unwrap(), "1000 warn, 1 oom-kill");
        assert_eq!(events.len(), MAX_LISTED + 1);
    }
}
