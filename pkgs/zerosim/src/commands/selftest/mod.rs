//! `0sim selftest`: runs three small targets, and reports whether the platform hides its work from
//! them and keeps their memory. The report has all that it takes to understand a box from afar.

mod checks;
mod slow_memory;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use zerosim_model::clock::Calibration;
use zerosim_model::limits::MIN_TARGET;
use zerosim_model::spec::PlatformSpec;
use zerosim_platform::clock::leak;
use zerosim_runner::engine;
use zerosim_runner::result_dir::ResultDir;
use zerosim_sys::files::BadOut;
use zerosim_sys::machine::Machine;
use zerosim_sys::{say, status};

use self::checks::{ON_HOST_CLOCK, ON_TWO_VCPUS, ON_VIRTUAL_CLOCK, STALL, Tested};
use super::calibrate::{self, Subject};
use super::doctor;

/// The selftest's report. It prints each line as it is added, and keeps them all.
#[derive(Default)]
struct Report {
    text: String,
    has_failed: bool,
}

impl Report {
    fn add(&mut self, line: &str) -> Result<()> {
        self.text += &format!("{line}\n");
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }

    fn check(&mut self, name: &str, check: Result<String>) -> Result<()> {
        self.has_failed |= check.is_err();
        self.add(&doctor::line(name, &check, "FAIL"))
    }

    /// Adds an indented line that belongs to the check above it.
    fn detail(&mut self, text: &str) -> Result<()> {
        self.add(&format!("{:15}{text}", ""))
    }

    fn mitigations(&mut self, whose: &str, all: &[(String, String)]) -> Result<()> {
        self.check("flaws", Ok(format!("{whose} has {}, with these mitigations", all.len())))?;
        all.iter().try_for_each(|(flaw, state)| self.detail(&format!("{flaw}: {state}")))
    }
}

pub fn run(platform: &PlatformSpec, out: Option<&Path>) -> Result<u8> {
    let out = ResultDir::choose(out, Some("selftest"))?;
    let mut report = Report::default();
    report.add(&format!("0sim {} selftest", env!("CARGO_PKG_VERSION")))?;
    let checks = doctor::checks(platform)?;
    for (name, check) in &checks {
        report.add(&doctor::line(name, check, "FIX"))?;
    }
    if checks.iter().any(|(_, check)| check.is_err()) {
        return Ok(status::REFUSED);
    }
    fs::create_dir_all(&out).map_err(|error| BadOut(out.clone(), error))?;

    let credit = report_exits(platform, &mut report)?;
    let run = |name, options: &str, script| Tested::run(platform, &out.join(name), options, script);
    let hidden = run("virtual", &format!("--credit {credit} --stall {STALL}"), ON_VIRTUAL_CLOCK);
    let hidden = || hidden.as_ref().map_err(|error| anyhow!("{error:#}"));
    report.check("kernel", hidden().and_then(Tested::kernel))?;
    report.check("memory", hidden().and_then(Tested::memory))?;
    report.check("tsc", hidden().and_then(|run| run.tsc(credit)))?;
    report.check("clock", hidden().and_then(Tested::clock))?;
    if let Ok(run) = hidden() {
        report.detail(&format!("that run is {}", run.verdict()))?;
    }
    let control = run("host", &format!("--clock host --stall {STALL}"), ON_HOST_CLOCK);
    report.check("control", control.and_then(|run| run.control()))?;
    let several = run("vcpus", &format!("--credit {credit} --cpus 2"), ON_TWO_VCPUS);
    report.check("vcpus", several.and_then(|run| run.vcpus()))?;
    match slow_memory::obstacle(platform)? {
        Some(why) => report.add(&doctor::line("slow", &Err(anyhow!(why)), "skip"))?,
        None => report.check("slow", slow_memory::check(platform, &out))?,
    }
    report.add(if report.has_failed { "FAILED" } else { "passed" })?;

    let path = out.join("report.txt");
    fs::write(&path, report.text).with_context(|| format!("cannot write {}", path.display()))?;
    say!("0sim: this report and the logs are in {}", out.display());
    Ok(report.has_failed.into())
}

/// Reports the mitigations and what each kind of exit costs. Gives the credit that is safe, and
/// leaves the stored calibration as it is.
fn report_exits(args: &PlatformSpec, report: &mut Report) -> Result<u64> {
    report.mitigations("this machine", &leak::mitigations())?;
    let subject = Subject::reach(&engine::for_target(args, &Machine::probe()?, MIN_TARGET, 1)?);
    if let Ok(Subject::Embedded(visit)) = &subject {
        report.mitigations("the platform", &visit.facts.mitigations)?;
    }
    match subject.and_then(Subject::calibrate) {
        Ok(calibration @ Calibration { credit_cycles, .. }) => {
            report.check("exits", Ok("each adds this to the clock of a tiny guest".into()))?;
            calibrate::describe(&calibration).lines().try_for_each(|line| report.detail(line))?;
            Ok(credit_cycles)
        }
        Err(error) => report.check("exits", Err(error)).map(|()| 0),
    }
}
