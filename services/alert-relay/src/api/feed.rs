use std::time::Duration;

use domain::{Code, Error, Result, Scope, TenantId, page::Page};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use mesh::{Place, Reply, UserCall};
use prost::Message;
use proto::{
    HttpBody,
    events::v1::Event,
    relay::v1::{self as api, feed_service_server::FeedService},
};
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status};

use super::sight;
use crate::{
    Relay,
    model::{Received, Types},
    store::events::{self, Entry, Sight},
};

/// The cursor before the first event.
const START: &str = "start";
const MAX_SECONDS: u32 = 300;
/// So that proxies do not take a quiet stream for a dead one.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Another replica's events wake nobody here.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
const CHUNK: i64 = 64;
/// A page stays well below gRPC's limit for a message.
const MAX_PAGE_BYTES: usize = 3 << 20;

#[tonic::async_trait]
impl FeedService for Relay {
    type StreamEventsStream = BoxStream<'static, Result<HttpBody, Status>>;

    async fn list_events(
        &self,
        request: Request<api::ListEventsRequest>,
    ) -> Reply<api::ListEventsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let sight = sight(&grant, &request.tenant_id, &request.project_id)?;
        let types = Types::parse("type", &request.r#type, "*")?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (field, cursor) = first_given([("page_token", &page.after), ("after", &request.after)])
            .unwrap_or(("after", START));
        let position = self.locate(&grant.scope, field, cursor).await?;

        let cause = Some(request.correlation_id.as_str()).filter(|id| !id.is_empty());
        let found =
            events::after(self.db().pool(), &sight, &types, cause, position, page.fetch_limit())
                .await?;
        let sizes = found.iter().scan(0, |bytes, entry| {
            *bytes += entry.body.len();
            Some(*bytes)
        });
        let fitting = sizes.take_while(|&bytes| bytes <= MAX_PAGE_BYTES).count();
        let (found, next_page_token) =
            page.clone().at_most(fitting).finish(found, |entry| entry.event_id.to_string());
        let view = |entry: &Entry| {
            Ok(Received::read(&Event::decode(&*entry.event).map_err(Error::internal)?)?
                .cloud_event())
        };
        Ok(Response::new(api::ListEventsResponse {
            items: found.iter().map(view).collect::<Result<_>>()?,
            cursor: found.last().map_or(cursor, |last| last.event_id.as_str()).to_owned(),
            next_page_token,
        }))
    }

    async fn stream_events(
        &self,
        request: Request<api::StreamEventsRequest>,
    ) -> Reply<Self::StreamEventsStream> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let sight = sight(&grant, &request.tenant_id, &request.project_id)?;
        let types = Types::parse("type", &request.r#type, "*")?;
        let seconds =
            Some(request.seconds.unwrap_or(MAX_SECONDS)).filter(|&seconds| seconds <= MAX_SECONDS);
        let seconds = seconds
            .ok_or_else(|| Error::invalid("seconds", format!("must be at most {MAX_SECONDS}")))?;
        let given =
            first_given([("Last-Event-ID", &request.last_event_id), ("after", &request.after)]);
        let (position, cursor) = match given {
            Some((field, cursor)) => {
                (self.locate(&grant.scope, field, cursor).await?, cursor.to_owned())
            }
            None => (events::find(self.db().pool(), &sight, None).await?)
                .map_or((0, START.to_owned()), |newest| (newest.position, newest.event_id.into())),
        };
        let place = self.streams.take(&grant.scope.tenant_id().cloned());
        let place = place
            .ok_or_else(|| Error::new(Code::RateLimited, "too many streams are open; close one"))?;

        let ends_at = Instant::now() + Duration::from_secs(seconds.into());
        let follower =
            Follower { relay: self.clone(), sight, types, position, ends_at, _place: place };
        // With this id, a client that comes back before its first event still misses none.
        let opening = stream::iter([Ok(format!("retry: 1000\nid: {cursor}\n\n").into_bytes())]);
        let chunks = opening.chain(stream::try_unfold(follower, Follower::next));
        let body = |data| HttpBody { content_type: "text/event-stream".into(), data };
        Ok(Response::new(chunks.map_ok(body).err_into().boxed()))
    }
}

fn first_given<'a>(fields: [(&'a str, &'a String); 2]) -> Option<(&'a str, &'a str)> {
    fields.into_iter().map(|(name, text)| (name, text.as_str())).find(|(_, text)| !text.is_empty())
}

impl Relay {
    /// Someone else's event is no cursor, just as an unknown one is not.
    async fn locate(&self, scope: &Scope, field: &str, cursor: &str) -> Result<i64> {
        if cursor == START {
            return Ok(0);
        }
        let found = events::find(self.db().pool(), &Sight::whole(scope), Some(cursor)).await?;
        let unknown = || {
            Error::invalid(field, format!("must be the id of an event in the feed, or \"{START}\""))
        };
        found.map(|entry| entry.position).ok_or_else(unknown)
    }
}

struct Follower {
    relay: Relay,
    sight: Sight,
    types: Types,
    position: i64,
    ends_at: Instant,
    _place: Place<Option<TenantId>>,
}

impl Follower {
    async fn next(mut self) -> Result<Option<(Vec<u8>, Self)>> {
        let (mut news, beat_at) = (self.relay.news.subscribe(), Instant::now() + HEARTBEAT);
        while !self.relay.stopping.is_cancelled() {
            news.mark_unchanged();
            let found = events::after(
                self.relay.db().pool(),
                &self.sight,
                &self.types,
                None,
                self.position,
                CHUNK,
            )
            .await?;
            if let Some(last) = found.last() {
                self.position = last.position;
                let frame = |it: &Entry| {
                    [b"id: ", it.event_id.as_str().as_bytes(), b"\ndata: ", &it.body, b"\n\n"]
                        .concat()
                };
                return Ok(Some((found.iter().flat_map(frame).collect(), self)));
            }
            match Instant::now() {
                now if now >= self.ends_at => break,
                now if now >= beat_at => return Ok(Some((b":\n\n".to_vec(), self))),
                now => drop(timeout_at(self.ends_at.min(now + LOOK_AGAIN), news.changed()).await),
            }
        }
        Ok(None)
    }
}
