//! Sends any RPC's request by REST or by direct gRPC, knowing only its descriptor.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use domain::Service;
use edge::Encoded;
use parking_lot::Mutex;
use pki::{Credentials, Roots};
use prost::{Message, bytes::Bytes};
use proto::{
    Rpc,
    auth::v1::{ExchangeTokenRequest, passport_service_client::PassportServiceClient},
};
use serde_json::Value;
use tonic::{Status, transport::Channel};

use super::{
    peers::Peer,
    things::{Fields, Kind},
    world::World,
};
use crate::{
    harness::{Api, eventually, terminal::UPGRADE, text},
    sites::suite::client::Holder,
};

pub static CONTRACT: LazyLock<Vec<Rpc>> = LazyLock::new(|| Rpc::all().unwrap());

pub fn rpc(name: &str) -> &'static Rpc {
    let found = CONTRACT.iter().find(|rpc| rpc.descriptor.name() == name);
    found.unwrap_or_else(|| panic!("{name} is not an RPC"))
}

/// How a request travels, and with which credentials.
#[derive(Clone)]
pub enum Route {
    Rest { peer: Peer, token: Option<String> },
    Grpc { peer: Peer, to: Listener, pass: Pass },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listener {
    Mesh(Service),
    /// The two gRPC ports that tenants' machines can reach.
    Agents(Service),
}

impl Listener {
    pub fn all() -> impl Iterator<Item = Self> {
        let outside = [Service::BaremetalManager, Service::CompassOrchestrator].map(Self::Agents);
        Service::ALL.iter().copied().map(Self::Mesh).chain(outside)
    }
}

#[derive(Clone)]
pub enum Pass {
    None,
    /// A passport for this token, as good as the one that the edge would send.
    For(String),
    Exactly(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub end: End,
    /// JSON, CSV or protobuf: an id reads the same in each.
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Success,
    /// As an HTTP status, for gRPC too.
    Refused(u16),
    /// A 401 for a passport that was good until something changed.
    Stale,
    /// The connection was refused, so that no code of ours answered.
    CutOff,
    /// The token bought no passport, so the call was not made. No probe expects this.
    NoPassport,
}

/// Connections and passports, each made at first use.
#[derive(Default)]
pub struct Wire {
    /// By peer, and whether they are for WebSockets.
    clients: Mutex<BTreeMap<(Peer, bool), Api>>,
    channels: Mutex<BTreeMap<(Peer, Listener), Channel>>,
    passports: Mutex<BTreeMap<[String; 3], String>>,
}

impl World {
    pub async fn send(&self, route: &Route, rpc: &Rpc, fields: &Fields) -> Reply {
        match route {
            Route::Rest { peer, token } => {
                let api =
                    if rpc.is_socket() { self.socket_client(*peer) } else { self.client(*peer) };
                let api = token.iter().fold(api, |api, token| api.bearing(token));
                rest(&api, rpc, fields.clone()).await
            }
            Route::Grpc { peer, to, pass } => {
                let call = |passport| grpc(self.channel(*peer, *to), rpc, fields, passport);
                match pass {
                    Pass::None => call(None).await,
                    Pass::Exactly(passport) => call(Some(passport.clone())).await,
                    Pass::For(token) => self.with_passport(token, fields, call).await,
                }
            }
        }
    }

    /// Like the edge, reuses a passport until it is refused, and replaces one that went stale.
    async fn with_passport<F: Future<Output = Reply>>(
        &self,
        token: &str,
        fields: &Fields,
        call: impl Fn(Option<String>) -> F,
    ) -> Reply {
        let named = |kind: Kind| fields.get(kind.field()).map_or("", text);
        let key = [token, named(Kind::Tenant), named(Kind::Project)].map(str::to_owned);
        let kept = self.wire.passports.lock().get(&key).cloned();
        if kept.is_some() {
            let reply = call(kept).await;
            if !matches!(reply.end, End::Stale | End::Refused(401)) {
                return reply;
            }
        }
        eventually("a passport that is not stale", || async {
            let passport = match self.try_exchange(&key[0], &key[1], &key[2]).await {
                Ok(passport) => passport,
                Err(status) => {
                    return Some(Reply { end: End::NoPassport, body: status.to_string() });
                }
            };
            self.wire.passports.lock().insert(key.clone(), passport.clone());
            Some(call(Some(passport)).await).filter(|reply| reply.end != End::Stale)
        })
        .await
    }

    pub async fn exchange(&self, token: &str, tenant_id: &str, project_id: &str) -> String {
        self.try_exchange(token, tenant_id, project_id).await.unwrap()
    }

