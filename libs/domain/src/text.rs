//! Text as people give it, and as they are shown it.

use uuid::Uuid;

const SHORT_ID: usize = 8;

/// Without the white space and the byte order mark that a file or a terminal puts around it.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}')
}

/// The end of a generated id. Its start is a time, which the nodes of one order share.
pub fn short(id: &str) -> &str {
    let end = id.len().checked_sub(SHORT_ID).and_then(|start| id.get(start..));
    end.filter(|_| Uuid::try_parse(id).is_ok()).unwrap_or(id)
}
