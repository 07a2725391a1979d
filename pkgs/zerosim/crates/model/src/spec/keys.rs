//! The options of a run as the keys of a file. Each key becomes arguments of `0sim run`, so a file
//! and the command line cannot come to mean different things.

use anyhow::{Result, anyhow, bail, ensure};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, Args, Command, CommandFactory, FromArgMatches, ValueHint};
use zerosim_shared::suggest;
use zerosim_sys::toml_file;

use super::{PlatformSpec, RunSpec};

/// The options that no file may set, because whatever starts a run from a file decides them.
const NOT_FOR_FILES: [&str; 8] =
    ["detach", "dry-run", "name", "out", "quiet", "save", "stall", "tty"];

/// A kind of file that describes runs.
#[derive(Clone, Copy)]
pub enum Place {
    Sweep,
    DeclaredTarget,
}

/// The keys that one kind of file may and may not have.
pub struct Keys {
    place: Place,
    allowed: Vec<Key>,
    forbidden: Vec<Key>,
}

pub struct Key {
    pub name: String,
    option: Arg,
}

impl Keys {
    pub fn of(place: Place) -> Self {
        let platform = PlatformSpec::augment_args(Command::new(""));
        let is_allowed = |Key { name, option }: &Key| match place {
            _ if NOT_FOR_FILES.contains(&name.as_str()) => false,
            Place::Sweep => name != "fail-if",
            // A declared target always runs on the appliance, so it cannot choose a platform. It
            // has `environment` in place of `env`.
            Place::DeclaredTarget => {
                !["platform", "ground-truth", "credit", "env"].contains(&name.as_str())
                    && platform.get_arguments().all(|other| other.get_id() != option.get_id())
            }
        };
        let command = RunSpec::command();
        let (allowed, forbidden) = command.get_arguments().map(Key::new).partition(is_allowed);
        Self { place, allowed, forbidden }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Key> {
        self.allowed.iter()
    }

    /// Looks a key up by name, or fails with a suggestion. `own` lists the file's other keys, which
    /// are candidates for the suggestion too.
    pub fn find(&self, name: &str, own: &[&str]) -> Result<&Key> {
        if let Some(key) = self.iter().find(|key| key.name == name) {
            return Ok(key);
        }
        let place = match self.place {
            Place::Sweep => "a sweep",
            Place::DeclaredTarget => "a declared target",
        };
        ensure!(self.forbidden.iter().all(|key| key.name != name), "{place} cannot set {name}");
        let known = self.iter().map(|key| key.name.as_str());
        let meant = match name {
            "size" | "sizes" | "mem" | "ram" => suggest::this("memory"),
            "vcpus" | "cores" => suggest::this("cpus"),
            "args" | "arguments" | "cmdline" => suggest::this("append"),
            _ => suggest::nearest(name, known.chain(own.iter().copied())),
        };
        let meant = meant.unwrap_or("; the keys are the options of 0sim run".into());
        bail!("there is no key {name:?}{meant}")
    }
}

impl Key {
    pub fn new(option: &Arg) -> Self {
        let name = option.get_long().unwrap_or(option.get_id().as_str());
        Self { name: name.into(), option: option.clone() }
    }

    pub fn option(&self) -> &Arg {
        &self.option
    }

    pub fn takes_list(&self) -> bool {
        matches!(self.option.get_action(), ArgAction::Append)
    }

    pub fn is_path(&self) -> bool {
        self.option.get_value_hint() == ValueHint::AnyPath
    }

    /// Returns the arguments of `0sim run` that set this key to `words`. The arguments for a
    /// command start with `--`, and a command that is not a list is run as a line of bash.
    pub fn arguments(&self, words: &[String], is_list: bool) -> Result<Vec<String>> {
        let (name, text) = (&self.name, words.join(" "));
        toml_file::check_text(&text)?;
        Ok(match self.option.get_action() {
            ArgAction::SetTrue => match text.trim().to_ascii_lowercase().as_str() {
                "true" => vec![format!("--{name}")],
                "false" => Vec::new(),
                _ => bail!("{name} is true or false"),
            },
            _ if !self.option.is_positional() => {
                words.iter().map(|word| format!("--{name}={word}")).collect()
            }
            _ if text.trim().is_empty() => bail!("the command is empty"),
            _ if is_list => [&["--".into()], words].concat(),
            _ => ["--", "bash", "-c", &text].map(Into::into).into(),
        })
    }
}

fn try_parse(args: &[String]) -> Result<RunSpec, clap::Error> {
    let matches = RunSpec::command().try_get_matches_from(["run".to_owned()].iter().chain(args))?;
    let mut spec = RunSpec::from_arg_matches(&matches)?;
    spec.note_given(&matches);
    Ok(spec)
}

/// Parses the arguments of a single key. Returns `None` if its value is good, but it requires
/// another option.
pub fn parse_alone(args: &[String]) -> Result<Option<RunSpec>> {
    match try_parse(args) {
        Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => Ok(None),
        _ => parse(args).map(Some),
    }
}

/// Parses arguments of `0sim run`. An error gives only the reason, since clap's usage text makes no
/// sense for a file.
pub fn parse(args: &[String]) -> Result<RunSpec> {
    try_parse(args).map_err(|error| {
        let get = |kind| error.get(kind).map(ToString::to_string);
        match (error.kind(), std::error::Error::source(&error), get(ContextKind::ValidValue)) {
            (_, Some(reason), _) => anyhow!("{reason}"),
            (ErrorKind::InvalidValue, _, Some(valid)) if !valid.is_empty() => {
                anyhow!("expected one of {valid}")
            }
            _ => {
                let text = error.to_string();
                let reason = text.trim_start_matches("error: ").split("\n\n").next();
                anyhow!(
                    "{}",
                    reason.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
                )
            }
        }
    })
}
