//! The rules for how a caller is turned away.

use domain::Service;
use proto::Rpc;

use super::{
    callers::Caller,
    cases::Case,
    peers::Peer,
    things::Kind,
    wire::{End, Listener, Pass, Route},
};

pub const UNAUTHENTICATED: End = End::Refused(401);
pub const FORBIDDEN: End = End::Refused(403);
pub const NOT_FOUND: End = End::Refused(404);

/// The answers that will do when `kind` is the outermost foreign thing that a request names.
pub fn for_foreign(kind: Kind, case: &Case, caller: &Caller<'_>) -> Vec<End> {
    let mut ends = match kind {
        Kind::Tenant | Kind::Project | Kind::Provider => return vec![FORBIDDEN],
        // To a project's role, another organization is a place outside its scope as much as an id.
        Kind::Org if !caller.is_tenant_wide() => vec![FORBIDDEN, NOT_FOUND],
        _ => vec![NOT_FOUND],
    };
    ends.extend(case.filters.then_some(End::Success));
    ends
}

pub fn for_unwelcome(peer: Peer, to: Listener) -> End {
    match (peer, to) {
        (Peer::Anonymous, Listener::Mesh(_)) => End::CutOff,
        (Peer::Anonymous, Listener::Agents(_)) => UNAUTHENTICATED,
        _ => FORBIDDEN,
    }
}

/// Every way but the right one to reach an RPC that has a route, and how each must end. The right
/// one is the portal's certificate at the edge, and the edge's at the service. site-manager also
/// passes on what the sites' listener is asked.
pub fn wrong_certificates(rpc: &Rpc, token: Option<&str>) -> Vec<(Route, Vec<End>)> {
    let token = token.map(str::to_owned);
    let strangers = || Peer::OUTSIDERS.into_iter().chain([Peer::Anonymous]);
    let at_the_edge = (strangers().chain([Peer::Service(Service::AlertRelay)]))
        .map(|peer| (Route::Rest { peer, token: token.clone() }, vec![UNAUTHENTICATED]));

    let server = rpc.server().unwrap();
    let is_about_sites = rpc.descriptor.parent_service().name() == "SiteService";
    let passes_on = |peer| peer == Peer::Service(Service::SiteManager) && is_about_sites;
    let past_the_edge = Peer::all().filter(|&peer| peer != Peer::EDGE && !passes_on(peer));
    let mut doors: Vec<_> = past_the_edge.map(|peer| (peer, Listener::Mesh(server))).collect();
    if Listener::all().any(|it| it == Listener::Agents(server)) {
        doors.extend(strangers().map(|peer| (peer, Listener::Agents(server))));
    }
    let pass = token.clone().map_or(Pass::None, Pass::For);
    let doors = doors.into_iter().map(|(peer, to)| {
        (Route::Grpc { peer, to, pass: pass.clone() }, vec![for_unwelcome(peer, to)])
    });
    at_the_edge.chain(doors).collect()
}
