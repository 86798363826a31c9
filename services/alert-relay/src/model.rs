//! Alerts, events, and their way to an endpoint. No I/O.

mod alert;
mod delivery;
mod endpoint;
mod event;
mod signal;
mod types;

pub use alert::{Acknowledgement, Alert, Lease, Side};
pub use delivery::{Attempt, Delivery, Letter, Refusal, Sequel};
pub use endpoint::{Endpoint, PortalRoute, Subscription, Target, WebhookTarget};
pub use event::Received;
pub use signal::Signal;
pub use types::Types;

/// Text from outside as one line of bounded length, which is safe in a header and in a column.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let breaks = |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
    text.trim()
        .chars()
        .take(max_chars)
        .map(|letter| if breaks(letter) { ' ' } else { letter })
        .collect()
}

/// Stores an enum of the contract as its number.
mod numbered {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<E: Copy + Into<i32>, S: Serializer>(
        value: &E,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.serialize_i32((*value).into())
    }

    pub fn deserialize<'de, E: TryFrom<i32>, D: Deserializer<'de>>(
        input: D,
    ) -> Result<E, D::Error> {
        E::try_from(i32::deserialize(input)?).map_err(|_| D::Error::custom("an unknown enum value"))
    }
}
