//! Routes, and the tunnels behind them.
//!
//! A tunnel has no passport, since no outside caller may have a route to it: there, the headers that
//! an app trusts could be forged. It rests on the sealed ticket that a caller's route comes with.

use std::time::Duration;

use domain::{
    Error, InstanceId, Result,
    time::{self, Time},
};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use mesh::{Reply, UserCall};
use proto::apps::v1::{self as api, ingress_service_server::IngressService};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use store::{Database, Sealer};
use tonic::{Request, Response, Status, Streaming};

use super::Api;

const LIFETIME: Duration = Duration::from_secs(30);
const PLACE: &str = "a tunnel's ticket";

#[derive(Serialize, Deserialize)]
struct Ticket {
    instance_id: InstanceId,
    endpoint: String,
    generation: u64,
    until: Time,
}

#[tonic::async_trait]
impl IngressService for Api {
    type OpenTunnelStream = BoxStream<'static, Result<api::OpenTunnelResponse, Status>>;

    async fn get_route(&self, request: Request<api::GetRouteRequest>) -> Reply<api::AppRoute> {
        let (call, request) = UserCall::split(request)?;
        let instance =
            self.visible_instance(&call.grant.scope, &request.instance_id).await?.resource;
        // This call only reads, but what it leads to does not.
        if call.grant.is_frozen {
            return Err(Error::conflict("the caller's tenant is suspended or being deleted").into());
        }
        let route = instance.route(&request.name, &call.grant.scope, self.ingress_url())?;
        let (generation, until) = (route.generation, time::now() + LIFETIME);
        let ticket = Ticket { instance_id: instance.id, endpoint: request.name, generation, until };
        Ok(Response::new(api::AppRoute { ticket: ticket.seal(self.store().db.sealer())?, ..route }))
    }

    async fn open_tunnel(
        &self,
        request: Request<Streaming<api::OpenTunnelRequest>>,
    ) -> Reply<Self::OpenTunnelStream> {
        let mut later = request.into_inner();
        let first = later.message().await?.unwrap_or_default();
        let ticket = Ticket::open(first.ticket, self.store().db.sealer());
        let ticket = ticket
            .ok_or_else(|| Error::invalid("ticket", "is not from a route, or has expired"))?;
        let instance = self.apps().instances.get(&ticket.instance_id).await?.map(|it| it.resource);
        let stale = || Error::unavailable("the route has just changed; try again");
        let instance =
            instance.filter(|it| it.generation == ticket.generation).ok_or_else(stale)?;
        let placement = instance.placement.as_ref().ok_or_else(stale)?;
        let place = (
            &placement.host.node_id,
            &instance.id,
            *placement.ports.get(&ticket.endpoint).ok_or_else(stale)?,
        );

        let stopping = || self.shutdown.clone().cancelled_owned();
        let input = tokio_stream::StreamExt::map_while(later, |it| Some(it.ok()?.data))
            .take_until(stopping());
        let output = self.site.app_nodes.tunnel(&instance.owner, place, input).await?;
        Ok(Response::new(
            output
                .map_ok(|it| api::OpenTunnelResponse { data: it.data })
                .take_until(stopping())
                .boxed(),
        ))
    }
}

impl Ticket {
    fn seal(&self, sealer: &Sealer) -> Result<String> {
        let sealed = sealer.seal(PLACE, &serde_json::to_vec(self).map_err(Error::internal)?)?;
        serde_json::to_value(sealed).and_then(serde_json::from_value).map_err(Error::internal)
    }

    fn open(text: String, sealer: &Sealer) -> Option<Self> {
        let bytes = sealer.open(PLACE, &serde_json::from_value(Value::String(text)).ok()?).ok()?;
        serde_json::from_slice(&bytes).ok().filter(|ticket: &Self| time::now() < ticket.until)
    }
}
