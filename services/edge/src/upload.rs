//! A request's body: read within limits, or else thrown away.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use domain::{Code, Error};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use crate::problem::Problem;

const MAX_SIZE: usize = 1 << 20;
const MAX_TIME: Duration = Duration::from_secs(10);
/// How much of a refused body is read and dropped before we hang up on it.
const MAX_DISCARDED: usize = 128 << 20;

pub(crate) async fn read(body: &mut Body) -> Result<Bytes, Problem> {
    let too_large = || {
        let detail = format!("body: is larger than the limit of 1 MiB ({MAX_SIZE} bytes)");
        Error::new(Code::TooLarge, detail).into()
    };
    if body.size_hint().lower() > MAX_SIZE as u64 {
        return Err(too_large());
    }
    match timeout(MAX_TIME, Limited::new(body, MAX_SIZE).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(Error::invalid("body", "was cut short").into()),
        Err(_) => Err(Problem::slow_body(MAX_TIME)),
    }
}

/// Reads what is left while the answer goes out. Closing a socket with unread data resets it, and
/// a client that is still sending would see that reset in place of the answer.
pub(crate) fn discard(body: Body) {
    if body.is_end_stream() {
        return;
    }
    let mut rest = Limited::new(body, MAX_DISCARDED);
    tokio::spawn(timeout(MAX_TIME, async move { while let Some(Ok(_)) = rest.frame().await {} }));
}
