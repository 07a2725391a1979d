//! Reads a TOML file as people really save it, whatever the editor and the case of its keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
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
    // A byte order mark overrides the encoding.
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not in {}", encoding.name());
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // TOML's own message quotes the line, which may be the whole file.
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        anyhow!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message())
    })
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
