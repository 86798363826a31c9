//! The hourly rollups, and the reconciliation report.

use domain::{
    Error, Grant, NodeId, Result,
    page::Page,
    parse_optional,
    time::{self, Time, Tz},
};
use proto::{metering::v1 as api, time::encode};

use super::ActivityApi;
use crate::{
    model::{
        activity::{
            Device, HOUR,
            attribution::{LeaseHour, Measured, Run},
            ceil, floor,
            report::{Comparison, Discrepancy, RolledUp, hours},
        },
        window::Window,
    },
    store::activity::{
        hours, progress,
        reports::{self, Selection},
    },
};

impl ActivityApi {
    pub(super) async fn measured_use(
        &self,
        grant: &Grant,
        request: api::ListMeasuredUseRequest,
    ) -> Result<api::ListMeasuredUseResponse> {
        let zone = grant.tenant(&request.tenant_id)?.timezone;
        let scope = &grant.within(&request.tenant_id, &request.project_id)?;
        let node_id: Option<NodeId> = parse_optional("node_id", &request.node_id)?;
        let window = whole_hours(&request.from, &request.to, zone)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let last = last_item(&page)?;
        self.measuring()?;

        let pool = self.db.pool();
        let read = progress::read(pool).await?;
        let limit = page.fetch_limit();
        let all = Selection { scope, window, node_id: node_id.as_ref(), after: "", limit };
        let (mut leases, mut after) = (Vec::new(), "");
        if let Some((last, hour)) = &last {
            // The page before may have ended within a lease.
            let window = Window { from: window.from.max(*hour + HOUR), ..window };
            if node_id.as_ref().is_none_or(|wanted| wanted == last) {
                leases =
                    reports::rolled_up(pool, &Selection { window, node_id: Some(last), ..all })
                        .await?;
            }
            after = last.as_str();
        }
        leases.extend(reports::rolled_up(pool, &Selection { after, ..all }).await?);

        let items = leases.iter().flat_map(|of| of.hours().map(move |hour| (of, hour)));
        let (items, next_page_token) = page
            .finish(items.take(limit as usize).collect(), |(of, hour)| {
                format!("{}/{}", of.lease.node_id, hour.timestamp())
            });
        let wanted: Vec<_> = items.iter().map(|&(of, hour)| (&of.lease.node_id, hour)).collect();
        let mut measured = hours::load(pool, scope, &wanted).await?;
        let item = |(of, hour): (&RolledUp, Time)| {
            let RolledUp { lease, span } = of;
            let span = span.clip(hour, hour + HOUR)?;
            let [gpu, cpu] = [Device::Gpu, Device::Cpu].map(|device| {
                let key = LeaseHour { node_id: lease.node_id.clone(), hour, device };
                device_hours(span, lease.count(device), &measured.remove(&key).unwrap_or_default())
            });
            Some(api::MeasuredUse {
                node_id: lease.node_id.to_string(),
                project_id: lease.project_id.to_string(),
                machine_id: lease.machine_id.to_string(),
                from: Some(encode(span.from)),
                to: Some(encode(span.to)),
                gpu: Some(gpu),
                cpu: Some(cpu),
            })
        };
        Ok(api::ListMeasuredUseResponse {
            items: items.into_iter().filter_map(item).collect(),
            next_page_token,
            measured_from: read.map(|read| encode(read.from)),
            measured_until: read.map(|read| encode(read.to)),
        })
    }

    pub(super) async fn discrepancies(
        &self,
        grant: &Grant,
        request: api::ListDiscrepanciesRequest,
    ) -> Result<api::ListDiscrepanciesResponse> {
        let zone = grant.tenant(&request.tenant_id)?.timezone;
        let scope = &grant.within(&request.tenant_id, &request.project_id)?;
        let window = whole_hours(&request.from, &request.to, zone)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        self.measuring()?;

        let read = progress::read(self.db.pool()).await?;
        let selection = Selection {
            scope,
            window,
            node_id: None,
            after: &page.after,
            limit: page.fetch_limit(),
        };
        let found = reports::discrepancies(self.db.pool(), &selection).await?;
        let (items, next_page_token) = page.finish(found, |it| it.of.lease.node_id.to_string());
        Ok(api::ListDiscrepanciesResponse {
            items: items.iter().map(discrepancy).collect(),
            next_page_token,
            measured_from: read.map(|read| encode(read.from)),
            measured_until: read.map(|read| encode(read.to)),
        })
    }
}

fn whole_hours(from: &str, to: &str, zone: Tz) -> Result<Window> {
    let Window { from, to } = Window::parse(from, to, zone, time::now())?;
    Ok(Window { from: floor(from, HOUR), to: ceil(to, HOUR) })
}

/// The node and the hour on which the page before ended.
fn last_item(page: &Page) -> Result<Option<(NodeId, Time)>> {
    if page.after.is_empty() {
        return Ok(None);
    }
    let last = page.after.split_once('/').and_then(|(node_id, hour)| {
        let hour = time::parse("page_token", hour, Tz::UTC).ok()?;
        Some((node_id.parse().ok()?, floor(hour, HOUR)))
    });
    last.map(Some)
        .ok_or_else(|| Error::invalid("page_token", "is not a token from an earlier page"))
}

fn device_hours(span: Window, devices: i64, measured: &Measured) -> api::DeviceHours {
    let compared = Comparison::new(span, devices, measured);
    let gap = |gap: &Run| api::MeasuringGap {
        from: Some(encode(gap.span.from)),
        to: Some(encode(gap.span.to)),
        devices: gap.devices.try_into().unwrap_or(u32::MAX),
    };
    api::DeviceHours {
        held_hours: hours(compared.held_millis).to_string(),
        measured_hours: hours(compared.measured_millis).to_string(),
        busy_hours: hours(compared.busy_millis).to_string(),
        gaps: compared.gaps.iter().map(gap).collect(),
    }
}

fn discrepancy(found: &Discrepancy) -> api::Discrepancy {
    let RolledUp { lease, span } = &found.of;
    api::Discrepancy {
        node_id: lease.node_id.to_string(),
        project_id: lease.project_id.to_string(),
        machine_id: lease.machine_id.to_string(),
        flavor: lease.flavor.clone(),
        from: Some(encode(span.from)),
        to: Some(encode(span.to)),
        held_gpu_hours: hours(found.held_millis()).to_string(),
        measured_gpu_hours: hours(found.measured_millis).to_string(),
        difference_percent: found.percent().to_string(),
    }
}
