use domain::{Error, Grant, ProjectId, Result, Scope, page::Page, parse_optional, quoted, time};
use mesh::{Reply, UserCall};
use proto::{
    metering::v1::{self as api, usage_service_server::UsageService},
    time::encode,
};
use tonic::{Request, Response};

use super::Api;
use crate::{
    export::{self, Download, Format, Heading},
    model::{
        calendar::Granularity,
        meter::{Counts, Meter},
        record::Labels,
        report::{Report, Series},
        window::{Partition, Window},
    },
    store::{
        books,
        unattributed::{self, Unattributed},
        usage::{self, GroupBy, Selection, page_key},
    },
};

/// How many buckets all the groups of one page may have. The page is shortened to fit.
const MAX_CELLS: usize = 20_000;

#[tonic::async_trait]
impl UsageService for Api {
    type ExportCsvStream = Download;
    type ExportJsonStream = Download;
    type ExportFocusStream = Download;

    async fn get_usage(&self, request: Request<api::GetUsageRequest>) -> Reply<api::Usage> {
        let (call, request) = UserCall::split(request)?;
        let zone = call.grant.tenant(&request.tenant_id)?.timezone;
        let now = time::now();
        let selection = Selection {
            scope: &call.grant.within(&request.tenant_id, &request.project_id)?,
            window: Window::parse(&request.from, &request.to, zone, now)?,
            now,
            kinds: &[],
            resource: Some(request.resource.as_str()).filter(|id| !id.is_empty()),
            labels: &labels(&request.label)?,
            group_by: group_by(&request)?,
        };
        let (window, granularity) = (selection.window, granularity(request.granularity()));
        let buckets =
            granularity.map_or(Ok(Partition::new(window, [])), |it| it.buckets(window, zone))?;
        let page = Page::parse(request.page_size, &request.page_token)?
            .at_most(MAX_CELLS / buckets.parts().len().max(1));

        let connection = &mut *usage::snapshot(&self.db).await?;
        let keys = match selection.group_by {
            Some(_) => selection.groups(connection, &page).await?,
            None => Vec::new(),
        };
        let (keys, next_page_token) = page.finish(keys, |key| page_key(key));
        let mut report = Report::new(buckets.clone(), &keys);
        selection.sums(connection, &buckets, Some(&keys), |sum| report.add(sum)).await?;

        let in_buckets = |series: &Series| {
            let shown = buckets.parts().zip(&series.0).filter(|_| granularity.is_some());
            shown.map(|(span, counts)| bucket(span, *counts)).collect()
        };
        let group = |(key, series): (String, Series)| api::UsageGroup {
            key,
            totals: Some(totals(series.total())),
            buckets: in_buckets(&series),
        };
        Ok(Response::new(api::Usage {
            tenant_id: request.tenant_id.clone(),
            from: Some(encode(window.from)),
            to: Some(encode(window.to)),
            totals: Some(totals(report.whole.total())),
            projects: report.projects.into_iter().map(project).collect(),
            buckets: in_buckets(&report.whole),
            groups: report.groups.into_iter().map(group).collect(),
            next_page_token,
        }))
    }

    async fn get_spend(&self, request: Request<api::GetSpendRequest>) -> Reply<api::Spend> {
        let (call, api::GetSpendRequest { tenant_id, project_id, period }) =
            UserCall::split(request)?;
        let scope = call.grant.within(&tenant_id, &project_id)?;
        let heading = self.heading(&scope, &period).await?;
        Ok(Response::new(export::spend(&self.db, scope, &heading).await?))
    }

    async fn export_csv(&self, request: Request<api::ExportCsvRequest>) -> Reply<Download> {
        let (call, api::ExportCsvRequest { tenant_id, project_id, period }) =
            UserCall::split(request)?;
        self.export(&call.grant, &tenant_id, &project_id, &period, Format::Invoice).await
    }

    async fn export_json(&self, request: Request<api::ExportJsonRequest>) -> Reply<Download> {
        let (call, api::ExportJsonRequest { tenant_id, project_id, period }) =
            UserCall::split(request)?;
        self.export(&call.grant, &tenant_id, &project_id, &period, Format::Json).await
    }

    async fn export_focus(&self, request: Request<api::ExportFocusRequest>) -> Reply<Download> {
        let (call, request) = UserCall::split(request)?;
        let api::ExportFocusRequest { tenant_id, project_id, period, version } = request;
        if !matches!(version.as_str(), "" | "1.2") {
            return Err(Error::invalid("version", "must be 1.2").into());
        }
        let format = Format::Focus { issuer: self.billing.issuer.clone() };
        self.export(&call.grant, &tenant_id, &project_id, &period, format).await
    }

