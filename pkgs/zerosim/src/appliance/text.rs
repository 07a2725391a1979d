//! Reads a TOML file as people really save it, whatever the editor and the case of its keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::{Table, Value};
use zerosim_shared::size::{MIB, Size};

const MAX_BYTES: u64 = 4 * MIB;

pub fn read(path: &Path) -> Result<Table> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", Size(MAX_BYTES));
    parse(&bytes)
}

pub fn parse(bytes: &[u8]) -> Result<Table> {
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    // TOML's own message quotes the line, which may be the whole file.
    text.trim_start_matches('\u{feff}').parse().map_err(|error: toml::de::Error| {
        let before = text.trim_start_matches('\u{feff}').as_bytes().iter();
        let line = before.take(error.span().map_or(0, |span| span.start)).filter(|&&b| b == b'\n');
        anyhow!("line {}: {}", line.count() + 1, error.message())
    })
}

fn decode(bytes: &[u8]) -> Result<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.into()).context("it is not in UTF-8"),
    };
    let units: Vec<_> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
    String::from_utf16(&units).context("it is not in UTF-16")
}

/// A table whose keys are ours, with each spelt as in `cpu-features`.
pub fn with_plain_keys(value: Value) -> Result<Table> {
    let Value::Table(table) = value else { bail!("expected a table, not {}", value.type_str()) };
    let mut plain = Table::new();
    for (key, value) in table {
        let key = key.trim().to_ascii_lowercase().replace('_', "-");
        ensure!(!plain.contains_key(&key), "{key} is given twice");
        plain.insert(key, value);
    }
    Ok(plain)
}
