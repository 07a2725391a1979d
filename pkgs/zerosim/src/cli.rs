//! Defines the command line of `0sim`, from which its help, man pages and completions are made.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use zerosim_analysis::compare::CompareArgs;
use zerosim_analysis::export::ExportArgs;
use zerosim_analysis::report::ReportArgs;
use zerosim_model::spec::{PlatformSpec, RunSpec};
use zerosim_runner::operate::exec::ExecArgs;
use zerosim_shared::size::Size;
use zerosim_sys::appliance::SETTINGS_FILE;

use crate::commands::platform::PlatformCommand;
use crate::commands::scale::ScaleArgs;
use crate::commands::status::StatusArgs;
use crate::commands::sweep::SweepArgs;
use crate::queue::QueueArgs;

const EXIT_STATUS: &str = "\
Exit status: the command's own, or
  1         a --fail-if matched
  2         bad arguments, or a target that cannot work here
  123       the target panicked, or ran out of its own memory
  124       timeout
  125       the simulator failed, or a budget ran out
  126, 127  the command is not executable, or not found
  130       interrupted";

/// Run a Linux machine with terabytes of RAM on a small box
#[derive(Parser)]
#[command(name = "0sim", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log each step on stderr; ZEROSIM_LOG takes a filter instead, such as zerosim_sys=debug
    #[arg(short, long, global = true, help_heading = "Logging")]
    pub verbose: bool,
}

impl Cli {
    /// Parses this process's arguments, or ends it.
    pub fn read() -> Self {
        let matches = Self::command().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        match (&mut cli.command, matches.subcommand()) {
            (Command::Run(spec), Some((_, matches))) => spec.note_given(matches),
            (Command::Scale(args), Some((_, matches))) => args.note_given(matches),
            _ => {}
        }
        cli
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Boot a target, run a command in it, and pass its input, output and exit status through
    #[command(after_help = EXIT_STATUS)]
    Run(Box<RunSpec>),
    /// Profile a command at several sizes, and name the function that will not scale
    #[command(after_help = "It also takes the options of `0sim run` that a sweep can set.\n\
                            Exit status: as for `0sim sweep`")]
    Scale(Box<ScaleArgs>),
    /// Make a matrix of runs from one file, or those of them that are missing
    #[command(after_help = "Exit status: 0 all runs are ok, 1 some failed, 2 a bad file, \
                            125 some have no result, 130 interrupted")]
    Sweep(SweepArgs),
    /// List the sweeps in the queue
    Queue(QueueArgs),
    /// Say whether two sets of runs differ, and by how much
    Compare(CompareArgs),
    /// Plot runs, as one HTML page and as SVG files
    Report(ReportArgs),
    /// Write runs in the files of another tool
    Export(ExportArgs),
    /// List the targets, what each is doing, and what their platforms have left
    Status(StatusArgs),
    /// Print a target's kernel console, and follow it until the target ends
    Console {
        /// [default: the only target that runs]
        name: Option<String>,
    },
    /// Run another command in a target
    #[command(after_help = "Exit status: the command's own, or 2 if there is no such target, \
                            or 125 if the target ended first")]
    Exec(ExecArgs),
    /// End targets, and wait until their results are written
    Stop {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Save a running target, which goes on, for `0sim run --from`
    #[command(after_help = "Exit status: 0 saved, 2 there is no such target or DIR exists, \
                            125 it could not be saved")]
    Checkpoint {
        /// The target
        name: String,
        /// A new folder
        dir: PathBuf,
    },
    /// Let a paused target go on, once there is room
    #[command(after_help = "Exit status: 0 it runs, 2 there is no such target, 125 no room yet")]
    Resume {
        /// [default: the only target that runs]
        name: Option<String>,
    },
    /// Attach gdb to a target's kernel; its clock stands while it is stopped
    Gdb {
        /// [default: the only target that runs]
        name: Option<String>,
        /// The kernel's symbols [default: its tree's vmlinux, or else its /proc/kallsyms]
        #[arg(long, value_name = "FILE")]
        vmlinux: Option<PathBuf>,
        /// More arguments for gdb
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Press a magic SysRq key on a target's console, and print what its kernel answers
    Sysrq {
        /// The target
        name: String,
        /// Such as t for all tasks, w for blocked ones, l for the vCPUs or m for memory
        #[arg(value_parser = zerosim_runner::operate::sysrq::key)]
        key: u8,
    },
    /// Print the backtrace of each of a target's vCPUs, even if it has hung
    Stacks {
        /// [default: the only target that runs]
        name: Option<String>,
    },
    /// Manage embedded platforms that outlast a run, and that targets share
    #[command(subcommand)]
    Platform(PlatformCommand),
    /// Say what this machine can simulate, how large, and what to fix
    Doctor(PlatformSpec),
    /// Check that this machine hides its work from a target and keeps its memory
    #[command(after_help = "Exit status: 0 passed, 1 failed, 2 could not start")]
    Selftest {
        /// Where to keep the report and the logs [default: a new folder in ./0sim-results]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        platform: PlatformSpec,
    },
    /// Measure what each exit adds to a target's clock, so that later runs leave it out
    Calibrate {
        /// Do nothing if it has been done for this processor and kernel
        #[arg(long)]
        if_needed: bool,
        #[command(flatten)]
        platform: PlatformSpec,
    },
    /// Check an appliance's settings file, without looking at the machine
    Check {
        #[arg(default_value = SETTINGS_FILE)]
        file: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// What a platform's systemd units call
    #[command(subcommand, hide = true)]
    Internal(Internal),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

#[derive(Subcommand)]
pub enum Internal {
    /// Start a session for each port that this embedded platform is given
    Serve,
    /// Be that session, on standard input
    Session,
    /// Watch the budgets, and pause targets
    Guard,
    /// Set up or grow swap as the settings say, or else on this blank disk
    SwapOn {
        #[arg(long, env = "ZEROSIM_SWAP_DISK", requires = "size")]
        disk: Option<PathBuf>,
        /// The volume's virtual size
        #[arg(long, env = "ZEROSIM_SWAP_SIZE", requires = "disk")]
        size: Option<Size>,
    },
    /// Run a target of the settings file
    RunDeclared { name: String },
    /// Save it, if the appliance is shutting down and it is to survive that
    StopDeclared { name: String },
    /// Wait for a run to end, and finish its result if it has not
    Recover { result: PathBuf },
    /// Finish the results that targets of the settings file have left unfinished
    RecoverDeclared,
    /// Start the targets that are new there, and stop those that are gone
    Reconcile,
    /// Publish the metrics, again and again
    Monitor,
    /// Run the queue's sweeps
    Queue,
    /// Run the one whose file is on standard input
    Queued { id: u32 },
    /// Run the cells of a sweep that belong to one task of a job array
    SweepTask { dir: PathBuf, task: usize },
    /// Write the man pages and the completions, laid out as under /usr/share
    Manuals { share_dir: PathBuf },
    /// Print docs/commands.md
    Reference,
    /// Print modules/target-keys.json
    TargetKeys,
}
