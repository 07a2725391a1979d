//! Multiplies a sweep file out into its cells, and refuses it if any could not run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use zerosim_model::digests::{self, Digests};
use zerosim_model::limits;
use zerosim_model::spec::RunSpec;
use zerosim_model::spec::keys::{parse, parse_alone};
use zerosim_model::sweep::{ARM, Cell, Labels, Setup};
use zerosim_runner::{checkpoint, kernel, preflight};
use zerosim_shared::suggest;

use super::file::{Axis, Choice, Setting, SweepFile};
use super::setup;

/// The axes that say what is being measured. Cells that differ only in other axes are the arms of a
/// comparison.
const QUESTION: [&str; 5] = ["workload", "command", "memory", "cpus", "nodes"];
/// The most tasks in a job array. It keeps within Slurm's default `MaxArraySize`.
const MAX_TASKS: usize = 1000;

/// A check that refuses a run which cannot work where the cells are to run. It returns the run's
/// digests, if they are needed.
pub type Check<'a> = &'a mut dyn FnMut(&RunSpec) -> Result<Option<Digests>>;

/// One choice from each axis, with all that it sets.
struct Variant<'a> {
    labels: Labels,
    settings: Vec<&'a Setting>,
}

/// Returns the cells in the order to run them: each variant once, with arms side by side, and then
/// all again for each repeat. Paths are taken from the working directory.
pub fn cells(file: &SweepFile, check: Check) -> Result<Vec<Cell>> {
    let choices = file.axes.iter().flat_map(|axis| &axis.choices);
    let mut kernels = HashMap::new();
    for setting in file.common.iter().chain(choices.flat_map(|choice| &choice.settings)) {
        let Setting { key, line, shown, .. } = setting;
        let place = || format!("line {line}: {key} = {shown:?}");
        if let Some(path) =
            parse_alone(&setting.args).with_context(place)?.and_then(|args| args.kernel)
        {
            if !kernels.contains_key(&path) {
                kernels.insert(path.clone(), find_kernel(&path).with_context(place)?);
            }
        }
    }

    let mut round = Vec::new();
    for variant in variants(file) {
        let (args, digests) = variant.check(check).with_context(|| variant.place())?;
        let setup = file.setup.as_ref().map(|command| variant.setup(command, &args, check));
        round.push(Cell {
            setup: setup.transpose().with_context(|| variant.place())?,
            labels: variant.labels.clone(),
            args: variant.args(),
            kernel_digest: args.kernel.and_then(|path| kernels.get(&path).cloned()),
            digests,
            ..Cell::default()
        });
    }
    let mut cells: Vec<_> = (1..=file.repeats)
        .flat_map(|repeat| round.iter().map(move |cell| (repeat, cell)))
        .map(|(repeat, cell)| Cell { repeat, ..cell.clone() })
        .collect();
    cells.iter_mut().for_each(|cell| cell.name = cell.name_with(&cell.identity()));
    number_tasks(&mut cells);
    Ok(cells)
}

fn variants(file: &SweepFile) -> Vec<Variant<'_>> {
    let mut axes: Vec<_> = file.axes.iter().collect();
    axes.sort_by_key(|Axis { name, .. }| {
        (!QUESTION.contains(&name.as_str()), name == ARM, name == "kernel")
    });
    let mut variants = vec![Variant { labels: Vec::new(), settings: file.common.iter().collect() }];
    for axis in axes {
        let pairs = variants.iter().flat_map(|old| axis.choices.iter().map(move |new| (old, new)));
        variants = pairs.map(|(old, new)| old.with(&axis.name, new)).collect();
    }
    variants
}

impl<'a> Variant<'a> {
    fn with(&self, axis: &str, choice: &'a Choice) -> Self {
        let is_kept = |old: &&Setting| choice.settings.iter().all(|new| new.key != old.key);
        let kept = self.settings.iter().copied().filter(is_kept);
        let settings = kept.chain(&choice.settings).collect();
        let label = (axis.into(), choice.label.clone());
        Self { labels: self.labels.iter().cloned().chain([label]).collect(), settings }
    }

    /// Returns the arguments for `0sim run`, in an order that does not depend on the file's.
    fn args(&self) -> Vec<String> {
        let mut settings = self.settings.clone();
        settings.sort_by_key(|setting| (setting.key == "command", &setting.key));
        settings.iter().flat_map(|setting| setting.args.clone()).collect()
    }

    fn check(&self, check: Check) -> Result<(RunSpec, Option<Digests>)> {
        let mut args = parse(&self.args())?;
        checkpoint::adopt(&mut args, "".as_ref())?;
        if args.command.is_empty() && args.workload.is_none() && args.from.is_none() {
            bail!("there is nothing to run; give a workload or a command");
        }
        limits::check_target_anywhere(args.memory.0)?;
        preflight::check_anywhere(&args)?;
        check(&args).map(|digests| (args, digests))
    }

    /// The run that prepares the machine of `run`, which is this variant's.
    fn setup(&self, command: &Setting, run: &RunSpec, check: Check) -> Result<Setup> {
        ensure!(!run.ground_truth, "the ground truth cannot start from a setup's checkpoint");
        let args = setup::arguments(&self.args(), run, &command.args);
        let mut spec = parse(&args)?;
        checkpoint::adopt(&mut spec, "".as_ref())?;
        // It is never made here, so it only makes the checks those of a run that saves.
        spec.save = Some(Path::new("/nonexistent").join("checkpoint"));
        preflight::check_anywhere(&spec)?;
        Ok(Setup { digests: check(&spec)?, args })
    }

