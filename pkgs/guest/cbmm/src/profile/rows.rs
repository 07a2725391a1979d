//! Cuts a profile into rows of fields. A spreadsheet may quote fields, use another separator, pad
//! short rows, and leave an error where a formula was.

/// The spreadsheet errors that do not end in `!` or `?`, in English and other languages.
const NOT_AVAILABLE: [&str; 4] = ["#N/A", "#NV", "#N/D", "#N/B"];

pub struct Row {
    pub line: usize,
    /// The row's fields, in lower case and without quotes. Comments and trailing empty fields are
    /// left out.
    pub fields: Vec<String>,
}

pub fn split(text: &str) -> Vec<Row> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).zip(1..);
    let mut rows = Vec::new();
    while let Some((text, line)) = lines.next() {
        let (mut fields, comment) = fields_and_comment(text);
        // A comment in a cell of its own may go on over several lines.
        if comment.starts_with('"') && leaves_quote_open(comment) {
            match lines.find(|(text, _)| leaves_quote_open(text)) {
                Some(_) => {}
                None => fields.push(comment.into()),
            }
        }
        while fields.last().is_some_and(String::is_empty) {
            fields.pop();
        }
        // Skip empty rows, and the `sep=` line with which Excel names the separator.
        if !fields.is_empty() && fields != ["sep="] {
            rows.push(Row { line, fields });
        }
    }
    rows
}

fn leaves_quote_open(text: &str) -> bool {
    text.matches('"').count() % 2 == 1
}

/// Splits a line into its fields and its comment. The comment keeps its opening quote, if it has
/// one.
fn fields_and_comment(line: &str) -> (Vec<String>, &str) {
    let start = line.trim_start_matches(['#', '"']).split('#').next().unwrap_or_default();
    let has_commas = start.contains([',', ';']) || !line.contains('\t');
    let separators: &[char] = if has_commas { &[',', ';'] } else { &['\t'] };
    let (mut fields, mut rest) = (Vec::new(), line.trim());
    loop {
        let (field, after) = rest.split_once(separators).unwrap_or((rest, ""));
        match field.find('#').filter(|_| !is_error(unquoted(field))) {
            Some(at) => {
                let value = &field[..at];
                let value = value.trim_end().strip_suffix('"').filter(|v| v.trim().is_empty());
                let value = value.unwrap_or(&field[..at]);
                fields.push(unquoted(value).to_lowercase());
                return (fields, &rest[value.len()..]);
            }
            None => fields.push(unquoted(field).to_lowercase()),
        }
        if after.is_empty() {
            return (fields, "");
        }
        rest = after;
    }
}

fn unquoted(field: &str) -> &str {
    let field = field.trim();
    field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field).trim()
}

/// Whether a field is a spreadsheet's error, such as `#REF!`, `#NAME?` or `#BEZUG!`.
fn is_error(field: &str) -> bool {
    let is_shout = !field.contains(|c: char| c.is_lowercase() || c.is_whitespace());
    NOT_AVAILABLE.contains(&field)
        || (field.starts_with('#') && field.ends_with(['!', '?']) && is_shout && field.len() > 3)
}
