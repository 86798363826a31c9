use domain::{NodeId, ProjectId, Scope, money::Decimal, time};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use mesh::{Reply, UserCall};
use proto::{
    HttpBody,
    metering::v1::{self as api, usage_service_server::UsageService},
};
use store::Postgres;
use tonic::{Request, Response, Status};

use super::Api;
use crate::{
    invoice::{self, Invoice},
    model::{
        lease::{Held, hours},
        rates::Schedule,
        window::Window,
    },
    store::{accounts, leases, rate_cards},
};

#[tonic::async_trait]
impl UsageService for Api {
    type ExportCsvStream = BoxStream<'static, Result<HttpBody, Status>>;

    async fn get_usage(&self, request: Request<api::GetUsageRequest>) -> Reply<api::Usage> {
        let (call, request) = UserCall::split(request)?;
        let tenant = call.grant.tenant(&request.tenant_id)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let now = time::now();
        let window = Window::parse(&request.from, &request.to, tenant.timezone, now)?;

        let usage = leases::usage(self.db.pool(), &scope, window, now).await?;
        Ok(Response::new(api::Usage {
            tenant_id: request.tenant_id,
            from: Some(proto::time::encode(window.from)),
            to: Some(proto::time::encode(window.to)),
            totals: Some(totals(usage.total)),
            projects: usage.projects.into_iter().map(project).collect(),
        }))
    }

    async fn export_csv(
        &self,
        request: Request<api::ExportCsvRequest>,
    ) -> Reply<Self::ExportCsvStream> {
        let (call, request) = UserCall::split(request)?;
        let tenant = call.grant.tenant(&request.tenant_id)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let now = time::now();
        let month = Window::month(&request.period, tenant.timezone, now)?;

        let currency = accounts::currency(self.db.pool(), &scope).await?;
        let schedule = match currency {
            Some(currency) => rate_cards::schedule(self.db.pool(), currency).await?,
            None => Schedule::default(),
        };
        let invoice = Invoice { month, now, currency, schedule };
        let export = Export { db: self.db.clone(), scope, invoice, after: None };

        let chunks = stream::iter([Ok(invoice::HEADER.into())])
            .chain(stream::try_unfold(export, Export::next_chunk))
            .map_ok(|data| HttpBody { content_type: "text/csv; charset=utf-8".to_owned(), data });
        Ok(Response::new(chunks.boxed()))
    }
}

/// An export under way. It queries once for each chunk, so a slow reader holds no connection.
struct Export {
    db: Postgres,
    scope: Scope,
    invoice: Invoice,
    after: Option<NodeId>,
}

impl Export {
    async fn next_chunk(self) -> Result<Option<(Vec<u8>, Self)>, Status> {
        let Self { db, scope, invoice, after } = &self;
        let batch = leases::batch(db.pool(), scope, invoice.month, after.as_ref()).await?;
        let Some(last) = batch.last() else { return Ok(None) };
        Ok(Some((invoice.rows(&batch)?, Self { after: Some(last.node_id.clone()), ..self })))
    }
}

fn totals(held: Held) -> api::UsageTotals {
    let text = |millis| hours(millis).to_string();
    api::UsageTotals {
        gpu_hours: text(held.gpu_millis),
        cpu_hours: text(held.cpu_millis),
        node_hours: text(held.node_millis),
        // Nothing feeds these meters.
        cluster_hours: text(Decimal::ZERO),
        slurm_gpu_hours: text(Decimal::ZERO),
        storage_gb_hours: text(Decimal::ZERO),
        ib_tb: text(Decimal::ZERO),
    }
}

fn project((project_id, held): (ProjectId, Held)) -> api::ProjectUsage {
    let meters = totals(held);
    api::ProjectUsage {
        project_id: project_id.into(),
        gpu_hours: meters.gpu_hours,
        cpu_hours: meters.cpu_hours,
        node_hours: meters.node_hours,
        cluster_hours: meters.cluster_hours,
        slurm_gpu_hours: meters.slurm_gpu_hours,
        storage_gb_hours: meters.storage_gb_hours,
        ib_tb: meters.ib_tb,
    }
}