    /// It has no owner, so the permission that the mesh has checked is all that this needs.
    async fn list_unattributed(
        &self,
        request: Request<api::ListUnattributedRequest>,
    ) -> Reply<api::ListUnattributedResponse> {
        let page = Page::parse(request.get_ref().page_size, &request.get_ref().page_token)?;
        let found = unattributed::list(self.db.pool(), &page).await?;
        let (found, next_page_token) = page.finish(found, |it| it.id.clone());
        let items = found.into_iter().map(stray).collect();
        Ok(Response::new(api::ListUnattributedResponse { items, next_page_token }))
    }
}

impl Api {
    async fn export(
        &self,
        grant: &Grant,
        tenant_id: &str,
        project_id: &str,
        period: &str,
        format: Format,
    ) -> Reply<Download> {
        let scope = grant.within(tenant_id, project_id)?;
        let heading = self.heading(&scope, period).await?;
        Ok(Response::new(export::start(&self.db, scope, heading, format).await?))
    }

    async fn heading(&self, scope: &Scope, period: &str) -> Result<Heading> {
        let period = parse_optional("period", period)?;
        let books = books::load(self.db.pool(), scope).await?;
        Ok(Heading { period: period.unwrap_or(books.month_of(time::now())), books })
    }
}

fn labels(pairs: &[String]) -> Result<Labels> {
    let mut labels = Labels::new();
    for pair in pairs {
        let malformed = || Error::invalid("label", format!("{} is not KEY=VALUE", quoted(pair)));
        let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
        if labels.insert(key.into(), value.into()).is_some() {
            return Err(Error::invalid("label", format!("{} is given twice", quoted(key))));
        }
    }
    Ok(labels)
}

fn group_by(request: &api::GetUsageRequest) -> Result<Option<GroupBy<'_>>> {
    match (request.group_by(), request.label_key.as_str()) {
        (api::GroupBy::Unspecified, "") => Ok(None),
        (api::GroupBy::Project, "") => Ok(Some(GroupBy::Project)),
        (api::GroupBy::Resource, "") => Ok(Some(GroupBy::Resource)),
        (api::GroupBy::Flavor, "") => Ok(Some(GroupBy::Flavor)),
        (api::GroupBy::Label, key) if !key.is_empty() => Ok(Some(GroupBy::Label(key))),
        _ => Err(Error::invalid("label_key", "is needed with group_by=LABEL, and only then")),
    }
}

fn granularity(asked: api::Granularity) -> Option<Granularity> {
    match asked {
        api::Granularity::Unspecified => None,
        api::Granularity::Hour => Some(Granularity::Hour),
        api::Granularity::Day => Some(Granularity::Day),
        api::Granularity::Month => Some(Granularity::Month),
    }
}

fn totals(counts: Counts) -> api::UsageTotals {
    let text = |meter: Meter| meter.quantity(counts[meter]).to_string();
    api::UsageTotals {
        gpu_hours: text(Meter::GpuHours),
        cpu_hours: text(Meter::CpuHours),
        node_hours: text(Meter::NodeHours),
        cluster_hours: text(Meter::ClusterHours),
        slurm_gpu_hours: text(Meter::SlurmGpuHours),
        storage_gb_hours: text(Meter::StorageGbHours),
        ib_tb: text(Meter::IbTb),
    }
}

fn bucket(Window { from, to }: Window, counts: Counts) -> api::UsageBucket {
    api::UsageBucket {
        from: Some(encode(from)),
        to: Some(encode(to)),
        totals: Some(totals(counts)),
    }
}

fn project((project_id, counts): (ProjectId, Counts)) -> api::ProjectUsage {
    let meters = totals(counts);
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

fn stray(usage: Unattributed) -> api::UnattributedUsage {
    let meter = usage.meter.and_then(|name| name.parse().ok());
    api::UnattributedUsage {
        id: usage.id,
        resource_id: usage.resource_id,
        reason: usage.reason,
        meter: meter.map(Meter::wire).unwrap_or_default().into(),
        quantity: usage.quantity.map(|quantity| quantity.to_string()).unwrap_or_default(),
        from: usage.starts_at.map(encode),
        to: usage.ends_at.map(encode),
        event: usage.event.unwrap_or_default(),
    }
}
