"""An apt of our own, which knows more of Debian's suites than this machine does."""

import subprocess

SUITES = {
    "Debian": ["bookworm-backports", "trixie", "trixie-updates"],
    "Debian-Security": ["bookworm-security", "trixie-security"],
}


def prepare(folder):
    """Reads those suites from this machine's mirrors. Returns the options that apt then needs."""
    command = ["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"]
    targets = subprocess.check_output(command, text=True)
    mirrors = dict(line.rsplit(" ", 1) for line in targets.splitlines())
    keyring = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    lines = [
        f"deb {keyring} {mirrors[label]} {suite} main\n"
        for label, suites in SUITES.items()
        for suite in suites
    ]
    (folder / "sources.list").write_text("".join(lines))
    (folder / "lists/partial").mkdir(parents=True)
    options = [
        f"-oDir::Etc::SourceList={folder}/sources.list",
        "-oDir::Etc::SourceParts=/dev/null",
        f"-oDir::State::Lists={folder}/lists",
        f"-oDir::Cache={folder}",
    ]
    subprocess.run(["apt-get", *options, "update", "-qq", "--error-on=any"], check=True)
    return options
