//! The folder that a target has as `$ZEROSIM_OUT`.
//!
//! It lies inside the result directory, so nothing that a command does there can harm the logs or
//! `result.json`. While the run lasts, the result directory has a link to each of its entries. When
//! the run ends, the entries move up into the result directory, unless their names are taken.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use zerosim_model::settings::OUTBOX;
use zerosim_shared::agent::RESULT_DIR;
use zerosim_sys::files;

/// The most entries that get a link while the run lasts. Any more appear only when it ends.
const MAX_LINKS: usize = 1000;
/// How deep [`make_links_relative`] goes. Links in deeper folders are left as they are.
const MAX_DEPTH: usize = 64;

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn is_our_link(entry: &fs::DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_symlink())
        && fs::read_link(entry.path())
            .is_ok_and(|to| to == Path::new(OUTBOX).join(entry.file_name()))
}

/// Links each entry of the outbox into the result directory. A file that the user has put in the
/// result directory is moved to the outbox, for the target to see, unless `is_ours` claims its
/// name.
pub fn mirror(result: &Path, is_ours: impl Fn(&str) -> bool) {
    // Follow no link: a target that shares a folder above could have put one in the outbox's place.
    let Ok(outbox) = files::open_folder(&result.join(OUTBOX)) else { return };
    let outbox = files::short_path(&outbox);
    for entry in entries(result).take(2 * MAX_LINKS) {
        let (name, inside) = (entry.file_name(), outbox.join(entry.file_name()));
        let is_users =
            !name.as_encoded_bytes().starts_with(b".") && !is_ours(&name.to_string_lossy());
        if is_our_link(&entry) && inside.symlink_metadata().is_err() {
            let _ = fs::remove_file(entry.path());
        } else if is_users && entry.file_type().is_ok_and(|kind| kind.is_file()) {
            let _ = files::move_unless_taken(&entry.path(), &inside);
        }
    }
    for name in entries(&outbox).take(MAX_LINKS).map(|entry| entry.file_name()) {
        if !is_ours(&name.to_string_lossy()) {
            let _ = symlink(Path::new(OUTBOX).join(&name), result.join(&name));
        }
    }
}

/// Rewrites the target's links to `$ZEROSIM_OUT/NAME` as relative ones, since they would lead
/// nowhere on the user's machine. `up` leads from `folder` to the top of the outbox.
fn make_links_relative(folder: &File, up: &Path) {
    for entry in entries(&files::short_path(folder)) {
        let Ok(kind) = entry.file_type() else { continue };
        if kind.is_symlink() {
            let to = fs::read_link(entry.path()).unwrap_or_default();
            if let Ok(inner) = to.strip_prefix(RESULT_DIR) {
                let relative = up.join(inner);
                let _ =
                    fs::remove_file(entry.path()).and_then(|()| symlink(relative, entry.path()));
            }
        } else if kind.is_dir() && up.components().count() < MAX_DEPTH {
            if let Ok(inner) = files::open_folder(&entry.path()) {
                make_links_relative(&inner, &up.join(".."));
            }
        }
    }
}

/// Moves the target's files from the outbox up into the result directory. Returns a warning if some
/// have had to stay.
pub fn unpack(result: &Path) -> Option<String> {
    let outbox = files::open_folder(&result.join(OUTBOX)).ok()?;
    for link in entries(result).filter(is_our_link) {
        let _ = fs::remove_file(link.path());
    }
    make_links_relative(&outbox, Path::new("."));
    let stays = |entry: &fs::DirEntry| {
        files::move_unless_taken(&entry.path(), &result.join(entry.file_name())).is_err()
    };
    let left: Vec<_> = entries(&files::short_path(&outbox)).filter(stays).collect();
    let _ = fs::remove_dir(result.join(OUTBOX));
    let names: Vec<_> = left.iter().take(10).map(|e| format!("{:?}", e.file_name())).collect();
    let names = names.join(", ");
    (!left.is_empty()).then(|| format!("the command's own {names} had to stay in {OUTBOX}/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_sees_the_others_files_and_none_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let (result, outbox) = (folder.path(), folder.path().join(OUTBOX));
        let read = |path: std::path::PathBuf| fs::read_to_string(path).unwrap();
        fs::create_dir(&outbox).unwrap();
        for (folder, name) in [(result, "stdout"), (result, "go"), (&outbox, "stdout")] {
            fs::write(folder.join(name), if folder == result { "outer" } else { "inner" }).unwrap();
        }
        fs::write(outbox.join("brief"), "").unwrap();
        fs::write(outbox.join("made"), "inner").unwrap();

        mirror(result, |name| name == "stdout");
        assert_eq!([read(result.join("made")), read(outbox.join("go"))], ["inner", "outer"]);
        fs::remove_file(outbox.join("brief")).unwrap();
        mirror(result, |name| name == "stdout");
        assert!(result.join("brief").symlink_metadata().is_err());

        assert_eq!(
            unpack(result).unwrap(),
            "the command's own \"stdout\" had to stay in from-target/"
        );
        assert_eq!([read(result.join("stdout")), read(outbox.join("stdout"))], ["outer", "inner"]);
        assert!(["made", "go"].iter().all(|name| !result.join(name).is_symlink()));
        fs::remove_file(outbox.join("stdout")).unwrap();
        assert_eq!((unpack(result), outbox.exists()), (None, false));
    }
}
