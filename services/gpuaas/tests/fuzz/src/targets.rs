//! A module for each parser, and the properties that several share.

pub mod apply;
pub mod lustre;
pub mod maas;
pub mod manifest;
pub mod ndfc;
pub mod panos;
pub mod prometheus;
pub mod redfish;
pub mod sacct;
pub mod sheet;
pub mod transcoding;
pub mod ufm;

use domain::{Code, Error};
use serde_json::Value;

/// It travels in gRPC's trailers, of which a peer takes 16 KiB.
const LONGEST_DETAIL: usize = 4 << 10;

/// A caller's mistake is never our failure, and is told briefly.
fn assert_blames_the_input(error: &Error) {
    assert!(matches!(error.code, Code::InvalidArgument | Code::TooLarge), "{error:?}");
    assert!(error.detail.len() <= LONGEST_DETAIL, "{} bytes: {error:.300}", error.detail.len());
}

fn assert_one_line(text: &str, most_chars: usize) {
    assert!(text.chars().count() <= most_chars && !text.contains(char::is_control), "{text:?}");
}

/// A clean file as Notepad and PowerShell would save it. Nothing, for any other.
fn saved_on_windows(input: &[u8]) -> Vec<Vec<u8>> {
    match str::from_utf8(input) {
        Ok(text) if text.len() < 8 << 10 && !text.contains(['\r', '\0', '\u{feff}']) => {
            let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            vec![text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into()]
        }
        _ => Vec::new(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// `serde_json` may read a fraction as its neighbour.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            let is_shared = |(key, it)| other.get(key).is_some_and(|other| is_same(it, other));
            one.len() == other.len() && one.iter().all(is_shared)
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(it, other)| is_same(it, other))
        }
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            let (one, other) = (one.as_f64().unwrap(), other.as_f64().unwrap());
            (one - other).abs() <= one.abs() * 1e-14 + f64::MIN_POSITIVE
        }
        _ => one == other,
    }
}
