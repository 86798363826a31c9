//! Holds the figures against their targets.

use std::fmt;

use serde::Serialize;

use super::{
    billing::Billing,
    clusters::{Clusters, WORKERS},
    crowd::{FABRIC_DELAY, FABRIC_ORDER, LARGEST_ORDER},
    figures::Figures,
    fill::Fill,
    orders::PER_SECOND,
    placement::{ORDER, Placement},
    resources::Role::{self, Service, Store},
    storm::ALERTS,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    pub fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(bound) => figure >= bound,
            Self::AtMost(bound) => figure <= bound,
            Self::Under(bound) => figure < bound,
        }
    }

    /// How many times better than the target a figure is. Below 1 it is worse.
    pub fn margin(self, figure: f64) -> f64 {
        match self {
            Self::AtLeast(bound) => figure / bound,
            Self::AtMost(bound) | Self::Under(bound) => bound / figure,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtLeast(bound) => write!(f, "at least {}", Rounded(bound)),
            Self::AtMost(bound) => write!(f, "at most {}", Rounded(bound)),
            Self::Under(bound) => write!(f, "under {}", Rounded(bound)),
        }
    }
}

/// Displays about three digits, or all of a larger number's.
pub struct Rounded(pub f64);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = match self.0 {
            100.0.. => 1.,
            10.0.. => 10.,
            _ => 100.,
        };
        write!(f, "{}", (self.0 * scale).round() / scale)
    }
}

#[derive(Serialize)]
pub struct Row {
    pub measure: String,
    pub unit: &'static str,
    pub ours: f64,
    pub ironic: Option<f64>,
    pub target: Option<Target>,
}

impl Row {
    fn new(measure: impl Into<String>, ours: f64, unit: &'static str) -> Self {
        Self { measure: measure.into(), unit, ours, ironic: None, target: None }
    }

    fn beside(self, ironic: Option<f64>) -> Self {
        Self { ironic, ..self }
    }

