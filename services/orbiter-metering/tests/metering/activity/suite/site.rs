//! The service, its rollup and a time-series server, on one day in the past.

use std::time::Duration;

use domain::{
    Result,
    time::{Time, Tz},
};
use orbiter_metering::{ActivityApi, Api, PrometheusConfig, Rollup};
use proto::{
    baremetal::v1::{Node, NodeState},
    metering::v1::{activity_service_server::ActivityService, *},
    time::Timestamp,
};
use sqlx::{Connection, PgConnection};

use super::{
    Server,
    series::{Series, write_request},
    support::{TENANT, answer, deliver, event, held, operator},
};

/// `clock` is such as 10:00, 10:00:07 or 10:00:07.5.
pub fn rfc3339(clock: &str) -> String {
    let seconds = if clock.len() == "10:00".len() { ":00" } else { "" };
    format!("2025-03-10T{clock}{seconds}Z")
}

pub fn time(clock: &str) -> Time {
    rfc3339(clock).parse().unwrap()
}

pub fn clock(at: Option<Timestamp>) -> String {
    let text = proto::time::decode(at.unwrap()).unwrap().format("%T%.f").to_string();
    text.strip_suffix(":00").unwrap_or(&text).to_owned()
}

/// A released node of 8 GPUs and 96 vCPUs.
pub fn lease(machine_id: &str, from: &str, until: &str) -> Node {
    Node { machine_id: machine_id.into(), ..held(&rfc3339(from), &rfc3339(until)) }
}

/// The same node, before its release.
pub fn open(node: &Node) -> Node {
    let state = NodeState::Active.into();
    Node { state, billed_until: None, version: node.version - 1, ..node.clone() }
}

pub fn config(url: &str) -> PrometheusConfig {
    PrometheusConfig {
        url: url.parse().unwrap(),
        token: None,
        ca_file: None,
        timeout: Duration::from_secs(60),
        delay: Duration::ZERO,
        roll_up_every: Duration::from_mins(1),
        reread_after: Duration::from_hours(1),
        backfill: Duration::from_hours(4),
    }
}

/// Each item as "from-to held measured busy", and then its gaps as "from-to/devices".
pub fn lines(
    items: &[MeasuredUse],
    device: fn(&MeasuredUse) -> &Option<DeviceHours>,
) -> Vec<String> {
    let line = |item: &MeasuredUse| {
        let it = device(item).as_ref().unwrap();
        let hours = [&it.held_hours, &it.measured_hours, &it.busy_hours]
            .map(|hours| hours.trim_end_matches('0').trim_end_matches('.'));
        let gap =
            |gap: &MeasuringGap| format!(" {}-{}/{}", clock(gap.from), clock(gap.to), gap.devices);
        let gaps: String = it.gaps.iter().map(gap).collect();
        format!("{}-{} {}{gaps}", clock(item.from), clock(item.to), hours.join(" "))
    };
    items.iter().map(line).collect()
}

pub struct Site {
    pub api: Api,
    pub activity: ActivityApi,
    pub server: Server,
    database: String,
}

impl Site {
    pub async fn start() -> Self {
        Self::on(Server::start().await).await
    }

    pub async fn on(server: Server) -> Self {
        let database = devstack::testing::postgres().await;
        let mut settings =
            store::Config::new(database.clone(), store::Sealer::generate_key().unwrap());
        settings.max_connections = 4.try_into().unwrap();
        let api = Api::connect(&settings).await.unwrap();
        let activity = ActivityApi::new(&api, Some(&config(server.url()))).unwrap();
        Self { api, activity, server, database }
    }

    pub async fn hold(&self, nodes: &[&Node]) {
        deliver(&self.api, nodes.iter().map(|node| event(node))).await;
    }

    pub async fn write(&self, series: impl IntoIterator<Item = Vec<Series>>) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client
            .post(format!("{}/api/v1/write", self.server.url()))
            .header("content-encoding", "snappy")
            .header("content-type", "application/x-protobuf")
            .body(write_request(series.into_iter().flatten()));
        let reply = request.send().await.unwrap();
        assert!(reply.status().is_success(), "{}", reply.text().await.unwrap());
        self.server.flush().await;
    }

    /// A replica's rollup.
    pub fn rollup(&self) -> Rollup {
        Rollup::new(&self.api, &config(self.server.url())).unwrap()
    }

    pub async fn roll_up(&self, now: &str) {
        self.rollup().pass(time(now)).await.unwrap();
    }

    pub async fn measured(&self, node: &Node) -> Vec<MeasuredUse> {
        let request =
            ListMeasuredUseRequest { node_id: node.node_id.clone(), ..measured_request() };
        answer(self.activity.list_measured_use(operator(Tz::UTC).join(request)).await)
            .unwrap()
            .items
    }

    pub async fn gpu_lines(&self, node: &Node) -> Vec<String> {
        lines(&self.measured(node).await, |it| &it.gpu)
    }

    pub async fn cpu_lines(&self, node: &Node) -> Vec<String> {
        lines(&self.measured(node).await, |it| &it.cpu)
    }

    pub async fn discrepancies(&self) -> Vec<Discrepancy> {
        let call = operator(Tz::UTC).join(report_request());
        answer(self.activity.list_discrepancies(call).await).unwrap().items
    }

    pub async fn metrics(&self, request: GetGpuMetricsRequest) -> Result<GpuMetrics> {
        answer(self.activity.get_gpu_metrics(operator(Tz::UTC).join(request)).await)
    }

    /// Each as "machine meter quantity from-to".
    pub async fn unattributed(&self) -> Vec<String> {
        let query = sqlx::query_scalar(
            "SELECT concat(resource_id, ' ', meter, ' ', trim_scale(quantity), ' ',
                 to_char(starts_at AT TIME ZONE 'UTC', 'HH24:MI-'), to_char(ends_at AT TIME ZONE 'UTC', 'HH24:MI'))
             FROM unattributed ORDER BY id",
        );
        query.fetch_all(&mut PgConnection::connect(&self.database).await.unwrap()).await.unwrap()
    }
}

pub fn measured_request() -> ListMeasuredUseRequest {
    let (from, to) = (rfc3339("00:00"), rfc3339("23:00"));
    ListMeasuredUseRequest { tenant_id: TENANT.into(), from, to, ..Default::default() }
}

pub fn report_request() -> ListDiscrepanciesRequest {
    let (from, to) = (rfc3339("00:00"), rfc3339("23:00"));
    ListDiscrepanciesRequest { tenant_id: TENANT.into(), from, to, ..Default::default() }
}

pub fn metrics_request(from: &str, to: &str, step: &str) -> GetGpuMetricsRequest {
    let (from, to, step) = (rfc3339(from), rfc3339(to), step.into());
    GetGpuMetricsRequest { tenant_id: TENANT.into(), from, to, step, ..Default::default() }
}
