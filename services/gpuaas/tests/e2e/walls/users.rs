//! Crosses each user's case with each caller, target and transport.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{
    callers::{self, Caller, Role},
    cases::{self, Case},
    expectation::{self, FORBIDDEN, UNAUTHENTICATED},
    peers::Peer,
    probe::{Probe, Verdict},
    report::Report,
    things::{Fields, Kind, Things},
    wire::{End, Listener, Pass, Route, rpc},
    world::{World, fresh},
};
use crate::{
    harness::{eventually, text},
    sites::suite::client::new_uuid,
};

/// Each of the operator's reads, which [`Matrix::allowed_reads`] shows to succeed, and each device,
/// with what it showed.
pub type Snapshot = BTreeMap<String, String>;

pub struct Matrix<'a> {
    world: &'a World,
    cases: Vec<Case>,
    pub callers: Vec<Caller<'a>>,
}

impl<'a> Matrix<'a> {
    pub async fn new(world: &'a World) -> Self {
        let callers = callers::all(world).await;
        // A person is recorded at their first call, which must not count as a change later.
        for caller in &callers {
            world.exchange(&caller.token, "", "").await;
        }
        Self { world, cases: cases::all(), callers }
    }

    /// An administrator who was disabled after getting a token and a passport.
    pub async fn after_disabling(&self) -> Vec<Probe> {
        let World { victim, operator, .. } = self.world;
        let token = callers::token(self.world, victim, "disabled", Role::TenantAdmin).await;
        let passport = self.world.exchange(&token, &victim[Kind::Tenant], &victim[Kind::Project]);
        let passport = Pass::Exactly(passport.await);
        let probes = self.cases.iter().flat_map(|case| {
            let routes = routes(case, Some(&token), passport.clone());
            routes.into_iter().zip([UNAUTHENTICATED, End::Stale]).map(|(route, end)| {
                probe(case, "disabled", route, victim, Verdict::Refused(vec![end]))
            })
        });
        let probes: Vec<_> = probes.collect();

        let reads = probes.iter().filter(|probe| probe.rpc.only_reads());
        let one_per_listener: BTreeMap<_, _> = reads.map(|it| (it.route.to_string(), it)).collect();
        for probe in one_per_listener.values() {
            let (end, fault) = probe.run(self.world).await;
            assert!(fault.is_some(), "{} gives {end:?} before the disabling", probe.route);
        }
        let person = operator.items("/api/principals?subject=disabled").await.remove(0);
        let disable = format!("/api/principals/{}/disable", text(&person["principal_id"]));
        operator.post(&disable, &Fields::new().into()).await.expect(200);
        for (listener, probe) in one_per_listener {
            let refuses = || async { probe.run(self.world).await.1.is_none().then_some(()) };
            eventually(&format!("the disabling to reach {listener}"), refuses).await;
        }
        probes
    }

    /// Everyone reads their own, and sees nothing else in it.
    pub fn allowed_reads(&self) -> Vec<Probe> {
        let reads = self.allowed().filter(|(case, _)| rpc(case.rpc).only_reads());
        let probes = reads.flat_map(|(case, caller)| {
            let shows = case.shows.map(|kind| caller.home[kind].to_owned());
            let probes = self.as_caller(case, caller, caller.home, Verdict::allowed(case.ends_in));
            probes.map(|probe| Probe { shows: shows.clone(), ..probe })
        });
        probes.collect()
    }

    pub async fn run_allowed_changes(&self, report: &mut Report, is_due: fn(&Case) -> bool) {
        let victim = &self.world.victim;
        let changes = self.allowed().filter(|(case, caller)| {
            is_due(case) && !rpc(case.rpc).only_reads() && !caller.is_outsider
        });
        for (case, caller) in changes {
            let ends = [case.ends_in, case.again_ends_in.or(case.ends_in)];
            for (route, ends_in) in routes_of(case, caller).into_iter().zip(ends) {
                let target = match case.uses_up {
                    Some(kind) => &self.world.spare(kind).await,
                    None => victim,
                };
                if case.awaits_rest {
                    self.world.await_rest(target).await;
                }
                let verdict = Verdict::allowed(ends_in);
                report.run(self.world, probe(case, caller.column, route, target, verdict)).await;
            }
        }
    }

    pub fn refusals(&self) -> Vec<Probe> {
        let mut probes = Vec::new();
        for case in &self.cases {
            probes.extend(self.without_credentials(case));
            probes.extend(self.callers.iter().flat_map(|caller| self.trespasses(case, caller)));
        }
        probes
    }

