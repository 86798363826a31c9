//! One request, and all that must be true of its reply.

use proto::Rpc;
use serde_json::json;

use super::{
    things::{Fields, made_up},
    wire::{End, Reply, Route},
    world::World,
};
use crate::harness::text;

#[derive(Clone)]
pub struct Probe {
    pub rpc: &'static Rpc,
    pub column: &'static str,
    pub route: Route,
    pub fields: Fields,
    pub verdict: Verdict,
    /// Fields that hold someone else's ids. Made-up ones in their place must get the same reply.
    pub foreign: Vec<&'static str>,
    pub shows: Option<String>,
    pub hides: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// The handler does its work, and ends like this.
    Allowed(End),
    /// The caller gets nowhere, in any of these ways.
    Refused(Vec<End>),
}

impl Verdict {
    pub fn allowed(ends_in: Option<u16>) -> Self {
        Self::Allowed(ends_in.map_or(End::Success, End::Refused))
    }

    fn accepts(&self, end: End) -> bool {
        match self {
            Self::Allowed(wanted) => end == *wanted,
            Self::Refused(ends) => ends.contains(&end),
        }
    }
}

impl Probe {
    pub fn new(
        rpc: &'static Rpc,
        column: &'static str,
        route: Route,
        fields: Fields,
        verdict: Verdict,
    ) -> Self {
        Self { rpc, column, route, fields, verdict, foreign: vec![], shows: None, hides: vec![] }
    }

    pub fn is_allowed(&self) -> bool {
        matches!(self.verdict, Verdict::Allowed(_))
    }

    /// How the call ended, and what is wrong with that.
    pub async fn run(&self, world: &World) -> (End, Option<String>) {
        let reply = world.send(&self.route, self.rpc, &self.fields).await;
        let fault = match self.fault_in(&reply) {
            None => self.difference_from_made_up(world, &reply).await,
            fault => fault,
        };
        let (name, fields) = (self.rpc.descriptor.name(), json!(self.fields).to_string());
        let explain = |fault| {
            let (Self { column, route, .. }, Reply { end, body }) = (self, &reply);
            format!("{name} as {column}, {route}: {fault}\n  {fields:.300}\n  {end:?} {body:.300}")
        };
        (reply.end, fault.map(explain))
    }

    fn fault_in(&self, Reply { end, body }: &Reply) -> Option<String> {
        if !self.verdict.accepts(*end) {
            return Some(format!("expected {:?}", self.verdict));
        }
        if let Some(id) = self.shows.iter().find(|id| !body.contains(*id)) {
            return Some(format!("the reply lacks {id}"));
        }
        let was_sent = |id: &String| self.fields.values().any(|sent| sent == id);
        let leaked = self.hides.iter().find(|id| body.contains(*id) && !was_sent(id))?;
        Some(format!("the reply gives away {leaked}"))
    }

    async fn difference_from_made_up(&self, world: &World, real: &Reply) -> Option<String> {
        if self.foreign.is_empty() {
            return None;
        }
        let mut fields = self.fields.clone();
        for &field in &self.foreign {
            fields[field] = made_up(text(&self.fields[field])).into();
        }
        let twin = world.send(&self.route, self.rpc, &fields).await;
        let is_like = |real: &Reply| {
            let ids = self.foreign.iter().map(|&field| text(&self.fields[field]));
            let body = ids.fold(real.body.clone(), |body, id| body.replace(id, &made_up(id)));
            twin == Reply { end: real.end, body }
        };
        // A reply can tell how far some background work has got, which may have moved in between.
        let is_same =
            is_like(real) || is_like(&world.send(&self.route, self.rpc, &self.fields).await);
        (!is_same).then(|| format!("made-up ids get another reply: {twin:?}"))
    }
}