    fn aiming(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// Without Ironic's figure there is no such target.
    fn aiming_at_ironic_times(self, factor: f64) -> Self {
        Self { target: self.ironic.map(|ironic| Target::AtLeast(ironic * factor)), ..self }
    }

    pub fn is_met(&self) -> Option<bool> {
        self.target.map(|target| target.is_met_by(self.ours))
    }
}

/// A row for each figure that was measured.
pub fn rows(figures: &Figures) -> Vec<Row> {
    let sections = [
        speed,
        cost,
        growth,
        reads,
        pages,
        orders,
        webhooks,
        memory,
        idle,
        fabric,
        fairness,
        revocation,
        certificates,
        placement,
        agent,
        billing,
        clusters,
        storm,
    ];
    sections.iter().filter_map(|section| section(figures)).flatten().collect()
}

type Section = Option<Vec<Row>>;

fn speed(figures: &Figures) -> Section {
    let fill @ Fill { nodes, tenants, seconds, .. } = figures.fill.as_ref()?;
    Some(vec![
        Row::new("Nodes from order to ACTIVE", fill.rate(), "a second")
            .beside(figures.ironic.as_ref().map(|ironic| ironic.rate()))
            .aiming_at_ironic_times(10.),
        Row::new(format!("{nodes} nodes over {tenants} tenants"), *seconds, "s")
            .aiming(Target::AtMost(300.)),
    ])
}

fn cost(figures: &Figures) -> Section {
    let (cpu, ironic) = (&figures.fill.as_ref()?.cpu_ms_per_node, figures.ironic.as_ref());
    Some(vec![
        Row::new("CPU per node, services", cpu.total(Service), "ms")
            .beside(ironic.map(|ironic| ironic.cpu_ms_per_node)),
        Row::new("CPU per node, stores", cpu.total(Store), "ms")
            .beside(ironic.map(|ironic| ironic.store_cpu_ms_per_node)),
    ])
}

fn growth(figures: &Figures) -> Section {
    let (large, small) = (figures.fill.as_ref()?, figures.small_fill.as_ref()?);
    let row = |whose: &str, roles: &[Role]| {
        let cost =
            |fill: &Fill| roles.iter().map(|&it| fill.cpu_ms_per_node.total(it)).sum::<f64>();
        let measure = format!("CPU per node at {} against {}, {whose}", large.nodes, small.nodes);
        Row::new(measure, cost(large) / cost(small), "times").aiming(Target::AtMost(1.3))
    };
    Some(vec![row("services", &[Service]), row("with stores", &[Service, Store])])
}

fn reads(figures: &Figures) -> Section {
    let (ours, ironic) = (figures.reads.as_ref()?, figures.ironic.as_ref().map(|it| &it.reads));
    Some(vec![
        Row::new(
            format!("Status reads, {} connections", ours.connections),
            ours.per_second,
            "a second",
        )
        .beside(ironic.map(|reads| reads.per_second))
        .aiming_at_ironic_times(30.),
        Row::new("Status read, p99", ours.latency.p99_ms, "ms")
            .beside(ironic.map(|reads| reads.latency.p99_ms))
            .aiming(Target::Under(25.)),
    ])
}

fn orders(figures: &Figures) -> Section {
    let orders = figures.orders.as_ref()?;
    let kinds = [("accepted", orders.accepted), ("refused for quota", orders.refused)];
    let rows = kinds.map(|(kind, latency)| {
        Row::new(format!("Order {kind} at {PER_SECOND} a second, p99"), latency.p99_ms, "ms")
            .aiming(Target::Under(100.))
    });
    Some(rows.into())
}

fn webhooks(figures: &Figures) -> Section {
    let during = [
        ("the fill", figures.fill.as_ref().map(|fill| fill.webhooks)),
        ("the orders", figures.orders.as_ref().map(|orders| orders.webhooks)),
    ];
    let rows = during.into_iter().filter_map(|(load, latency)| {
        let measure = format!("State change to webhook during {load}, p99");
        Some(Row::new(measure, latency?.p99_ms, "ms").aiming(Target::Under(1000.)))
    });
    Some(rows.collect())
}

fn revocation(figures: &Figures) -> Section {
    let slowest =
        Row::new("Revocation on every replica, slowest", figures.revocation?.max_ms, "ms");
    Some(vec![slowest.aiming(Target::AtMost(2000.))])
}

fn certificates(figures: &Figures) -> Section {
    let slowest = Row::new(
        "A revoked certificate's last connection, slowest",
        figures.certificates?.max_ms,
        "ms",
    );
    Some(vec![slowest.aiming(Target::AtMost(5000.))])
}

fn placement(figures: &Figures) -> Section {
    let Placement { among, latency } = figures.placement.as_ref()?;
    let measure = format!("Placing {ORDER} nodes among {among}, slowest");
    Some(vec![Row::new(measure, latency.max_ms, "ms").aiming(Target::Under(1000.))])
}

fn agent(figures: &Figures) -> Section {
    Some(vec![
        Row::new("Memory of the real agent, peak", figures.agent_mib?, "MiB")
            .aiming(Target::Under(20.)),
    ])
}

fn billing(figures: &Figures) -> Section {
    let Billing { records, tenants, usage, largest_usage, closing_seconds, export_mib } =
        figures.billing.as_ref()?;
    Some(vec![
        Row::new("A month's usage by day, any tenant, p99", usage.p99_ms, "ms")
            .aiming(Target::Under(200.)),
        Row::new("The same, the largest tenant, p99", largest_usage.p99_ms, "ms")
            .aiming(Target::Under(200.)),
        Row::new(format!("Closing {records} records of {tenants} tenants"), *closing_seconds, "s")
            .aiming(Target::Under(30.)),
        Row::new("Memory that an export adds", *export_mib, "MiB").aiming(Target::Under(50.)),
    ])
}

fn clusters(figures: &Figures) -> Section {
    let Clusters { order_seconds, cluster_seconds } = figures.clusters.as_ref()?;
    Some(vec![
        Row::new(format!("A cluster of {WORKERS} workers"), *cluster_seconds, "s"),
        Row::new("The same, less a plain order of its nodes", cluster_seconds - order_seconds, "s")
            .aiming(Target::Under(30.)),
    ])
}

fn pages(figures: &Figures) -> Section {
    let pages = figures.pages.as_ref()?;
    let slowest = pages.values().map(|page| page.max_ms).fold(0., f64::max);
    Some(vec![
        Row::new("The rack map, median", pages.get("/racks")?.p50_ms, "ms")
            .aiming(Target::AtMost(300.)),
        Row::new("The slowest load of any page", slowest, "ms").aiming(Target::AtMost(300.)),
    ])
}

fn storm(figures: &Figures) -> Section {
    let measure = format!("{ALERTS} alerts, while another endpoint hangs");
    Some(vec![Row::new(measure, figures.storm_seconds?, "s").aiming(Target::AtMost(30.))])
}

fn memory(figures: &Figures) -> Section {
    let ours = figures.empty_memory.as_ref()?.total(Service);
    let ironic = figures.ironic.as_ref().map(|ironic| ironic.idle_mib);
    // The least that Ironic has been seen to need, unless this run saw less.
    let bound = ironic.into_iter().fold(214., f64::min);
    let row = Row::new("Memory of all services, no nodes", ours, "MiB");
    Some(vec![row.beside(ironic).aiming(Target::Under(bound))])
}

fn idle(figures: &Figures) -> Section {
    let idle = figures.idle.as_ref()?;
    let (memory, cpu) = (idle.memory_mib.total(Service), idle.percent_of_a_core.total(Service));
    Some(vec![
        Row::new(format!("Memory of all services, {} agents", idle.agents), memory, "MiB")
            .aiming(Target::Under(1024.)),
        Row::new(format!("CPU of all services, {} idle nodes", idle.agents), cpu, "% of a core")
            .aiming(Target::Under(10.)),
    ])
}

fn fabric(figures: &Figures) -> Section {
    let deploys = figures.fabric.as_ref()?.deploys.into();
    let measure = format!("{FABRIC_ORDER} nodes, {} s a fabric deploy", FABRIC_DELAY.as_secs());
    Some(vec![Row::new(measure, deploys, "deploys").aiming(Target::AtMost(5.))])
}

fn fairness(figures: &Figures) -> Section {
    let fairness = figures.fairness.as_ref()?;
    let whole = fairness.large_order_seconds;
    Some(vec![
        Row::new(format!("An order of {LARGEST_ORDER} nodes"), whole, "s"),
        // A node that queued behind the order would take about as long as all of it.
        Row::new("Another tenant's node meanwhile, slowest", fairness.slowest_seconds(), "s")
            .aiming(Target::AtMost(whole / 4.)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_under_excludes_its_bound() {
        let verdicts = |target: Target| [4.9, 5., 5.1].map(|figure| target.is_met_by(figure));
        assert_eq!(verdicts(Target::AtLeast(5.)), [false, true, true]);
        assert_eq!(verdicts(Target::AtMost(5.)), [true, true, false]);
        assert_eq!(verdicts(Target::Under(5.)), [true, false, false]);
    }

    #[test]
    fn a_figure_that_is_no_number_meets_nothing() {
        for target in [Target::AtLeast(5.), Target::AtMost(5.), Target::Under(5.)] {
            assert!(!target.is_met_by(f64::NAN));
        }
    }

    #[test]
    fn a_margin_above_one_is_better_in_either_direction() {
        assert_eq!([Target::AtLeast(5.).margin(10.), Target::Under(5.).margin(10.)], [2., 0.5]);
    }

    #[test]
    fn a_multiple_of_ironic_has_no_verdict_without_it() {
        let verdict = |it| Row::new("", 40., "").beside(it).aiming_at_ironic_times(10.).is_met();
        assert_eq!([Some(4.), Some(4.1), None].map(verdict), [Some(true), Some(false), None]);
    }

    #[test]
    fn what_was_not_measured_has_no_row() {
        assert!(rows(&Figures::default()).is_empty());
    }

    #[test]
    fn figures_keep_three_digits() {
        let shown = [1.296, 5., 12.34, 4321.6].map(|figure| Rounded(figure).to_string());
        assert_eq!(shown, ["1.3", "5", "12.3", "4322"]);
    }
}
