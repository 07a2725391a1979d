//! `0sim scale`: makes a sweep over sizes with profiles, and has it analysed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::builder::Resettable;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, CommandFactory};
use serde_json::{Value, json};
use zerosim_analysis::scale::{self, MIN_SIZES, Over, ScaleError, ScaleFormat};
use zerosim_model::digests;
use zerosim_model::spec::RunSpec;
use zerosim_model::spec::keys::Key;
use zerosim_runner::preflight::PreflightError;
use zerosim_sys::{say, status};

use super::sweep::{self, Job, Mode};

/// At this interval, a function with 1% of a run of 2 s has some 80 samples.
const INTERVAL: &str = "250us";
const MEMORIES: [&str; 5] = ["4G", "8G", "16G", "32G", "64G"];
const CPUS: [&str; 5] = ["1", "2", "4", "8", "16"];
/// The options of a run that are this command's own.
const OWN: [&str; 2] = ["out", "dry-run"];

#[derive(Args)]
#[command(mut_args = as_shown)]
pub struct ScaleArgs {
    /// The sizes to run, at least four [default: 4G,8G,16G,32G,64G, or 1,2,4,8,16 vCPUs]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    sizes: Vec<String>,
    /// The size to predict for [default: 16T, or 256 vCPUs]
    #[arg(long, value_name = "SIZE")]
    to: Option<String>,
    /// What the sizes are of [default: memory]
    #[arg(long, value_enum, ignore_case = true)]
    over: Option<Over>,
    /// How often to run each size
    #[arg(long, value_name = "N", default_value_t = 2)]
    repeats: u32,
    /// How to print the prediction
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: ScaleFormat,
    /// Add the runs to the queue, and return
    #[arg(long, conflicts_with_all = ["slurm", "dry_run"])]
    queue: bool,
    /// Send the runs to Slurm as a job array, and return
    #[arg(long, conflicts_with = "dry_run")]
    slurm: bool,
    #[command(flatten)]
    run: RunSpec,
    /// The options of a run that were given, as the keys and values of a sweep file.
    #[arg(skip)]
    given: Vec<(String, Value)>,
    /// An option that was given, and that only matters to runs which are yet to be made.
    #[arg(skip)]
    for_new_runs: Option<String>,
}

/// Leaves most of a run's options out of the help, and rewords the rest.
fn as_shown(option: Arg) -> Arg {
    match option.get_id().as_str() {
        "out" => option.help(
            "The sweep's directory [default: one in ./0sim-results, named after the options]",
        ),
        "dry_run" => option.help("Print the runs that are missing, and make none"),
        // Options may follow a directory, so a command that has some must come after `--`.
        "command" => option
            .trailing_var_arg(false)
            .help("The command and its arguments, or the directory of a sweep that has profiles"),
        "workload" => option,
        // Every run has a profile, without `--profile`.
        "profile_interval" => option.requires(Resettable::Reset).help(format!(
            "The mean target time between two samples of a vCPU [default: {INTERVAL}]"
        )),
        "sizes" | "to" | "over" | "repeats" | "format" | "queue" | "slurm" => option,
        _ => option.hide(true),
    }
}

impl ScaleArgs {
    /// Keeps a run's options as they were typed, from the matches that this was made of.
    pub fn note_given(&mut self, matches: &ArgMatches) {
        for option in RunSpec::command().get_arguments() {
            let (id, key) = (option.get_id().as_str(), Key::new(option));
            if matches.value_source(id) == Some(ValueSource::CommandLine)
                && !OWN.contains(&&*key.name)
            {
                let words = matches.get_raw(id).into_iter().flatten();
                let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
                let value = if key.takes_list() { json!(words) } else { json!(words.concat()) };
                self.given.push((key.name, value));
            }
        }
        let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        let own = ["sizes", "repeats", "queue", "slurm", "out", "dry_run"].into_iter();
        let of_runs = self.given.iter().map(|(key, _)| &**key).filter(|key| *key != "command");
        self.for_new_runs =
            of_runs.chain(own.filter(is_given)).next().map(|id| id.replace('_', "-"));
    }

