//! Reads a value of the settings file as it was meant. People put numbers in quotes, leave the
//! quotes off a timeout, and write a list of one item without brackets.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use zerosim_sys::toml_file;

/// Converts a TOML value to JSON. Dates and floats become text, since JSON has no dates and no
/// `inf`.
pub fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => format!("{number:?}").into(),
        toml::Value::Boolean(flag) => flag.into(),
        toml::Value::Datetime(date) => date.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(k, v)| (k, from_toml(v))).collect(),
    }
}

pub fn text(value: &Value) -> Result<String> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        _ => bail!("expected text or a number"),
    };
    toml_file::check_text(&text).map(|()| text)
}

/// Returns the items of a list, or a single value as a list of one. A null gives an empty list.
pub fn words(value: &Value) -> Result<Vec<String>> {
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}

pub fn flag(value: &Value) -> Result<bool> {
    text(value)?.trim().to_ascii_lowercase().parse().ok().context("expected true or false")
}

/// Names a setting in an error.
pub fn place(key: &str, value: &Value) -> String {
    format!("{key} = {:.60}", value.to_string())
}
