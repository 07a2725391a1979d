//! The names of frames. One in square brackets is not a function.

use std::fmt::{self, Write};

/// The outermost frame says what the target was doing. This is up to the start of its agent.
pub const BOOT: &str = "[boot]";
/// The agent prepares for the command, or clears up after it.
pub const AGENT: &str = "[0sim]";
pub const COMMAND: &str = "[command]";

/// The frames inside this one are the kernel's.
pub const KERNEL: &str = "[kernel]";
/// What runs before the kernel does, its decompressor included.
pub const FIRMWARE: &str = "[firmware]";
pub const UNKNOWN: &str = "[unknown]";
pub const IDLE: &str = "[idle]";
pub const TOO_MANY: &str = "[too many stacks]";

/// These three come innermost, and say what kind of time the frame outside them has spent.
pub const SKIPPED: &str = "[skipped]";
pub const SPINNING: &str = "[spinning]";
pub const CHARGED: &str = "[charged]";

const MAX_CHARS: usize = 200;
/// What a compiler appends to the name of a copy or a part of a function.
const SUFFIXES: [&str; 6] = [".cold", ".constprop", ".isra", ".llvm", ".lto_priv", ".part"];

/// The frame of the function that has this symbol. Two builds give it the same name.
pub fn of_symbol(symbol: &str) -> String {
    let end = SUFFIXES.iter().filter_map(|suffix| symbol.find(suffix)).min();
    let symbol = &symbol[..end.filter(|&end| end > 0).unwrap_or(symbol.len())];
    let rust =
        rustc_demangle::try_demangle(symbol).ok().map(|name| short(|out| write!(out, "{name:#}")));
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let symbol = Some(symbol).filter(|symbol| symbol.starts_with("_Z"))?;
        let symbol = cpp_demangle::Symbol::new(symbol).ok()?;
        Some(short(|out| symbol.structured_demangle(out, &options))).filter(|name| !name.is_empty())
    };
    let name = plain(rust.or_else(cpp).as_deref().unwrap_or(symbol));
    name.strip_prefix('[').map(|rest| format!("({rest}")).unwrap_or(name)
}

/// A name that refuses to grow long, since a short symbol can stand for gigabytes.
struct Short(String);

impl Write for Short {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        if self.0.len() > MAX_CHARS { Err(fmt::Error) } else { Ok(()) }
    }
}

fn short(write: impl FnOnce(&mut Short) -> fmt::Result) -> String {
    let mut name = Short(String::new());
    let _ = write(&mut name);
    name.0
}

pub fn of_process(name: &str) -> String {
    format!("[process {}]", plain(name))
}

/// The frame of code in a file or a module that has no symbol for it.
pub fn unknown_in(place: &str) -> String {
    format!("[unknown in {}]", plain(place))
}

pub fn is_function(frame: &str) -> bool {
    !frame.starts_with('[')
}

/// Makes a name safe for a terminal, for XML, and for a line of folded stacks. There, a semicolon
/// ends a frame, and a last word that is a number would be taken for a count.
pub(crate) fn plain(name: &str) -> String {
    let safe = |c: char| match c {
        ';' => ':',
        '\u{fffe}' | '\u{ffff}' => '?',
        _ if c.is_control() => '?',
        _ => c,
    };
    let name: String = name.chars().take(MAX_CHARS).map(safe).collect();
    match name.trim().rsplit_once(char::is_whitespace) {
        Some((start, last)) if last.parse::<f64>().is_ok() => format!("{start}_{last}"),
        _ if name.trim().is_empty() => "?".into(),
        _ => name.trim().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_becomes_the_name_in_its_source() {
        for (symbol, name) in [
            ("zap_pte_range.isra.0.cold", "zap_pte_range"),
            ("_ZN5cache4findEi", "cache::find"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("main.main", "main.main"),
            ("i", "i"),
        ] {
            assert_eq!(of_symbol(symbol), name);
        }
    }

    #[test]
    fn a_symbol_cannot_pass_for_anything_else() {
        for (symbol, name) in [("[kernel]", "(kernel]"), ("a;b\n\x1b 12", "a:b??_12"), (" ", "?")] {
            assert_eq!(of_symbol(symbol), name);
        }
    }
}
