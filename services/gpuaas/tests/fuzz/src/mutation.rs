//! Changes to a text that leave most of its structure standing.

use std::ops::Range;

use fastrand::Rng;

const AWKWARD: [&str; 24] = [
    "",
    " ",
    "\0",
    "\r",
    "\n",
    "\"",
    "'",
    ",",
    "{",
    "[",
    "<a>",
    "..",
    "é",
    "\u{feff}",
    "\\u0000",
    "&#10;",
    "null",
    "NaN",
    "0",
    "-1",
    "1e308",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
];

/// Replaces a word or a line: by something awkward, by another, or by itself twice.
pub fn mutate(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let at = part(rng, input);
    let new = match rng.u8(..5) {
        0 => input[at.clone()].repeat(2),
        1 => input[part(rng, input)].to_vec(),
        2 => vec![rng.u8(..)],
        _ => AWKWARD[rng.usize(..AWKWARD.len())].into(),
    };
    [&input[..at.start], &new, &input[at.end..]].concat()
}

/// Repeats one part, or two, to about `size` bytes. That brings out recursion and quadratic cost,
/// to which coverage is blind.
pub fn stretch(rng: &mut Rng, input: &[u8], size: usize) -> Vec<u8> {
    let size = size >> rng.u8(..4);
    let mut parts = Vec::from_iter((0..rng.usize(1..=2)).map(|_| part(rng, input)));
    parts.sort_by_key(|part| part.start);
    let (mut output, room) = (input.to_vec(), size.saturating_sub(input.len()) / parts.len());
    for part in parts.into_iter().rev().filter(|part| !part.is_empty()) {
        output.splice(part.start..part.start, input[part.clone()].repeat(room / part.len()));
    }
    output
}

/// A word, a line, an item with its separator, or a few bytes.
fn part(rng: &mut Rng, input: &[u8]) -> Range<usize> {
    let at = rng.usize(..=input.len());
    let around = |is_edge: fn(&u8) -> bool| {
        let start = input[..at].iter().rposition(is_edge).map_or(0, |edge| edge + 1);
        start..input[at..].iter().position(is_edge).map_or(input.len(), |edge| at + edge)
    };
    match rng.u8(..5) {
        0 => {
            let line = around(|&byte| byte == b'\n');
            line.start..input.len().min(line.end + 1)
        }
        1 => at..input.len().min(at + rng.usize(1..=16)),
        2 => {
            let start = input[..at].iter().rposition(|byte| b"<,[{ ".contains(byte)).unwrap_or(0);
            let length = input.iter().skip(start + 1).position(|&byte| byte == input[start]);
            start..length.map_or(at, |length| start + 1 + length)
        }
        _ => around(|byte| !byte.is_ascii_alphanumeric()),
    }
}
