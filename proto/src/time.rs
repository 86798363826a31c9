//! Between protobuf's timestamps and ours.

use domain::time::Time;
pub use prost_types::Timestamp;

pub fn encode(time: Time) -> Timestamp {
    Timestamp { seconds: time.timestamp(), nanos: time.timestamp_subsec_nanos().cast_signed() }
}

/// `None` for a timestamp outside the calendar.
pub fn decode(timestamp: Timestamp) -> Option<Time> {
    Time::from_timestamp(timestamp.seconds, u32::try_from(timestamp.nanos).ok()?)
}
