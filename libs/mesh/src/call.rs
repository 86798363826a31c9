//! What a handler learns about a call made for a user.

use aws_lc_rs::digest::{Context, SHA256};
use domain::{Error, Grant, Result};
use tonic::Request;

use crate::{guard::Admitted, headers};

#[derive(Clone, Debug)]
pub struct UserCall {
    /// The RPC's permission has been checked. Checking the resource's owner is left to the handler.
    pub grant: Grant,
    /// Present when a repeat of this request must get the first answer.
    pub repeat_key: Option<RepeatKey>,
}

/// Recognises a repeated request.
#[derive(Clone, Debug)]
pub struct RepeatKey {
    /// A digest of the principal, the path and the key.
    pub id: String,
    /// A digest of the request.
    pub fingerprint: String,
    /// A correlation id stands in for the key, for as long as the resource lives.
    pub implied: bool,
}

impl UserCall {
    /// A request that counts as already admitted, for calling a handler within the process.
    pub fn join<M>(self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(self);
        request
    }

    pub fn split<M: prost::Message>(request: Request<M>) -> Result<(Self, M)> {
        let (metadata, mut extensions, message) = request.into_parts();
        if let Some(call) = extensions.remove() {
            return Ok((call, message));
        }
        let Some(Admitted { grant, rpc }) = extensions.remove() else {
            return Err(Error::internal("a background call has no user"));
        };
        let header = |name: &str| headers::get(metadata.as_ref(), name);

        let principal = grant.principal.as_str().as_bytes();
        let path = header(headers::REQUEST_PATH).unwrap_or(&rpc.path).as_bytes();
        let fingerprint = || digest(&[&message.encode_to_vec()]);
        let own_correlation_id = header(headers::CORRELATION_ID)
            .filter(|_| rpc.correlation_is_key && header(headers::CORRELATION_IS_OWN).is_some());

        let repeat_key = match (header(headers::IDEMPOTENCY_KEY), own_correlation_id) {
            (Some(key), _) => {
                let id = digest(&[principal, path, key.as_bytes()]);
                Some(RepeatKey { id, fingerprint: fingerprint(), implied: false })
            }
            // With the body in the id, a different body is a new request and not a reused key.
            (None, Some(key)) => {
                let fingerprint = fingerprint();
                let id = digest(&[principal, path, key.as_bytes(), fingerprint.as_bytes()]);
                Some(RepeatKey { id, fingerprint, implied: true })
            }
            (None, None) => None,
        };
        Ok((Self { grant, repeat_key }, message))
    }
}

fn digest(parts: &[&[u8]]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    hex::encode(context.finish())
}
