//! Certificates that have just expired, which site-manager's handshake lets through.

use std::time::Duration;

use domain::Service;
use pki::{Key, Leaf};
use serde_json::json;

use super::{
    expectation::{FORBIDDEN, UNAUTHENTICATED},
    things::{Fields, Kind, fields},
    wire::{CONTRACT, End, Listener, grpc, rpc},
    world::World,
};
use crate::{harness::eventually, sites::suite::client::Holder};

const CA: Listener = Listener::Mesh(Service::SiteManager);
const RECOVER: &str = "RecoverCertificate";

pub async fn assert_only_a_service_recovers(world: &World) {
    let ends = [
        (format!("node/{}", &world.victim[Kind::Node]), FORBIDDEN),
        (format!("cluster/{}", &world.victim[Kind::Cluster]), FORBIDDEN),
        (format!("site/{}", world.outsiders.site_id), FORBIDDEN),
        ("client/outsider".to_owned(), FORBIDDEN),
        ("portal".to_owned(), FORBIDDEN),
        ("service/edge".to_owned(), End::Success),
    ];
    let lapse = |id: &str| Holder::minted_for(Duration::from_secs(1), &world.stack, id);
    for (holder, id, end) in ends.map(|(id, end)| (lapse(&id), id, end)) {
        // Certificates count whole seconds, and are good throughout their last.
        let over = Leaf::from_pem(&holder.chain).unwrap().not_after + Duration::from_secs(1);
        eventually("the expiry", || async { (over <= domain::time::now()).then_some(()) }).await;
        let call = async |to, rpc, fields: &Fields| {
            grpc(world.dial(Some(&holder), to), rpc, fields, None).await.end
        };

        let request = Key::from_pem(&holder.key).unwrap().signing_request().unwrap();
        let request = fields(json!({"signing_request": request}));
        assert_eq!(call(CA, rpc(RECOVER), &request).await, end, "{id}");
        let at_the_ca = CONTRACT.iter().filter(|it| it.server() == Some(Service::SiteManager));
        for other in at_the_ca.filter(|it| it.descriptor.name() != RECOVER) {
            let mut required = fields(json!({"certificate": "any", "site_id": "any"}));
            required.retain(|name, _| other.descriptor.input().get_field_by_name(name).is_some());
            assert_eq!(call(CA, other, &required).await, UNAUTHENTICATED, "{id} {}", other.path);
        }
        for to in Listener::all().filter(|&to| to != CA) {
            assert_eq!(call(to, rpc(RECOVER), &request).await, End::CutOff, "{id} at {to:?}");
        }
    }
}
