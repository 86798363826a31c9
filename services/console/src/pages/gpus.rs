//! What a tenant's GPUs were doing: a line for each node, or for each GPU of one node.

use std::{collections::BTreeMap, time::Duration};

use client::Client;
use domain::time;
use maud::{Markup, html};
use proto::metering::v1::{GetGpuMetricsRequest, GpuMetrics, GpuPoint, GpuSeries};

use crate::{
    fields::Fields,
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::{
        chart::{Axes, COLOURS, Series},
        *,
    },
    visit::Visit,
};

const RANGES: [(&str, &str); 5] =
    [("15m", "15 min"), ("1h", "Hour"), ("6h", "6 hours"), ("24h", "Day"), ("7d", "Week")];
const LONGEST: Duration = Duration::from_hours(24 * 366);

struct Measure {
    title: &'static str,
    unit: &'static str,
    of: fn(&GpuPoint) -> Option<f64>,
}

const MEASURES: [Measure; 4] = [
    Measure { title: "Utilisation", unit: "%", of: |it| it.utilization_percent },
    Measure { title: "Memory used", unit: "%", of: |it| it.memory_percent },
    Measure { title: "Temperature", unit: "°C", of: |it| it.temperature_celsius },
    Measure { title: "Power", unit: "W", of: |it| it.power_watts },
];

pub async fn show(visit: Visit) -> Result<Reply> {
    let asked = &visit.fields;
    let metrics = read(&visit.api, visit.tenant(), asked).await?;
    let page = match asked.get("node_id") {
        "" => Page::new("GPU metrics").lead("Each line is the mean of one node's GPUs."),
        id => {
            Page::new(format!("GPUs of node {}", short(id))).under("All nodes", visit.at("/gpus"))
        }
    };
    page.live(15).show(html! {
        .toolbar { (tabs(asked, "range", &RANGES)) }
        (charts(&metrics))
        @if nodes(&metrics).len() > 1 { p.faint { "Each GPU of " @for id in nodes(&metrics).keys() {
            a.mono href=(asked.without(PAGE).with("node_id", id)) { (short(id)) } " "
        } } }
        (pager(asked, &metrics.next_page_token))
    })
}

/// `asked` may hold `project_id`, `node_id`, a `range` such as `6h`, and a page.
pub async fn read(api: &Client, tenant_id: String, asked: &Fields) -> Result<GpuMetrics> {
    let range =
        humantime::parse_duration(asked.or("range", RANGES[0].0)).ok().filter(|&it| it <= LONGEST);
    let range = range.ok_or_else(|| {
        Trouble::Input("range: it must be like 15m, 6h or 7d, and at most a year".into())
    })?;
    let request = GetGpuMetricsRequest {
        tenant_id,
        project_id: asked.text("project_id"),
        node_id: asked.text("node_id"),
        from: (time::now() - range).to_rfc3339(),
        page_size: COLOURS as u32,
        page_token: asked.text(PAGE),
        ..Default::default()
    };
    Ok(api.call(&request).await?)
}

fn nodes(metrics: &GpuMetrics) -> BTreeMap<&str, Vec<&GpuSeries>> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for gpu in &metrics.items {
        nodes.entry(gpu.node_id.as_str()).or_default().push(gpu);
    }
    nodes
}

pub fn charts(metrics: &GpuMetrics) -> Markup {
    let window = instant(metrics.from).zip(instant(metrics.to));
    let Some((from, to)) = window.filter(|_| !metrics.items.is_empty()) else {
        return empty(
            "No readings in this span",
            "They begin about a minute after a GPU node becomes active.",
        );
    };
    let step_of = |at: time::Time| {
        usize::try_from((at - from).num_seconds() / i64::from(metrics.step_seconds.max(1))).ok()
    };
    let steps = step_of(to).unwrap_or(0) + 1;
    let format = if (to - from).num_hours() < 24 { "%H:%M" } else { "%b %-d, %H:%M" };
    let labels = [from, from + (to - from) / 2, to].map(|at| at.format(format).to_string());

    let by_node = nodes(metrics);
    let lines: Vec<(String, Vec<&GpuSeries>)> = match by_node.len() {
        1 => metrics
            .items
            .iter()
            .map(|it| (format!("GPU {} {}", it.gpu, it.mig_instance), vec![it]))
            .collect(),
        _ => by_node.into_iter().map(|(id, gpus)| (short(id).to_owned(), gpus)).collect(),
    };
    let means = |gpus: &[&GpuSeries], measure: &Measure| {
        let mut sums = vec![(0.0, 0.0); steps];
        for point in gpus.iter().flat_map(|gpu| &gpu.points) {
            let sum = instant(point.time).and_then(step_of).and_then(|step| sums.get_mut(step));
            if let Some(((sum, count), value)) = sum.zip((measure.of)(point)) {
                (*sum, *count) = (*sum + value, *count + 1.0);
            }
        }
        sums.into_iter().map(|(sum, count)| (count > 0.0).then(|| sum / count)).collect()
    };
    html! {
        (chart::legend(lines.iter().map(|(name, _)| name.as_str())))
        .charts { @for measure in &MEASURES {
            @let series = Vec::from_iter(lines.iter().map(|(name, gpus)| Series { name: name.clone(), values: means(gpus, measure) }));
            (chart::lines(&Axes { title: measure.title, unit: measure.unit, labels: &labels, least_top: 100.0 }, &series))
        } }
        p.faint { "Times are in UTC. A gap means that there were no readings." }
    }
}