    async fn try_exchange(
        &self,
        token: &str,
        tenant_id: &str,
        project_id: &str,
    ) -> Result<String, Status> {
        let channel = self.channel(Peer::EDGE, Listener::Mesh(Service::OrbiterAuth));
        let (token, tenant_id, project_id) = (token.into(), tenant_id.into(), project_id.into());
        let request = ExchangeTokenRequest { token, tenant_id, project_id, ..Default::default() };
        let reply = PassportServiceClient::new(channel).exchange_token(request).await?;
        Ok(reply.into_inner().passport)
    }

    pub fn client(&self, peer: Peer) -> Api {
        let connect = || self.stack.api(self.https(peer));
        self.wire.clients.lock().entry((peer, false)).or_insert_with(connect).clone()
    }

    fn socket_client(&self, peer: Peer) -> Api {
        let connect = || self.stack.api(self.https(peer).http1_only());
        let api = self.wire.clients.lock().entry((peer, true)).or_insert_with(connect).clone();
        UPGRADE.iter().fold(api, |api, (name, value)| api.with(name, value))
    }

    fn https(&self, peer: Peer) -> reqwest::ClientBuilder {
        peer.holder(self)
            .iter()
            .fold(self.stack.https(), |it, holder| it.identity(holder.identity()))
    }

    pub fn channel(&self, peer: Peer, to: Listener) -> Channel {
        let connect = || self.dial(peer.holder(self).as_ref(), to);
        self.wire.channels.lock().entry((peer, to)).or_insert_with(connect).clone()
    }

    pub fn dial(&self, holder: Option<&Holder>, to: Listener) -> Channel {
        let (service, section) = match to {
            Listener::Mesh(service) => (service, "mesh"),
            Listener::Agents(service) => (service, "agents"),
        };
        let address = self.stack.settings(service.name())[section]["listen"].take();
        let roots = Roots::from_pem(&self.stack.inner.read("pki/ca.pem").unwrap()).unwrap();
        let credentials = holder.map(|it| Credentials::from_pem(&it.chain, &it.key).unwrap());
        pki::tls::channel(text(&address), service, &roots, credentials.as_ref()).unwrap()
    }
}

async fn rest(api: &Api, rpc: &Rpc, mut fields: Fields) -> Reply {
    let binding = rpc.http.as_ref().unwrap();
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let segments = binding.template.split('/').map(|segment| match segment.strip_prefix('{') {
        Some(name) => plain(&fields.remove(name.trim_end_matches('}')).unwrap()),
        None => segment.to_owned(),
    });
    let path = segments.collect::<Vec<_>>().join("/");
    let (path, body) = if binding.has_body {
        (path, Value::from(fields).to_string())
    } else {
        let query = fields.iter().map(|(name, value)| format!("{name}={}", plain(value)));
        (format!("{path}?{}", query.collect::<Vec<_>>().join("&")), String::new())
    };

    let answer = api.send(binding.method.parse().unwrap(), &path, body).await;
    let end = if answer.is_success() { End::Success } else { End::Refused(answer.status) };
    // The one part that differs between two refusals that are otherwise the same.
    let body = answer.text.replace(answer.header("x-correlation-id").unwrap(), "");
    Reply { end, body }
}

pub async fn grpc(channel: Channel, rpc: &Rpc, fields: &Fields, passport: Option<String>) -> Reply {
    let json = serde_json::to_vec(fields).unwrap();
    let message = proto::json::Request { body: Some(&json), ..Default::default() };
    let message = message.read(&rpc.descriptor.input()).unwrap();
    let mut request = tonic::Request::new(Bytes::from(message.encode_to_vec()));
    if let Some(passport) = passport {
        request.metadata_mut().insert("x-passport", passport.parse().unwrap());
    }
    // A stream that has no route stays open, so its being accepted is the whole answer.
    let is_endless = rpc.descriptor.is_server_streaming() && rpc.http.is_none();

    let call = async {
        let mut client = tonic::client::Grpc::new(channel);
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let reply = client.server_streaming(request, rpc.path.parse().unwrap(), Encoded).await?;
        let (mut messages, mut body) = (reply.into_inner(), String::new());
        while !is_endless && let Some(message) = messages.message().await? {
            body += &String::from_utf8_lossy(&message);
        }
        Ok::<_, Status>(body)
    };
    match call.await {
        Ok(body) => Reply { end: End::Success, body },
        Err(status) if status.details().is_empty() => {
            Reply { end: End::CutOff, body: status.to_string() }
        }
        Err(status) => {
            let error = domain::Error::from(status);
            let end = match error.reason.as_deref() {
                Some("stale_passport") => End::Stale,
                _ => End::Refused(error.code.http_status()),
            };
            Reply { end, body: format!("{} {:?} {}", error.code, error.reason, error.detail) }
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rest { peer, .. } => write!(f, "REST from {}", peer.name()),
            Self::Grpc { peer, to, .. } => write!(f, "gRPC from {} to {to:?}", peer.name()),
        }
    }
}
