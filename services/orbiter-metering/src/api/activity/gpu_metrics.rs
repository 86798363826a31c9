//! A tenant's GPU metrics, read from Prometheus at each request.
//!
//! A query holds only machine ids from our records, times and numbers. It spans no more than a
//! lease does, so no other holder's sample gets into a mean.

mod chart;

use std::collections::{BTreeMap, HashMap};

use chrono::{SubsecRound, TimeDelta};
use domain::{
    Grant, MachineId, NodeId, Result,
    page::Page,
    parse_optional,
    time::{self, Time, Tz},
};
use futures::{StreamExt, TryStreamExt, stream};
use proto::{metering::v1 as api, time::encode};

use self::chart::Chart;
use super::ActivityApi;
use crate::{
    drivers::prometheus::{Prometheus, gpu_batches},
    model::{
        activity::{
            HOUR,
            holder::{Holders, Lease},
            steps::{Steps, parse_step},
        },
        window::Window,
    },
    store::activity::{
        holders,
        reports::{self, Selection},
    },
};

/// A page holds no more, unless its first node alone does.
const MAX_POINTS: usize = 50_000;
const QUERIES_AT_ONCE: usize = 4;

impl ActivityApi {
    pub(super) async fn gpu_metrics(
        &self,
        grant: &Grant,
        request: api::GetGpuMetricsRequest,
    ) -> Result<api::GpuMetrics> {
        let zone = grant.tenant(&request.tenant_id)?.timezone;
        let scope = &grant.within(&request.tenant_id, &request.project_id)?;
        let node_id: Option<NodeId> = parse_optional("node_id", &request.node_id)?;
        let now = time::now();
        let asked = window(&request.from, &request.to, zone, now)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let prometheus = self.measuring()?;
        let window = Window { to: prometheus.settled(now).clamp(asked.from, asked.to), ..asked };
        let step = parse_step(&request.step, window)?;

        let (node_id, limit) = (node_id.as_ref(), page.fetch_limit());
        let selection = Selection { scope, window, node_id, after: &page.after, limit };
        let leases = reports::with_gpus(self.db.pool(), &selection).await?;
        let expected = |lease: &Lease| {
            let steps =
                lease.within(window).map_or(0, Window::millis) / step.num_milliseconds() + 1;
            usize::try_from(steps * lease.gpus).unwrap_or(MAX_POINTS)
        };
        let wanted = &leases[..fitting(leases.iter().take(limit as usize - 1).map(expected))];
        let machines: Vec<_> = wanted.iter().map(|lease| &lease.machine_id).collect();
        let holders = holders::around(self.db.pool(), &machines, window, &[]).await?;
        let mut nodes = read(prometheus, wanted, &holders, window, step).await?;

        // MIG instances make more series than there are GPUs.
        let points = |node: &Vec<api::GpuSeries>| node.iter().map(|it| it.points.len()).sum();
        nodes.truncate(fitting(nodes.iter().map(points)));
        let page = page.at_most(nodes.len());
        let (_, next_page_token) = page.finish(leases, |lease| lease.node_id.to_string());
        Ok(api::GpuMetrics {
            tenant_id: request.tenant_id,
            from: Some(encode(window.from)),
            to: Some(encode(window.to)),
            step_seconds: step.num_seconds() as u32,
            items: nodes.into_iter().flatten().collect(),
            next_page_token,
        })
    }
}

/// By default, the hour before `to`.
fn window(from: &str, to: &str, zone: Tz, now: Time) -> Result<Window> {
    if !from.is_empty() {
        return Window::parse(from, to, zone, now);
    }
    let to = if to.is_empty() { now } else { time::parse("to", to, zone)?.trunc_subsecs(3) };
    Ok(Window { from: to.min(now) - HOUR, to })
}

/// How many nodes of these sizes make a page.
fn fitting(points: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |&(index, points): &(usize, usize)| {
        total += points;
        index == 0 || total <= MAX_POINTS
    };
    points.enumerate().take_while(fits).count()
}

/// Each lease's series. Leases that cover the same steps share their queries.
async fn read(
    prometheus: &Prometheus,
    leases: &[Lease],
    holders: &HashMap<MachineId, Holders>,
    window: Window,
    step: TimeDelta,
) -> Result<Vec<Vec<api::GpuSeries>>> {
    let chart =
        |lease: &Lease| Chart::new(holders.get(&lease.machine_id)?, &lease.node_id, window, step);
    let mut charts: Vec<_> = leases.iter().map(chart).collect();

    // For each run of steps: its machines, and the chart of each.
    let mut plan = BTreeMap::<Steps, BTreeMap<MachineId, usize>>::new();
    for (index, (lease, chart)) in leases.iter().zip(&charts).enumerate() {
        for steps in chart.iter().flat_map(Chart::steps) {
            plan.entry(steps).or_default().insert(lease.machine_id.clone(), index);
        }
    }
    let mut queries = Vec::new();
    for (&steps, chart_of) in &plan {
        let machines: Vec<_> = chart_of.keys().cloned().collect();
        for batch in gpu_batches(&machines).map(<[_]>::to_vec) {
            queries
                .push(async move { prometheus.gpus(&batch, steps).await.map(|it| (chart_of, it)) });
        }
    }

    let mut answers = stream::iter(queries).buffered(QUERIES_AT_ONCE);
    while let Some((chart_of, answer)) = answers.try_next().await? {
        for values in answer {
            let chart =
                chart_of.get(&values.machine_id).and_then(|&it| charts.get_mut(it)?.as_mut());
            if let Some(chart) = chart {
                chart.add(values);
            }
        }
    }
    Ok(charts.into_iter().map(|chart| chart.map(Chart::series).unwrap_or_default()).collect())
}