    /// The options as the lines of a sweep file. JSON's strings and lists are TOML's too.
    fn options(&self, over: Over) -> Result<String, ScaleError> {
        let mut options =
            vec![("profile".into(), json!(true)), ("profile-interval".into(), json!(INTERVAL))];
        for (key, value) in &self.given {
            if key == over.key() {
                return Err(ScaleError::Needless(key.clone(), "--sizes sets it"));
            }
            options.retain(|(default, _): &(String, _)| default != key);
            options.push((key.clone(), value.clone()));
        }
        let line = |(key, value): &(String, Value)| {
            format!("{key} = {value}\n").replace('\x7f', "\\u007f")
        };
        Ok(options.iter().map(line).collect())
    }

    fn sizes(&self, over: Over) -> Result<Vec<&str>, ScaleError> {
        let mut sizes: Vec<_> = self.sizes.iter().map(|size| size.trim()).collect();
        if sizes.is_empty() {
            sizes.extend(if over == Over::Memory { MEMORIES } else { CPUS });
        }
        let parse = |&text: &&str| {
            over.goal(Some(text)).map_err(|why| ScaleError::BadSize {
                option: "--sizes",
                text: text.into(),
                why,
            })
        };
        let distinct =
            sizes.iter().map(parse).collect::<Result<std::collections::HashSet<_>, _>>()?;
        if distinct.len() < MIN_SIZES { Err(ScaleError::TooFewSizes) } else { Ok(sizes) }
    }
}

pub fn run(args: &ScaleArgs) -> Result<u8> {
    let analyse = |dir: &Path| scale::analyse(dir, args.over, args.to.as_deref(), args.format);
    if let [word] = &args.run.command[..] {
        let path = Path::new(word);
        if path.is_dir() {
            if let Some(key) = &args.for_new_runs {
                return Err(ScaleError::Needless(key.clone(), "the runs have been made").into());
            }
            return analyse(path).map(|()| 0);
        }
        // A mistyped directory would be run at every size. A checkpoint has files of its own.
        let is_local = path.is_relative() && word.as_encoded_bytes().contains(&b'/');
        if is_local && args.run.from.is_none() && !path.exists() {
            return Err(ScaleError::Missing(path.display().to_string()).into());
        }
    }

    let over = args.over.unwrap_or(Over::Memory);
    scale::goal(over, args.to.as_deref())?;
    let (options, sizes) = (args.options(over)?, json!(args.sizes(over)?));
    let mode = match (args.queue, args.slurm, args.run.dry_run) {
        (true, ..) => Mode::Queue,
        (_, true, _) => Mode::Slurm(&[]),
        (.., true) => Mode::List,
        _ => Mode::Here,
    };
    let cwd = std::env::current_dir().map_err(PreflightError::NoCwd)?;
    // The sizes are no part of the name, so that more of them can be added to the same sweep.
    let stem =
        format!("scale-{:.8}", digests::of_bytes(format!("{options}{}", over.key()).as_bytes()));
    let job = Job {
        shown: PathBuf::from("the sweep of these options"),
        // There is no such file. Its folder is where the runs start.
        path: cwd.join("0sim scale"),
        stem,
        text: format!(
            "{options}repeats = {}\n\n[matrix]\n{} = {sizes}\n",
            args.repeats,
            over.key()
        ),
        out: args.run.out.as_deref(),
    };
    let (status, dir) = sweep::start(&job, mode)?;
    match mode {
        Mode::Here if status != status::INTERRUPTED => analyse(&dir)?,
        Mode::Queue | Mode::Slurm(_) => {
            let (dir, to) = (dir.to_string_lossy(), args.to.iter().flat_map(|to| ["--to", to]));
            let words = shlex::try_join([&*dir].into_iter().chain(to))?;
            say!("0sim: when the runs are done: 0sim scale {words}")
        }
        _ => {}
    }
    Ok(status)
}
