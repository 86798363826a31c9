//! The routes that take no token, and check what the request itself holds.

use serde_json::{Value, json};

use super::{
    expectation::{self, UNAUTHENTICATED},
    peers::Peer,
    probe::{Probe, Verdict},
    things::{Fields, Kind, Things, fields},
    wire::{End, Listener, Pass, Route, rpc},
    world::World,
};

const LOGOUT_EVENT: &str = "http://schemas.openid.net/event/backchannel-logout";

/// What one tenant's people and machines hold.
#[derive(Default)]
pub struct Papers {
    client_id: String,
    client_secret: Value,
    portal_token: String,
    logout_token: String,
}

pub struct Case {
    pub rpc: &'static str,
    form: Value,
    /// Whether another tenant's papers must be refused at this realm.
    is_walled: bool,
}

pub fn cases(papers: &Papers) -> Vec<Case> {
    let Papers { client_id, client_secret, portal_token, logout_token } = papers;
    let walled = |rpc, form| Case { rpc, form, is_walled: true };
    let client_credentials = json!({
        "grant_type": "client_credentials", "client_id": client_id, "client_secret": client_secret,
    });
    let exchange = json!({
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": portal_token,
        "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
    });
    vec![
        Case { rpc: "GetSigningKeys", form: json!({}), is_walled: false },
        walled("IssueToken", client_credentials),
        walled("IssueToken", exchange),
        walled("EndLogin", json!({"logout_token": logout_token})),
    ]
}

/// All at the victim's realm.
pub async fn probes(world: &World) -> Vec<Probe> {
    let (own, foreign) = (papers(world, &world.victim).await, papers(world, &world.rival).await);
    let realm = ("realm".to_owned(), Value::from(&world.victim[Kind::Tenant]));
    let request = |form| -> Fields { fields(form).into_iter().chain([realm.clone()]).collect() };
    let mut probes = Vec::new();
    for (own, foreign) in cases(&own).into_iter().zip(cases(&foreign)) {
        let (rpc, own_form, foreign_form) =
            (rpc(own.rpc), request(own.form), request(foreign.form));
        for (route, ends) in expectation::wrong_certificates(rpc, None) {
            probes.push(Probe::new(
                rpc,
                "bad cert",
                route,
                own_form.clone(),
                Verdict::Refused(ends),
            ));
        }
        let to = Listener::Mesh(rpc.server().unwrap());
        for route in [
            Route::Rest { peer: Peer::Portal, token: None },
            Route::Grpc { peer: Peer::EDGE, to, pass: Pass::None },
        ] {
            let probe = |column, form: &Fields, verdict| {
                Probe::new(rpc, column, route.clone(), form.clone(), verdict)
            };
            let allowed = probe("no token", &own_form, Verdict::allowed(None));
            // OAuth answers a bad client with 401, and a bad grant with 400.
            let refused = Verdict::Refused(vec![UNAUTHENTICATED, End::Refused(400)]);
            let strangers = if own.is_walled {
                probe("tenant", &foreign_form, refused)
            } else {
                allowed.clone()
            };
            // No stranger learns whether the realm exists.
            probes.extend([allowed, Probe { foreign: vec!["realm"], ..strangers }]);
        }
    }
    probes
}

async fn papers(world: &World, home: &Things) -> Papers {
    let person = json!({"sub": "exchanger", "roles": ["Tenant Viewer"]});
    let logout = json!({"sub": "leaver", "typ": "Logout", "events": {LOGOUT_EVENT: {}}});
    let portal_token = world.token(home, person).await;
    world.exchange(&portal_token, "", "").await;
    Papers {
        client_id: home[Kind::Account].to_owned(),
        client_secret: world.add_key(home, "CLIENT_SECRET").await["secret"].take(),
        portal_token,
        logout_token: world.token(home, logout).await,
    }
}
