//! The folder of a report: one self-contained web page, and each of its plots as an SVG file.

use std::fs;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use zerosim_sys::files::{self, BadOut};

const INDEX: &str = "index.html";
/// The prefix of each plot's file name, by which the plots of an earlier report are told from other
/// files.
const PREFIX: &str = "plot-";
/// The title of a report is within this many bytes of its start.
const MAX_HEAD: u64 = 4096;

pub struct Folder(PathBuf);

impl Folder {
    /// Creates the folder, and refuses one whose `index.html` is not ours. A run's command may have
    /// made a folder of that name itself.
    pub fn claim(path: PathBuf) -> Result<Self, BadOut> {
        let make_room = || {
            let mut head = Vec::new();
            if let Ok(page) = files::open_plain(&path.join(INDEX)) {
                page.take(MAX_HEAD).read_to_end(&mut head)?;
                if !String::from_utf8_lossy(&head).contains(" - 0sim</title>") {
                    return Err(io::Error::other("its index.html is not a report of 0sim's"));
                }
            }
            fs::create_dir_all(&path)
        };
        make_room().map_err(|error| BadOut(path.clone(), error))?;
        Ok(Self(path))
    }

    pub fn plot_name(number: usize, title: &str) -> String {
        let words =
            title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        format!(
            "{PREFIX}{number:03}-{:.60}.svg",
            words.collect::<Vec<_>>().join("-").to_lowercase()
        )
    }

    /// `plots` has each file's name and its SVG. Returns the page's path.
    pub fn write(&self, title: &str, body: Markup, plots: &[(String, String)]) -> Result<PathBuf> {
        let page = (INDEX.to_owned(), page(title, body).into_string());
        let write = || {
            self.clear()?;
            let mut all = plots.iter().chain([&page]);
            all.try_for_each(|(name, text)| {
                files::replace(&self.0.join(name))?.write_all(text.as_bytes())
            })
        };
        write().with_context(|| format!("cannot write in {}", self.0.display()))?;
        Ok(self.0.join(INDEX))
    }

    fn clear(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.0)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let rest = name.strip_prefix(PREFIX).filter(|_| name.ends_with(".svg"));
            let number = rest.and_then(|rest| rest.split_once('-')).map(|(number, _)| number);
            if number.is_some_and(|number| number.len() >= 3 && number.parse::<u32>().is_ok()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

/// It has no script, and loads nothing.
fn page(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " - 0sim" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    }
}