    /// Lists all the variant's settings with their lines, for an error. Any of them, or several
    /// together, may have caused it.
    fn place(&self) -> String {
        let mut settings = self.settings.clone();
        settings.sort_by_key(|setting| setting.line);
        let place = |s: &&Setting| format!("{} = {:.40?} (line {})", s.key, s.shown, s.line);
        match &settings.iter().map(place).collect::<Vec<_>>()[..] {
            [] => "line 1".into(),
            places => format!("with {}", places.join(", ")),
        }
    }
}

/// Assigns each cell a task of a job array. The arms of a comparison share one, so that a cluster
/// runs them on one box.
fn number_tasks(cells: &mut [Cell]) {
    let question = |cell: &Cell| -> Labels {
        cell.labels.iter().filter(|(axis, _)| QUESTION.contains(&axis.as_str())).cloned().collect()
    };
    let groups = cells.chunk_by_mut(|a, b| a.repeat == b.repeat && question(a) == question(b));
    for (index, group) in groups.enumerate() {
        group.iter_mut().for_each(|cell| cell.task = index % MAX_TASKS);
    }
}

fn find_kernel(path: &Path) -> Result<String> {
    if path.exists() {
        return kernel_digest(path);
    }
    if path.starts_with("~") {
        bail!("there is no such file; write the path in full, without ~");
    }
    let missing = path.ancestors().take_while(|p| !Path::new(".").join(p).exists()).last();
    let missing = missing.unwrap_or(path);
    let folder = Path::new(".").join(missing.parent().unwrap_or(missing));
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let names: Vec<_> = names.map(|name| name.to_string_lossy().into_owned()).collect();
    let name = missing.file_name().unwrap_or_default().to_string_lossy();
    let meant = suggest::nearest(&name, names.iter().map(String::as_str));
    let meant = meant.unwrap_or("; a path starts from the sweep file's folder".into());
    bail!("there is no {}{meant}", missing.display())
}

pub fn kernel_digest(path: &Path) -> Result<String> {
    let file = kernel::main_file(path)?;
    ensure!(file.is_file(), "it is not a plain file");
    Ok(digests::of_file(&file)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> Result<Vec<Cell>, String> {
        let cells = SweepFile::parse(text).and_then(|file| cells(&file, &mut |_| Ok(None)));
        cells.map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn arms_alternate_and_share_a_task() {
        let text = "workload = 'touch'\nrepeats = 2\nappend = 'x'\n[arms.b]\n[arms.a]\nappend = 'y'\n\
                    [matrix]\nmemory = ['2G', '1G']";
        let cells = expand(text).unwrap();
        let order: Vec<_> = cells.iter().map(|cell| (cell.to_string(), cell.task)).collect();
        let round = |repeat: usize| {
            [("2G", "b", 0), ("2G", "a", 0), ("1G", "b", 1), ("1G", "a", 1)].map(
                |(size, arm, task)| {
                    (format!("memory={size}, arm={arm} #{repeat}"), task + 2 * (repeat - 1))
                },
            )
        };
        assert_eq!(order, [round(1), round(2)].concat());
        assert_eq!(cells[1].args, ["--append=y", "--memory=2G", "--workload=touch"]);
    }

    /// If this changes, every sweep that users have finished would run again.
    #[test]
    fn a_cells_name_depends_only_on_what_decides_its_result() {
        let name = |text: &str| expand(text).unwrap()[0].name.clone();
        let first = name("workload = 'touch'\ncpus = 2\n[matrix]\nmemory = ['1G']");
        assert_eq!(first, "1G-fdfb315bf4-1");
        let same = "CPUS=2\nrepeats=9\ntimeout='1h'\nworkload='touch'\nmatrix.memory=['1G','2G']";
        assert_eq!(name(same), first);
        assert_ne!(name("workload = 'touch'\ncpus = 4\n[matrix]\nmemory = ['1G']"), first);
        let digests = Digests { kernel: "1".into(), ..Digests::default() };
        let cell = Cell { digests: Some(digests), ..Cell::default() };
        assert_eq!(cell.identity(), "07760ef6aa");
        assert!(name("command = 'ls'\n[arms.'../../a b']").starts_with("a-b-"));
    }

    #[test]
    fn an_option_may_need_another() {
        let text = "command = 'ls'\nslow-disk = 'latency=1ms'";
        assert!(expand(text).unwrap_err().contains("--scratch-disk"));
        assert_eq!(expand(&format!("{text}\nscratch-disk = '1G'")).unwrap().len(), 1);
    }

    #[test]
    fn bad_values_have_their_line() {
        for (text, message) in [
            (
                "[matrix]\nmemory = [\n'1G',\n512]",
                "line 4: memory = \"512\": a size needs a unit: did",
            ),
            ("engine = 'exat'", "line 1: engine = \"exat\": expected one of auto, host, kvm"),
            ("workload = 'tuoch'", "did you mean touch?"),
            (
                "\nkernel = 'Cargo.tom'",
                "line 2: kernel = \"Cargo.tom\": there is no Cargo.tom; did you mean Cargo.toml?",
            ),
            ("kernel = 'srcs/bzImage'", "there is no srcs; did you mean src?"),
            ("kernel = 'src'", "is it a built kernel tree?"),
            ("kernel = '~/linux'", "without ~"),
            ("cpus = 2", "there is nothing to run"),
            ("command = 'ls'\nworkload = 'touch'", "cannot be used with"),
            ("command = 'ls'\nmemory = '99T'", "memory = \"99T\" (line 2): a target of 99T cannot"),
        ] {
            let error = expand(text).unwrap_err();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
