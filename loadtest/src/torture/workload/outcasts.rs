//! People who lose their access, and try their old tokens once the site has healed.

use std::{mem, time::Duration};

use anyhow::{Context, Result};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Workload,
    tenants::{POLL, Tenant, User},
};
use crate::{api::Page, audit::journal::Comeback};

/// The product's two seconds with room for a busy machine, and far less than a passport lives.
const GRACE: Duration = Duration::from_secs(5);
const ANY_READ: &str = "/api/baremetal-manager/nodes?page_size=1";

pub struct Outcast {
    pub who: String,
    pub user: User,
    pub ban: Ban,
}

pub enum Ban {
    Changes,
    Everything,
}

impl Workload {
    /// Disables a new user, just after every edge has cached its passport.
    pub(super) async fn dismiss(&self, tenant: &Tenant) -> Result<()> {
        #[derive(Deserialize)]
        struct Principal {
            principal_id: String,
        }
        let (id, subject) = (&tenant.id, format!("leaver-{}", tenant.next_key()));
        let user = self.user(id, None, &subject).await?;
        for answer in self.portal.canvass(&user.token.get(ANY_READ)).await {
            answer.json::<Value>()?;
        }

        let search = self.operator.get(format!("/api/principals?tenant_id={id}&subject={subject}"));
        let found: Page<Principal> = self.portal.insist(&search).await.answer.json()?;
        let principal = found.items.first().context("a caller is not among the principals")?;
        let path = format!("/api/principals/{}/disable", principal.principal_id);
        self.portal.insist(&self.operator.post(path, &json!({}))).await.answer.json::<Value>()?;

        let who = format!("the disabled {subject} of {id}");
        self.outcasts.lock().push(Outcast { who, user, ban: Ban::Everything });
        Ok(())
    }

    /// For a site that has come to rest.
    pub async fn try_outcasts(&self) -> Result<()> {
        // The passports of the others may have run out by themselves.
        let tenant = self.tenants.lock().first().cloned().context("there is no tenant")?;
        self.dismiss(&tenant).await?;
        let outcasts = mem::take(&mut *self.outcasts.lock());
        let comebacks = join_all(outcasts.iter().map(|outcast| self.come_back(outcast))).await;
        self.portal.journal.lock().comebacks.extend(comebacks.into_iter().flatten());
        Ok(())
    }

    async fn come_back(&self, Outcast { who, user, ban }: &Outcast) -> Vec<Comeback> {
        let (request, due) = match ban {
            Ban::Everything => (user.token.get(ANY_READ), 401),
            Ban::Changes => {
                let path = format!("/api/tenants/{}/projects", user.scope.tenant_id);
                (user.token.post(path, &json!({"project_id": "forbidden"})), 409)
            }
        };
        let give_up_at = Instant::now() + GRACE;
        loop {
            let is_last = Instant::now() > give_up_at;
            let answers = self.portal.canvass(&request).await;
            if is_last || answers.iter().all(|answer| answer.status == due) {
                let statuses = answers.iter().map(|answer| answer.status);
                return statuses.map(|status| Comeback { who: who.clone(), due, status }).collect();
            }
            sleep(POLL).await;
        }
    }
}
