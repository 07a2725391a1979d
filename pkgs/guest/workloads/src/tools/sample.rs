//! `0sim-sample FILE KEY=VALUE...`: adds a row to a file of samples.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{FlockOperation, flock};
use zerosim_shared::metric;

use crate::{clock, report};

const USAGE: &str = "usage: 0sim-sample FILE KEY=VALUE...";
const TIME: &str = "time_ns";
const MAX_COLUMNS: usize = 256;
/// The most bytes of a header that are read. It is enough for [`MAX_COLUMNS`] names of the greatest
/// length.
const MAX_HEADER: u64 = 32 << 10;

type Fields<'a> = Vec<(String, &'a str)>;

pub fn run(args: &[OsString]) -> Result<()> {
    let args = super::texts(args)?;
    let [name, settings @ ..] = &args[..] else { bail!(USAGE) };
    ensure!(!settings.is_empty(), USAGE);
    let stem = name.strip_suffix(".csv").unwrap_or(name);
    ensure!(
        !stem.is_empty() && !stem.contains('/'),
        "{name:?}: expected the name of a file in the result directory, with no /"
    );
    let (path, fields) = (report::path_of(&format!("{stem}.csv")), parse(settings)?);
    append(&path, fields).with_context(|| format!("cannot add to {}", path.display()))
}

fn parse<'a>(settings: &[&'a str]) -> Result<Fields<'a>> {
    ensure!(settings.len() <= MAX_COLUMNS, "a sample has at most {MAX_COLUMNS} keys");
    let mut fields = Fields::new();
    for setting in settings {
        let (key, value) = setting
            .split_once('=')
            .with_context(|| format!("expected KEY=VALUE, not {setting:?}"))?;
        let key = metric::name(key).map_err(|reason| anyhow!("{key:?}: {reason}"))?;
        ensure!(key != TIME, "{TIME} is added to every sample, so it cannot be a key");
        ensure!(fields.iter().all(|(earlier, _)| *earlier != key), "{key} is given twice");
        fields.push((key, value));
    }
    Ok(fields)
}

fn append(path: &Path, fields: Fields) -> Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    // Lock the file, so that programs which start together write one header, and rows are in order
    // of time.
    flock(&file, FlockOperation::LockExclusive)?;
    let mut header = String::new();
    BufReader::new((&file).take(MAX_HEADER)).read_line(&mut header)?;
    Ok(file.write_all(addition(header.trim_end(), fields, clock::now_ns())?.as_bytes())?)
}

/// Returns the text to append: the row in the order of the file's header, or a header and the row
/// if the file has none.
fn addition(header: &str, fields: Fields, time_ns: u64) -> Result<String> {
    let time = time_ns.to_string();
    let fields = [fields, vec![(TIME.into(), &time)]].concat();
    let keys = fields.iter().map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",");
    let columns = if header.is_empty() { &keys } else { header };

    let value = |column| fields.iter().find(|(key, _)| key == column).map(|(_, text)| quote(text));
    let row: Option<Vec<_>> = columns.split(',').map(value).collect();
    let row = row.filter(|row| row.len() == fields.len());
    let row = row.with_context(|| format!("its columns are {columns}, not {keys}"))?.join(",");
    Ok(if header.is_empty() { format!("{keys}\n{row}\n") } else { format!("{row}\n") })
}

fn quote(text: &str) -> Cow<'_, str> {
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(header: &str, settings: &[&str]) -> Result<String> {
        addition(header, parse(settings)?, 5)
    }

    #[test]
    fn the_first_row_decides_the_order_of_columns() {
        assert_eq!(add("", &["B=1", "a=007"]).unwrap(), "b,a,time_ns\n1,007,5\n");
        assert_eq!(add("b,a,time_ns", &["a=x=y", "b="]).unwrap(), ",x=y,5\n");
    }

    #[test]
    fn text_stays_one_field() {
        assert_eq!(add("a,time_ns", &["a=1,\"é\"\n"]).unwrap(), "\"1,\"\"é\"\"\n\",5\n");
    }

    #[test]
    fn mistakes_are_named() {
        for (settings, message) in [
            (&["a"][..], "expected KEY=VALUE"),
            (&["a b=1"], "an ASCII letter"),
            (&["a=1", "A=2"], "a is given twice"),
            (&["time_ns=1"], "cannot be a key"),
            (&["a=1"], "its columns are a,b,time_ns, not a,time_ns"),
            (&["a=1", "b=2", "c=3"], "its columns are"),
        ] {
            let error = add("a,b,time_ns", settings).unwrap_err().to_string();
            assert!(error.contains(message), "{settings:?}: {error}");
        }
    }
}
