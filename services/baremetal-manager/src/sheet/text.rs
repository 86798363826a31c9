//! From a file's bytes to text with `\n` at the end of each line.

use domain::{Error, Result};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// How `.xlsx`, `.ods` and `.xls` files begin.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

pub fn decode(bytes: &[u8]) -> Result<String> {
    if WORKBOOKS.iter().any(|start| bytes.starts_with(start)) {
        return Err(Error::invalid("sheet", "is a workbook or an archive; save it as CSV"));
    }
    // A byte-order mark overrules this guess.
    let guess = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let (text, ..) = guess.decode(bytes);
    if text.contains('\0') {
        return Err(Error::invalid("sheet", "is not text in UTF-8, UTF-16 or Latin-1"));
    }
    // A tool that adds a mark may find one there already.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

/// A cell without what spreadsheets and their users put around a value.
pub fn tidy(cell: &str) -> &str {
    let cell = cell.trim_matches(|it: char| it.is_whitespace() || it == '\u{200b}');
    // `="0012"` and `'0012` keep a spreadsheet from making a number of it.
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"');
    let cell = quoted.and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell);
    cell.strip_prefix('\'').map_or(cell, |rest| rest.trim_end_matches('\'')).trim()
}

/// What people write in place of no value.
pub fn is_placeholder(cell: &str) -> bool {
    ["-", "–", "—", "n/a", "na", "none", "null"]
        .iter()
        .any(|blank| cell.eq_ignore_ascii_case(blank))
}
