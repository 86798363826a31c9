//! `gpuaas machine`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use domain::MachineId;
use proto::{HttpBody, baremetal::v1::*};

use crate::{
    output::{self, Column},
    progress::{Outcome, Wait},
    resource::Resource,
    saved,
    session::{Risk, Session},
    values::word,
};

#[derive(clap::Subcommand)]
#[command(after_help = examples![
    "machine list --state quarantined",
    "machine cordon 7xk3mp --reason 'Fan 2 is loud'",
    "machine import cabling.csv --dry-run",
])]
pub enum Verb {
    /// List machines
    List {
        /// Only those in this state
        #[arg(long, ignore_case = true, value_parser = word::<MachineState>())]
        state: Option<i32>,
        /// Only those of this flavor
        #[arg(long)]
        flavor: Option<String>,
        /// Only those in this rack
        #[arg(long)]
        rack: Option<String>,
    },
    /// Count machines by flavor
    Counts,
    /// Show a machine
    Show { machine: MachineId },
    /// List all that has happened to a machine
    History { machine: MachineId },
    /// Register the machines of a cabling sheet
    Import {
        /// CSV or JSON. `-` is standard input
        sheet: PathBuf,
        /// Show the difference, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Let a new machine be offered
    Approve { machine: MachineId },
    /// Keep a machine from new leases
    Cordon(Because),
    /// Lift a cordon
    Uncordon { machine: MachineId },
    /// Mark a machine as faulty
    Quarantine(Because),
    /// Return a repaired machine, through burn-in and an erase
    Restore {
        machine: MachineId,
        #[command(flatten)]
        wait: Wait,
    },
    /// Take a machine out of the fleet
    Retire {
        #[command(flatten)]
        because: Because,
        /// Vouch that its disks were destroyed, where they cannot be erased
        #[arg(long)]
        disks_destroyed: bool,
    },
}

#[derive(clap::Args)]
pub struct Because {
    machine: MachineId,
    /// For its history
    #[arg(long)]
    reason: String,
}

impl Verb {
    pub async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { state, flavor, rack } => {
                let [flavor, rack] = [flavor, rack].map(Option::unwrap_or_default);
                let state = state.unwrap_or_default();
                let request = ListMachinesRequest { state, flavor, rack, ..Default::default() };
                session.print_pages(Machine::COLUMNS, request).await
            }
            Self::Counts => {
                let counts: CountFleetResponse = session.api.call(&CountFleetRequest {}).await?;
                session.format.list(COUNTS, &output::rows(&counts.items)?)
            }
            Self::Show { machine } => session.show(&Machine::get(session, machine.into()).await?),
            Self::History { machine } => {
                let machine_id = machine.into();
                let request = ListMachineHistoryRequest { machine_id, ..Default::default() };
                session.print_pages(HISTORY, request).await
            }
            Self::Import { sheet, dry_run } => import(session, &sheet, dry_run).await,
            Self::Approve { machine } => {
                session
                    .change::<Machine>(&ApproveMachineRequest { machine_id: machine.into() })
                    .await
            }
            Self::Cordon(Because { machine, reason }) => {
                let request = CordonMachineRequest { machine_id: machine.into(), reason };
                session.change::<Machine>(&request).await
            }
            Self::Uncordon { machine } => {
                session
                    .change::<Machine>(&UncordonMachineRequest { machine_id: machine.into() })
                    .await
            }
            Self::Quarantine(Because { machine, reason }) => {
                session.confirm(Risk::Loss, &format!("Mark machine {machine} as faulty?"))?;
                let request = QuarantineMachineRequest { machine_id: machine.into(), reason };
                session.change::<Machine>(&request).await
            }
            Self::Restore { machine, wait } => {
                let request = RestoreMachineRequest { machine_id: machine.into() };
                wait.on(session, session.send(&request).await?, restored).await
            }
            Self::Retire { because: Because { machine, reason }, disks_destroyed } => {
                session
                    .confirm(Risk::Loss, &format!("Take machine {machine} out of the fleet?"))?;
                let machine_id = machine.into();
                let request = RetireMachineRequest { machine_id, reason, disks_destroyed };
                session.change::<Machine>(&request).await
            }
        }
    }
}

async fn import(session: &Session, sheet: &Path, dry_run: bool) -> Result<()> {
    const COLUMNS: &[Column] = &[
        Column::text("ADDED", "added"),
        Column::text("CHANGED", "changed"),
        Column::number("UNCHANGED", "unchanged"),
    ];

    let sheet = HttpBody { data: saved::given(sheet, saved::bytes)?, ..Default::default() };
    let request = ImportMachinesRequest { sheet: Some(sheet), dry_run };
    let difference: ImportMachinesResponse = session.send(&request).await?;
    session.format.details(COLUMNS, output::json(&difference)?, &[])
}

fn restored(machine: &Machine) -> Outcome {
    match machine.state() {
        MachineState::Testing | MachineState::Cleaning | MachineState::Onboarding => {
            Outcome::Pending
        }
        MachineState::Quarantined => Outcome::missed("it is still quarantined", &machine.reason),
        _ => Outcome::Reached,
    }
}

const COUNTS: &[Column] = &[
    Column::text("FLAVOR", "flavor"),
    Column::number("DELIVERED", "total.delivered"),
    Column::number("HEALTHY", "total.healthy"),
    Column::number("RESERVED", "total.reserved"),
    Column::number("ACTIVE", "total.active"),
    Column::number("IN REPAIR", "total.in_repair"),
];

const HISTORY: &[Column] = &[
    Column::time("TIME", "at"),
    Column::text("EVENT", "event"),
    Column::id("NODE", "node_id"),
    Column::text("CORRELATION ID", "correlation_id"),
    Column::text("DETAIL", "detail"),
];

impl Resource for Machine {
    const NOUN: &str = "machine";
    const LIST: &str = "machine list";
    const COLUMNS: &[Column<'static>] = &[
        Column::text("ID", "machine_id"),
        Column::text("FLAVOR", "flavor"),
        Column::word("STATE", "state"),
        Column::text("RACK", "topology.rack"),
        Column::id("NODE", "node_id"),
        Column::text("HOLDER", "holder"),
        Column::text("CORDON", "cordon"),
        Column::text("REASON", "reason"),
    ];

    fn id(&self) -> &str {
        &self.machine_id
    }

    async fn list(session: &Session) -> Result<Vec<Self>> {
        Ok(session.api.all(ListMachinesRequest::default()).await?)
    }

    async fn get(session: &Session, machine_id: String) -> Result<Self> {
        Ok(session.api.call(&GetMachineRequest { machine_id }).await?)
    }
}
