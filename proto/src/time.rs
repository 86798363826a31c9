//! Between protobuf's timestamps and ours.

use domain::time::Time;
pub use prost_types::Timestamp;

/// The years 1 to 9999, in Unix milliseconds.
const WRITABLE: (i64, i64) = (-62_135_596_800_000, 253_402_300_799_999);

/// The nearest instant that RFC 3339 can write and clients can read. The end of a window that a
/// caller chose may lie just beyond.
pub fn writable(time: Time) -> Time {
    let millis = time.timestamp_millis().clamp(WRITABLE.0, WRITABLE.1);
    Time::from_timestamp_millis(millis).unwrap_or(time)
}

pub fn encode(time: Time) -> Timestamp {
    Timestamp { seconds: time.timestamp(), nanos: time.timestamp_subsec_nanos().cast_signed() }
}

/// `None` for a timestamp outside the calendar.
pub fn decode(timestamp: Timestamp) -> Option<Time> {
    Time::from_timestamp(timestamp.seconds, u32::try_from(timestamp.nanos).ok()?)
}
