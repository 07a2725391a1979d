//! Reads a TOML file as people really save it, whatever the editor and the case of its keys.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Error, Result, anyhow, bail, ensure};
use toml::de::{DeString, DeTable, DeValue};
use toml::{Spanned, Table, Value};
use zerosim_shared::size::{MIB, Size};

const MAX_BYTES: u64 = 4 * MIB;

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", Size(MAX_BYTES));
    Ok(decode(&bytes))
}

/// Decodes a file as UTF-8, or as its byte order mark says, and normalizes its line endings.
/// Invalid bytes are replaced: they do no harm in a comment, and [`check_text`] finds them in a
/// value.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// Checks that a value can be passed to a program: it has no NUL, and no bytes that failed to
/// decode.
pub fn check_text(text: &str) -> Result<()> {
    ensure!(!text.contains('\0'), "{text:.60?} has a NUL, which no program can be given");
    let is_mangled = text.contains(char::REPLACEMENT_CHARACTER);
    ensure!(!is_mangled, "{text:.60?} is not in UTF-8; save the file in that");
    Ok(())
}

/// Parses a file in which the user names the tables under the key `group`. Those names may contain
/// dots. `inner` lists the subtables that 0sim defines, which are not taken as part of a name.
pub fn parse<'a>(text: &'a str, group: &str, inner: &[&str]) -> Result<Spanned<DeTable<'a>>> {
    let mut root = DeTable::parse(text).map_err(|error| explain(text, &error))?;
    for (key, value) in root.get_mut().iter_mut() {
        if let (true, DeValue::Table(tables)) = (plain_key(key.get_ref()) == group, value.get_mut())
        {
            let mut named = DeTable::new();
            for (name, table) in std::mem::take(tables) {
                join_names(name, table, inner, &mut named)?;
            }
            *tables = named;
        }
    }
    Ok(root)
}

/// Adds a user's table to `named`, and joins the parts of a dotted name. TOML reads `[arms.v6.1]`
/// as a table `1` inside `v6`, but its author means one table called `v6.1`.
fn join_names<'a>(
    name: Spanned<DeString<'a>>,
    mut value: Spanned<DeValue<'a>>,
    inner: &[&str],
    named: &mut DeTable<'a>,
) -> Result<()> {
    // A table that is only implied, with no header of its own, has the same span as its name.
    let mut is_meant = value.span() != name.span();
    if let DeValue::Table(table) = value.get_mut() {
        for (key, value) in std::mem::take(table) {
            if value.get_ref().is_table() && !inner.contains(&&*plain_key(key.get_ref())) {
                let joined = format!("{}.{}", name.get_ref(), key.get_ref());
                join_names(Spanned::new(key.span(), joined.into()), value, inner, named)?;
            } else {
                is_meant = true;
                table.insert(key, value);
            }
        }
    }
    ensure!(!is_meant || !named.contains_key(&name), "{:?} is given twice", name.get_ref());
    if is_meant {
        named.insert(name, value);
    }
    Ok(())
}

/// Turns a TOML error into a line number and a message. TOML's own message quotes the line, which
/// may be the whole file.
pub fn explain(text: &str, error: &toml::de::Error) -> Error {
    let before = text.bytes().take(error.span().map_or(0, |span| span.start));
    anyhow!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, error.message())
}

/// Normalizes a key to lower case with hyphens, as in `cpu-features`.
pub fn plain_key(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('_', "-")
}

/// Normalizes the keys of a table with [`plain_key`], and fails if two of them become the same.
pub fn with_plain_keys(value: Value) -> Result<Table> {
    let Value::Table(table) = value else { bail!("expected a table, not {}", value.type_str()) };
    let mut plain = Table::new();
    for (key, value) in table {
        let key = plain_key(&key);
        ensure!(!plain.contains_key(&key), "{key} is given twice");
        plain.insert(key, value);
    }
    Ok(plain)
}
