//! `0sim calibrate`: measures what an exit leaks on a platform, and stores the credit for later
//! runs.

use std::io::{self, Write};

use anyhow::{Result, bail};
use zerosim_model::clock::Calibration;
use zerosim_model::limits::MIN_TARGET;
use zerosim_model::protocol::{Control, Event};
use zerosim_model::settings::Platform;
use zerosim_model::spec::PlatformSpec;
use zerosim_platform::clock::leak;
use zerosim_runner::lasting::BOOT_LIMIT;
use zerosim_runner::visit::Visit;
use zerosim_runner::{calibrations, engine, trial};

/// A platform that is ready to be measured.
pub enum Subject {
    ThisMachine,
    Embedded(Box<Visit>),
}

impl Subject {
    pub fn reach(platform: &Platform) -> Result<Self> {
        Ok(match platform.swap {
            Some(_) => Self::Embedded(Visit::start(platform, BOOT_LIMIT)?.into()),
            None => Self::ThisMachine,
        })
    }

    fn fingerprint(&self) -> String {
        match self {
            Self::ThisMachine => leak::fingerprint(),
            Self::Embedded(visit) => visit.facts.fingerprint.clone(),
        }
    }

    pub fn calibrate(self) -> Result<Calibration> {
        let Self::Embedded(mut visit) = self else { return leak::calibrate() };
        match visit.ask(&Control::Calibrate)? {
            Event::Calibrated(calibration) => Ok(calibration),
            _ => bail!("the platform spoke out of turn"),
        }
    }
}

pub fn run(args: &PlatformSpec, if_needed: bool) -> Result<()> {
    let platform = engine::for_target(args, &trial::probe(args)?, MIN_TARGET, 1)?;
    let path = calibrations::prepare(platform.engine)?;
    let subject = Subject::reach(&platform)?;
    if if_needed
        && matches!(calibrations::find(platform.engine, &subject.fingerprint()), Ok(Some(_)))
    {
        return Ok(writeln!(io::stdout(), "the {} engine is calibrated already", platform.engine)?);
    }
    let calibration = subject.calibrate()?;
    let text = describe(&calibration);
    calibrations::write(&path, calibration)?;
    Ok(writeln!(
        io::stdout(),
        "{text}saved for the {} engine in {}",
        platform.engine,
        path.display()
    )?)
}

pub fn describe(calibration: &Calibration) -> String {
    let Calibration { leaks, tsc_khz, credit_cycles, .. } = calibration;
    let mut text =
        format!("{:12}{:>9}{:>9}  (cycles at {tsc_khz} kHz)\n", "exit", "least", "typical");
    for (kind, leak) in leaks {
        text += &format!("{kind:12}{:9}{:9}\n", leak.least, leak.typical);
    }
    text + &match credit_cycles {
        0 => "no credit is safe: this platform's exits vary too much\n".into(),
        _ => format!("credit {credit_cycles} cycles an exit; with it the TSC never stepped back\n"),
    }
}
