//! Turns a guarded call into audit entries, from its descriptors alone.

use std::{future::ready, sync::Arc};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use domain::{Code, Error, Passport, Result};
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use proto::{
    Access, Rpc,
    auth::v1::{AuditEntry, AuditKind},
};
use tonic::Status;

use super::{BEGUN, Trail, fields};
use crate::{Peer, headers, revocations::is_stale_refusal};

/// What is known of a call before its handler runs. Most calls never become an entry.
pub(crate) struct Call<'a> {
    pub(crate) trail: &'a Trail,
    pub(crate) rpc: &'a Rpc,
    pub(crate) peer: Option<Peer>,
    pub(crate) source_address: Option<String>,
    pub(crate) passport: Option<Arc<Passport>>,
    /// The request as it came, once the caller has proved who it is.
    pub(crate) frame: Bytes,
}

impl<'a> Call<'a> {
    pub(crate) fn new(trail: &'a Trail, rpc: &'a Rpc, request: &Parts) -> Self {
        let peer = request.extensions.get::<Peer>().cloned();
        // Only a peer that may make the call is believed about where it came from.
        let forwarded = headers::get(&request.headers, headers::SOURCE_ADDRESS)
            .filter(|_| rpc.access != Access::Background)
            .filter(|_| rpc.admits(peer.as_ref().and_then(|peer| peer.identity.as_ref())));
        let source_address = forwarded.map(str::to_owned);
        Self { trail, rpc, peer, source_address, passport: None, frame: Bytes::new() }
    }

    /// Stores the entry of a call that must not run unrecorded.
    pub(crate) async fn begin(&self) -> Result<Option<AuditEntry>> {
        let Some(passport) = &self.passport else { return Ok(None) };
        let kind = if self.rpc.descriptor.output().fields().any(|it| proto::is_sensitive(&it)) {
            AuditKind::Secret
        } else if !self.rpc.only_reads() {
            AuditKind::Change
        } else if passport.actor.emergency {
            AuditKind::Read
        } else {
            return Ok(None);
        };
        let entry = self.entry(kind);
        self.trail.commit(BEGUN, &entry).await?;
        Ok(Some(entry))
    }

    pub(crate) async fn end(&self, begun: Option<AuditEntry>, response: Response) -> Response {
        // A handler's error comes in the headers; only success leaves its status to the trailers.
        let status = Status::from_header_map(response.headers());
        if let Some(status) = status.filter(|status| status.code() != tonic::Code::Ok) {
            self.refused(begun, &status.into());
            return response;
        }
        let Some(mut entry) = begun else { return response };
        if let Some(request) = fields::decode(self.rpc.descriptor.input(), &self.frame) {
            fields::add_audited_text(&mut entry, &request);
        }
        if response.headers().contains_key(headers::IDEMPOTENT_REPLAYED) {
            entry.details.insert("replayed".to_owned(), true.to_string());
        }
        let response = if self.rpc.descriptor.is_server_streaming() {
            response
        } else {
            self.read_reply(&mut entry, response).await
        };
        self.trail.note(&entry);
        response
    }

    pub(crate) fn refused(&self, begun: Option<AuditEntry>, error: &Error) {
        let denied = self.is_denial(error);
        let Some(mut entry) = begun.or_else(|| denied.then(|| self.entry(AuditKind::Denial)))
        else {
            return;
        };
        entry.result = error.code.to_string();
        if denied {
            entry.set_kind(AuditKind::Denial);
            entry.reason.clone_from(&error.detail);
        }
        self.trail.note(&entry);
    }

    fn is_denial(&self, error: &Error) -> bool {
        match error.code {
            // The edge is about to ask again. A caller who has lost access is then refused there.
            _ if is_stale_refusal(error) => false,
            // orbiter-auth records a refused token itself, with the cause that it keeps from callers.
            _ if error.reason.is_some() && self.passport.is_none() => false,
            Code::Unauthenticated | Code::Forbidden => true,
            // Someone else's resource looks like none.
            Code::NotFound => self.passport.is_some(),
            _ => error.reason.as_deref() == Some(crate::guard::FROZEN),
        }
    }

    fn entry(&self, kind: AuditKind) -> AuditEntry {
        let mut entry = self.trail.entry(kind, self.rpc.descriptor.name());
        if let Some(peer) = &self.peer {
            entry.peer = peer.identity.as_ref().map(ToString::to_string).unwrap_or_default();
            let own = || peer.address.ip().to_string();
            entry.source_address = self.source_address.clone().unwrap_or_else(own);
        }
        let Some(passport) = &self.passport else { return entry };
        if let Some(request) = fields::decode(self.rpc.descriptor.input(), &self.frame) {
            let path = self.rpc.http.as_ref().map_or("", |http| &http.template);
            fields::add_request(&mut entry, &request, path);
        }
        let home = passport.authority.tenant_id.as_ref();
        // What a tenant's caller does goes in its own log, and never in that of the one it aimed at.
        let tenant_id = home.or(passport.named.as_ref().map(|named| &named.tenant_id));
        AuditEntry {
            tenant_id: tenant_id.map(ToString::to_string).unwrap_or_default(),
            actor_id: passport.actor.id.to_string(),
            actor_tenant_id: home.map(ToString::to_string).unwrap_or_default(),
            actor_name: passport.actor.name.clone(),
            emergency: passport.actor.emergency,
            ..entry
        }
    }

    /// Learns the ids of what the call made or found.
    async fn read_reply(&self, entry: &mut AuditEntry, response: Response) -> Response {
        let (head, body) = response.into_parts();
        let collected = match body.collect().await {
            Ok(collected) => collected,
            Err(error) => return Status::from(Error::internal(error)).into_http(),
        };
        let trailers = collected.trailers().cloned();
        let frame = collected.to_bytes();
        if let Some(reply) = fields::decode(self.rpc.descriptor.output(), &frame) {
            fields::add_ids(&mut entry.target, &reply);
        }
        if entry.tenant_id.is_empty() {
            entry.tenant_id = entry.target.get("tenant_id").cloned().unwrap_or_default();
        }
        let body = Full::new(frame).with_trailers(ready(trailers.map(Ok)));
        Response::from_parts(head, Body::new(body))
    }
}
