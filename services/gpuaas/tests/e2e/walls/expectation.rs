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
        Kind::Tenant | Kind::Project => return vec![FORBIDDEN],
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
        (Peer::Anonymous, Listener::Agents) => UNAUTHENTICATED,
        _ => FORBIDDEN,
    }
}

/// Every way but the right one to reach an RPC that has a route, and how each must end. The right
/// one is the portal's certificate at the edge, and the edge's at the service.
pub fn wrong_certificates(rpc: &Rpc, token: Option<&str>) -> Vec<(Route, Vec<End>)> {
    let token = token.map(str::to_owned);
    let at_the_edge = [Peer::Service(Service::AlertRelay), Peer::Node, Peer::Anonymous]
        .map(|peer| (Route::Rest { peer, token: token.clone() }, vec![UNAUTHENTICATED]));

    let server = rpc.server().unwrap();
    let past_the_edge = Peer::all().filter(|&peer| peer != Peer::EDGE);
    let mut doors: Vec<_> = past_the_edge.map(|peer| (peer, Listener::Mesh(server))).collect();
    if server == Service::BaremetalManager {
        doors.extend([Peer::Node, Peer::Anonymous].map(|peer| (peer, Listener::Agents)));
    }
    let pass = token.map_or(Pass::None, Pass::For);
    let doors = doors.into_iter().map(|(peer, to)| {
        (Route::Grpc { peer, to, pass: pass.clone() }, vec![for_unwelcome(peer, to)])
    });
    at_the_edge.into_iter().chain(doors).collect()
}
