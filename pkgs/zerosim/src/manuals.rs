//! Man pages and shell completions, made from the command line's definition.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{ArgGroup, Command, CommandFactory, ValueEnum};
use clap_mangen::Man;

use crate::cli::{Cli, Shell};

impl Shell {
    fn file(self) -> &'static str {
        match self {
            Self::Bash => "bash-completion/completions/0sim",
            Self::Zsh => "zsh/site-functions/_0sim",
            Self::Fish => "fish/vendor_completions.d/0sim.fish",
        }
    }

    fn completions(self, command: &Command) -> Vec<u8> {
        let generator = match self {
            Self::Bash => clap_complete::Shell::Bash,
            Self::Zsh => clap_complete::Shell::Zsh,
            Self::Fish => clap_complete::Shell::Fish,
        };
        let mut script = Vec::new();
        clap_complete::generate(generator, &mut visible(command), command.get_name(), &mut script);
        script
    }
}

pub fn print_completions(shell: Shell) -> Result<()> {
    Ok(std::io::stdout().write_all(&shell.completions(&Cli::command()))?)
}

/// Writes all man pages and completions under `share`, laid out as in `/usr/share`.
pub fn write_all(share: &Path) -> Result<()> {
    let command = Cli::command();
    for shell in Shell::value_variants() {
        write(&share.join(shell.file()), &shell.completions(&command))?;
    }
    let mut command = visible(&command).disable_help_subcommand(true);
    command.build();
    write_pages(&command, &share.join("man/man1"))
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    // clap_mangen's own synopsis lists the options without their values.
    let usage = command.clone().render_usage().to_string().replacen("Usage: ", "", 1);
    let man = Man::new(command.clone().override_usage(usage))
        // Use a blank date, since an empty one is dropped and the source would take its place.
        .date(" ")
        .source(concat!("0sim ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands");
    let mut page = Vec::new();
    man.render(&mut page)?;
    let page = String::from_utf8(page)?.replace(".SH EXTRA\n", ".SH NOTES\n");
    write(&folder.join(man.get_filename()), page.as_bytes())?;
    command.get_subcommands().try_for_each(|command| write_pages(command, folder))
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    path.parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a command without its hidden options and subcommands, which `clap_complete` would offer
/// and clap cannot remove.
fn visible(command: &Command) -> Command {
    let (hidden, shown): (Vec<_>, Vec<_>) =
        command.get_arguments().partition(|arg| arg.is_hide_set());
    let groups = command.get_groups().map(|group| {
        let members = group.get_args().filter(|id| shown.iter().any(|arg| arg.get_id() == *id));
        ArgGroup::new(group.get_id())
            .args(members)
            .multiple(group.clone().is_multiple())
            .required(group.is_required_set())
    });
    let mut copy = Command::new(command.get_name().to_owned())
        .visible_aliases(command.get_visible_aliases().map(str::to_owned))
        .args(shown.iter().copied())
        .groups(groups)
        // An empty group stands in for each hidden option, so that conflicts can still name it.
        .groups(hidden.iter().map(|arg| ArgGroup::new(arg.get_id())))
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(visible))
        .subcommand_required(command.is_subcommand_required_set());
    if let Some(version) = command.get_version() {
        copy = copy.version(version.to_owned());
    }
    if let Some(text) = command.get_about() {
        copy = copy.about(text.clone());
    }
    if let Some(text) = command.get_long_about() {
        copy = copy.long_about(text.clone());
    }
    if let Some(text) = command.get_after_long_help().or(command.get_after_help()) {
        copy = copy.after_help(text.clone());
    }
    copy
}

#[cfg(test)]
mod tests {
    use clap::arg;

    use super::*;

    fn nested() -> Command {
        let start = Command::new("start")
            .arg(arg!(--shown).conflicts_with("secret"))
            .arg(arg!(--secret).hide(true))
            .group(ArgGroup::new("all").args(["shown", "secret"]).multiple(true));
        let secret = Command::new("secret").hide(true);
        Command::new("0sim").subcommand(Command::new("platform").subcommands([start, secret]))
    }

    #[test]
    fn completions_leave_out_what_is_hidden_at_any_depth() {
        for shell in Shell::value_variants() {
            let script = String::from_utf8(shell.completions(&nested())).unwrap();
            assert!(script.contains("shown") && !script.contains("secret"), "{script}");
        }
    }

    #[test]
    fn a_nested_command_has_a_page() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = visible(&nested());
        command.build();
        write_pages(&command, folder.path()).unwrap();
        let page = std::fs::read_to_string(folder.path().join("0sim-platform-start.1")).unwrap();
        assert!(page.contains("0sim platform start") && !page.contains("secret"), "{page}");
    }
}