    pub async fn snapshot(&self) -> Snapshot {
        let World { victim, operator_token, stack, .. } = self.world;
        let route = &Route::Rest { peer: Peer::Portal, token: Some(operator_token.clone()) };
        let reads = self.cases.iter().filter(|case| rpc(case.rpc).only_reads() && !case.drifts);
        let replies = reads.map(|case| async move {
            let reply = self.world.send(route, rpc(case.rpc), &request(case, victim)).await;
            (format!("{} of {:?}", case.rpc, case.names), reply.body)
        });
        let mut snapshot = Snapshot::from_iter(join_all(replies).await);
        for path in ["/machines", "/devices/lustre", "/devices/panos"] {
            snapshot.insert(path.to_owned(), stack.sim(path).await.to_string());
        }
        let authority = self.world.operator.get("/api/pki").await.expect(200);
        for part in ["roots", "issuer"] {
            snapshot.insert(format!("the CA's {part}"), authority[part].to_string());
        }
        snapshot
    }

    /// Each case with each caller who may make it at home.
    fn allowed(&self) -> impl Iterator<Item = (&Case, &Caller<'a>)> {
        let pairs =
            self.cases.iter().flat_map(|case| self.callers.iter().map(move |it| (case, it)));
        pairs.filter(|(case, caller)| {
            caller.may(case) && case.names.iter().all(|&kind| caller.reaches(kind, caller.home))
        })
    }

    /// The victim's things, and then the caller's own in place of more and more outer ones.
    fn trespasses(&self, case: &Case, caller: &Caller<'_>) -> Vec<Probe> {
        let victim = &self.world.victim;
        // A namesake project's id is the caller's own once the tenant is.
        let is_foreign = |&kind: &Kind| {
            !caller.reaches(kind, victim)
                && (kind != Kind::Project || caller.home[kind] != victim[kind])
        };
        let foreign = |kinds: &[Kind]| -> Vec<_> {
            kinds.iter().copied().filter(is_foreign).map(Kind::field).collect()
        };
        if !caller.may(case) {
            let attempts = self.as_caller(case, caller, victim, Verdict::Refused(vec![FORBIDDEN]));
            return attempts.map(|it| Probe { foreign: foreign(case.names), ..it }).into();
        }
        let (mut probes, mut target) = (Vec::new(), victim.clone());
        for (at, &kind) in case.names.iter().enumerate() {
            if is_foreign(&kind) {
                let verdict = Verdict::Refused(expectation::for_foreign(kind, case, caller));
                let attempts = self.as_caller(case, caller, &target, verdict);
                probes
                    .extend(attempts.map(|it| Probe { foreign: foreign(&case.names[at..]), ..it }));
                target.set(kind, &caller.home[kind]);
            }
        }
        probes
    }

    /// No token, and the operator's own token or passport over the wrong certificate.
    fn without_credentials(&self, case: &Case) -> Vec<Probe> {
        let token = &self.world.operator_token;
        let refused = |column, (route, ends)| {
            probe(case, column, route, &self.world.victim, Verdict::Refused(ends))
        };
        let bare = routes(case, None, Pass::None).map(|route| (route, vec![UNAUTHENTICATED]));
        let wrong = expectation::wrong_certificates(rpc(case.rpc), Some(token));
        let bare = bare.into_iter().map(|it| refused("no token", it));
        bare.chain(wrong.into_iter().map(|it| refused("bad cert", it))).collect()
    }

    fn as_caller(
        &self,
        case: &Case,
        caller: &Caller<'_>,
        target: &Things,
        verdict: Verdict,
    ) -> [Probe; 2] {
        let World { victim, neighbour, rival, .. } = self.world;
        let others = [victim, neighbour, rival]
            .into_iter()
            .flat_map(|owner| owner.iter().filter(move |&(kind, _)| !caller.reaches(kind, owner)));
        let is_namesake = |kind, id: &str| kind == Kind::Project && caller.home[kind] == *id;
        let hides = others.filter(|&(kind, id)| !is_namesake(kind, id)).map(|(_, id)| id.into());
        let hides: Vec<String> = hides.collect();
        routes_of(case, caller).map(|route| Probe {
            hides: hides.clone(),
            ..probe(case, caller.column, route, target, verdict.clone())
        })
    }
}

fn probe(case: &Case, column: &'static str, route: Route, at: &Things, verdict: Verdict) -> Probe {
    Probe::new(rpc(case.rpc), column, route, request(case, at), verdict)
}

fn request(case: &Case, target: &Things) -> Fields {
    let value = |field| if field == Kind::Site.field() { new_uuid() } else { fresh() };
    let fresh = case.fresh.iter().map(|&field| (field.to_owned(), value(field).into()));
    target.fields(case.names).chain(fresh).chain(case.fixed.clone()).collect()
}

fn routes_of(case: &Case, caller: &Caller<'_>) -> [Route; 2] {
    routes(case, Some(&caller.token), Pass::For(caller.token.clone()))
}

/// Through the edge as the portal, and past it as the edge.
fn routes(case: &Case, token: Option<&str>, pass: Pass) -> [Route; 2] {
    let to = Listener::Mesh(rpc(case.rpc).server().unwrap());
    [
        Route::Rest { peer: Peer::Portal, token: token.map(str::to_owned) },
        Route::Grpc { peer: Peer::EDGE, to, pass },
    ]
}
