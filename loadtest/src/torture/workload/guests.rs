//! Tenants that do not last: they are suspended and deleted, whole or in part, while they order.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::Act::{DeleteProject, DeleteTenant, Resume, Suspend};
use super::{
    Workload,
    nodes::Wish,
    outcasts::{Ban, Outcast},
    tenants::{POLL, Tenant, User},
};
use crate::audit::{
    journal::{Deletion, Key, Scope},
    views::{Node, NodeState},
};

const LIMIT: usize = 4;
/// About as long as a deletion takes to close an account, so that either side can win.
const HEAD_START_MILLIS: u64 = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Act {
    Suspend,
    Resume,
    /// The first one, and never the other.
    DeleteProject {
        cascade: bool,
    },
    DeleteTenant {
        cascade: bool,
    },
}

/// Most end in a deletion, or the guests would come to hold every machine.
const PLOTS: [&[Act]; 8] = [
    &[DeleteTenant { cascade: true }],
    &[DeleteProject { cascade: true }, Suspend],
    &[DeleteProject { cascade: false }],
    &[DeleteProject { cascade: true }, DeleteTenant { cascade: true }],
    &[
        DeleteProject { cascade: false },
        DeleteProject { cascade: true },
        DeleteTenant { cascade: false },
    ],
    &[DeleteTenant { cascade: false }, DeleteTenant { cascade: true }],
    &[Suspend, DeleteTenant { cascade: true }],
    &[Suspend, Resume, DeleteTenant { cascade: false }],
];

struct Visit {
    /// How many of its projects order a node first.
    nodes: usize,
    /// Whether those may come up before the first act.
    waits: bool,
    plot: &'static [Act],
    /// How many orders race each act.
    rivals: usize,
}

impl Workload {
    /// Leaves a deleted tenant and a deleted project, both with usage, and a suspended tenant.
    pub(super) async fn host_first_guests(&self, rng: &mut Rng) -> Result<()> {
        let visit = |&plot| self.host(Visit { nodes: 2, waits: true, plot, rivals: 0 }, rng.fork());
        try_join_all(PLOTS[..2].iter().map(visit)).await.map(drop)
    }

    pub(super) async fn host_guest(&self, rng: &mut Rng) -> Result<()> {
        let plot = PLOTS[rng.usize(..PLOTS.len())];
        let visit =
            Visit { nodes: rng.usize(..=2), waits: rng.bool(), plot, rivals: rng.usize(..=2) };
        self.host(visit, rng.fork()).await
    }

    async fn host(&self, Visit { nodes, waits, plot, rivals }: Visit, mut rng: Rng) -> Result<()> {
        let name = format!("guest-{}", self.guests.fetch_add(1, Ordering::Relaxed));
        let guest = &self.onboard(&name, LIMIT).await?;
        try_join_all(guest.members.iter().take(nodes).map(|it| self.move_in(guest, it, waits)))
            .await?;

        let mut delay = || sleep(Duration::from_millis(rng.u64(..HEAD_START_MILLIS)));
        for &act in plot {
            let orders = try_join_all((0..rivals).map(|_| delay()).map(|delay| async {
                delay.await;
                let wish = Wish { contested: true, ..Wish::one(Key::Idempotency) };
                self.place(guest, &guest.members[0], wish).await
            }));
            let act = async {
                delay().await;
                self.act(guest, act).await
            };
            tokio::try_join!(orders, act)?;
        }

        let ban = match plot.last() {
            Some(Suspend) => Ban::Changes,
            Some(DeleteTenant { cascade: true }) => Ban::Everything,
            _ => return Ok(()),
        };
        let who = format!("the administrator of {name}, after {plot:?},");
        self.outcasts.lock().push(Outcast { who, user: guest.admin.clone(), ban });
        Ok(())
    }

    async fn move_in(&self, guest: &Tenant, user: &User, waits: bool) -> Result<()> {
        let receipt = self.place(guest, user, Wish::one(Key::Idempotency)).await?;
        // A guest that comes to stay also brings what a deletion has to clear away.
        if waits {
            self.order_volume(guest, user, 1).await?;
            self.link(guest, u8::from(user.project().0 == "main")).await?;
        }
        for node in receipt.iter().filter(|_| waits).flat_map(|receipt| &receipt.nodes) {
            let status = user.token.get(format!("/api/baremetal-manager/{}/status", node.node_id));
            while self.portal.insist(&status).await.answer.json::<Node>()?.state < NodeState::Active
            {
                sleep(POLL).await;
            }
        }
        Ok(())
    }

    async fn act(&self, guest: &Tenant, act: Act) -> Result<()> {
        match act {
            Suspend => {
                self.switch(guest, "suspend").await?;
                self.portal.journal.lock().suspended.insert(guest.id.clone());
            }
            Resume => {
                self.switch(guest, "resume").await?;
                self.portal.journal.lock().suspended.remove(&guest.id);
            }
            DeleteProject { cascade } => {
                self.delete(guest, &guest.members[0].scope, cascade).await?
            }
            DeleteTenant { cascade } => self.delete(guest, &guest.admin.scope, cascade).await?,
        }
        Ok(())
    }

    /// The key keeps an attempt that arrives late from undoing the next act.
    async fn switch(&self, guest: &Tenant, verb: &str) -> Result<()> {
        let request = self.operator.post(format!("/api/tenants/{}/{verb}", guest.id), &json!({}));
        let told = self.portal.insist(&request.with("idempotency-key", guest.next_key())).await;
        told.answer.json::<Value>().map(drop)
    }

    /// Does not wait for the end, so that the next act meets the deletion under way.
    async fn delete(&self, guest: &Tenant, scope: &Scope, cascade: bool) -> Result<()> {
        let (token, project) = match &scope.project_id {
            Some(id) => (&guest.admin.token, format!("/projects/{id}")),
            None => (&self.operator, String::new()),
        };
        let request = token.delete(format!("/api/tenants/{}{project}?cascade={cascade}", guest.id));
        let answer = self.portal.insist(&request).await.answer;
        let accepted = answer.is_success();
        ensure!(accepted || !cascade && answer.status == 409, "{request} got {}", answer.text);
        let deletion = Deletion { scope: scope.clone(), cascade, accepted };
        self.portal.journal.lock().deletions.push(deletion);
        Ok(())
    }
}
