//! Every port, for what it serves outside the contract. The edge's in the mesh has nothing else.

use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{peers::Peer, wire::Listener, world::World};

pub async fn assert_closed_to_outsiders(world: &World) {
    // The refusals would prove nothing about a certificate that is good nowhere.
    let site = Peer::Site.holder(world).unwrap();
    world.sites.call(&site, "renew", &world.outsiders.site_id).await.expect(200);

    for to in Listener::all() {
        let check = async |peer| {
            let mut health = HealthClient::new(world.channel(peer, to));
            health.check(HealthCheckRequest::default()).await.err().map(|status| status.code())
        };
        if matches!(to, Listener::Mesh(_)) {
            assert_eq!(check(Peer::EDGE).await, None, "{to:?}");
        }
        for peer in Peer::OUTSIDERS {
            assert_eq!(check(peer).await, Some(Code::PermissionDenied), "{peer:?} at {to:?}");
        }
    }

    for path in ["/health", "/version", "/openapi.json"] {
        world.client(Peer::Portal).get(path).await.expect(200);
        for peer in Peer::OUTSIDERS {
            world.client(peer).get(path).await.refused(401, "UNAUTHENTICATED", "not the portal's");
        }
    }
}
