//! `Debug` for messages that hold a secret.

use std::fmt;

use prost_reflect::DynamicMessage;

use crate::{generated::gpuaas, is_sensitive, pool};

macro_rules! redacted_debug {
    ($($message:path),*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                redacted(self, f)
            }
        }
    )*};
}

include!(concat!(env!("OUT_DIR"), "/redacted.rs"));

fn redacted<M: prost::Name>(message: &M, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut out = f.debug_struct(M::NAME);
    let dynamic = pool()
        .get_message_by_name(&M::full_name())
        .and_then(|descriptor| DynamicMessage::decode(descriptor, &*message.encode_to_vec()).ok());
    for (field, value) in dynamic.iter().flat_map(DynamicMessage::fields) {
        // A nested message may hold secrets of its own.
        if is_sensitive(&field) || field.kind().as_message().is_some() {
            out.field(field.name(), &format_args!("<hidden>"));
        } else {
            out.field(field.name(), value);
        }
    }
    out.finish()
}
