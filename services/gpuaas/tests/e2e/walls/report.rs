//! Runs probes, and tells a reviewer how each ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use futures::{StreamExt, stream};

use super::{
    callers::Caller,
    peers::Peer,
    probe::Probe,
    users::Snapshot,
    wire::{CONTRACT, End},
    world::World,
};

const AT_ONCE: usize = 16;
const WITHOUT_A_CALLER: [(&str, &str); 3] = [
    ("no token", "the right certificate alone, or with the realm's own OAuth credentials"),
    ("disabled", "a Tenant Administrator, disabled after getting a token and a passport"),
    ("bad cert", "an operator's token or passport, over a wrong certificate or none"),
];
const KEY: &str = "\
ok      allowed, and succeeded
own     an outsider read its own, and the reply held nothing of anyone else's
(409)   allowed, and then refused by the handler for the target's state or the request's content
empty   a list, narrowed by someone else's id, that holds nothing
cut     the TLS handshake was refused
A cell shows each way in which its calls ended.";

pub struct Report {
    /// Each user's column, and who that is.
    legend: Vec<(&'static str, String)>,
    outsiders: Vec<&'static str>,
    /// By RPC and column.
    cells: BTreeMap<(&'static str, &'static str), BTreeSet<String>>,
    allowed: usize,
    refused: usize,
    faults: Vec<String>,
}

impl Report {
    pub fn new(callers: &[Caller<'_>]) -> Self {
        let outsiders = callers.iter().filter(|caller| caller.is_outsider);
        let callers = callers.iter().map(|caller| (caller.column, caller.description.clone()));
        let others = WITHOUT_A_CALLER.map(|(column, description)| (column, description.into()));
        let legend = callers.chain(others).collect();
        let outsiders = outsiders.map(|caller| caller.column).collect();
        Self {
            legend,
            outsiders,
            cells: BTreeMap::new(),
            allowed: 0,
            refused: 0,
            faults: Vec::new(),
        }
    }

    pub async fn run(&mut self, world: &World, probe: Probe) {
        self.run_together(world, vec![probe]).await;
    }

    pub async fn run_together(&mut self, world: &World, probes: Vec<Probe>) {
        let runs = probes.iter().map(|probe| async move { (probe, probe.run(world).await) });
        let mut runs = stream::iter(runs).buffer_unordered(AT_ONCE);
        while let Some((probe, (end, fault))) = runs.next().await {
            let word = match (end, probe.is_allowed()) {
                _ if fault.is_some() => "FAULT".to_owned(),
                (End::Success, true) if self.outsiders.contains(&probe.column) => "own".to_owned(),
                (End::Success, true) => "ok".to_owned(),
                (End::Success, false) => "empty".to_owned(),
                (End::Refused(status), true) => format!("({status})"),
                (End::Refused(status), false) => status.to_string(),
                (End::Stale | End::NoPassport, _) => "401".to_owned(),
                (End::CutOff, _) => "cut".to_owned(),
            };
            self.cells.entry((&probe.rpc.path, probe.column)).or_default().insert(word);
            *if probe.is_allowed() { &mut self.allowed } else { &mut self.refused } += 1;
            self.faults.extend(fault);
        }
    }

    pub fn expect_unchanged(&mut self, before: &Snapshot, after: &Snapshot) {
        let changed = before.iter().filter(|(what, shown)| after[*what] != **shown);
        self.faults.extend(changed.map(|(what, shown)| {
            format!("refused calls changed {what}\n  from {shown}\n  to {}", after[what])
        }));
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.faults.is_empty(), "{self}\n\n{}", self.faults.join("\n"));
    }

    fn table(&self, f: &mut fmt::Formatter<'_>, columns: &[&str], routed: bool) -> fmt::Result {
        let cell = |path, column| {
            let words = self.cells.get(&(path, column)).into_iter().flatten();
            words.cloned().collect::<Vec<_>>().join("/")
        };
        let mut rows =
            vec![[""].iter().chain(columns).map(|&it| it.to_owned()).collect::<Vec<_>>()];
        for rpc in CONTRACT.iter().filter(|rpc| rpc.http.is_some() == routed) {
            let cells = columns.iter().map(|column| cell(&rpc.path, column));
            rows.push([rpc.descriptor.name().to_owned()].into_iter().chain(cells).collect());
        }
        let width = |at: usize| rows.iter().map(|row| row[at].len()).max().unwrap_or(0);
        let widths: Vec<_> = (0..=columns.len()).map(width).collect();
        for row in &rows {
            let padded = row.iter().zip(&widths).map(|(text, &width)| format!("{text:width$} "));
            writeln!(f, "{}", padded.collect::<String>().trim_end())?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nCalls with a route, by REST and by direct gRPC\n")?;
        self.table(f, &Vec::from_iter(self.legend.iter().map(|(column, _)| *column)), true)?;
        for (column, description) in &self.legend {
            writeln!(f, "{column:9} {description}")?;
        }
        writeln!(f, "\nBackground calls, by the peer's certificate\n")?;
        self.table(f, &Vec::from_iter(Peer::all().map(Peer::name)), false)?;
        let Self { allowed, refused, faults, .. } = self;
        let (rpcs, faults) = (CONTRACT.len(), faults.len());
        write!(
            f,
            "{KEY}\n\n{rpcs} RPCs: {allowed} calls to allow, {refused} to refuse, {faults} faults"
        )
    }
}
