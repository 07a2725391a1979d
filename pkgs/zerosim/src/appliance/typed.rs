//! Gives each value of the settings file the type that its key has. People put numbers in quotes,
//! leave them off a timeout, and write one item without brackets.

use anyhow::{Result, anyhow};
use toml::Value;

use crate::cpus::Cpus;
use crate::toml_file;

/// What cannot be made to fit stays as it is, and is refused later with its type.
pub fn as_meant(key: &str, value: Value) -> Result<Value> {
    let value = as_text(value)?;
    let list = |items: Vec<&str>| {
        items.into_iter().map(|item| item.trim().to_owned()).collect::<Vec<_>>().into()
    };
    Ok(match (key, &value) {
        ("cpus" | "nodes", Value::String(text)) => {
            text.trim().parse().map_or(value, Value::Integer)
        }
        ("autostart" | "wipe", Value::String(text)) => {
            text.trim().to_ascii_lowercase().parse().map_or(value, Value::Boolean)
        }
        ("cpu-features" | "slow-event", Value::String(text)) => list(text.split(',').collect()),
        // A line of bash, as in a sweep.
        ("command", Value::String(line)) => list(vec!["bash", "-c", line]),
        ("append", Value::Array(_)) => joined(&value, " ").map_or(value, Value::String),
        ("pin", _) => match joined(&value, ",") {
            Some(text) if !text.is_empty() => {
                let Cpus(cpus) = text.parse().map_err(|error| anyhow!("{text:?}: {error}"))?;
                cpus.into_iter().map(|cpu| cpu as i64).collect::<Vec<_>>().into()
            }
            _ => value,
        },
        _ => value,
    })
}

fn as_text(value: Value) -> Result<Value> {
    Ok(match value {
        Value::String(text) => toml_file::check_text(&text).map(|()| text)?.into(),
        Value::Integer(number) => number.to_string().into(),
        Value::Float(number) => format!("{number:?}").into(),
        Value::Boolean(flag) => flag.to_string().into(),
        Value::Datetime(_) => value,
        Value::Array(items) => items.into_iter().map(as_text).collect::<Result<Vec<_>>>()?.into(),
        Value::Table(table) => {
            let entry = |(key, value)| Ok((key, as_text(value)?));
            Value::Table(table.into_iter().map(entry).collect::<Result<_>>()?)
        }
    })
}

fn joined(value: &Value, separator: &str) -> Option<String> {
    let items = value.as_array().map_or(std::slice::from_ref(value), |items| items);
    Some(items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(separator))
}
