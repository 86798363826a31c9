//! Taking a machine out of service, and bringing it back.

use domain::Permission;
use maud::html;
use proto::baremetal::v1::*;
use strum::{Display, EnumString, VariantArray};

use crate::{
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

#[derive(Clone, Copy, PartialEq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Approve,
    Restore,
    Cordon,
    Uncordon,
    Maintain,
    EndMaintenance,
    Quarantine,
    Retire,
}

impl Action {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn suits(self, machine: &Machine) -> bool {
        let state = machine.state();
        state != MachineState::Retired
            && match self {
                Self::Approve => state == MachineState::AwaitingApproval,
                Self::Restore => state == MachineState::Quarantined,
                Self::Cordon => machine.cordon.is_empty(),
                Self::Uncordon => !machine.cordon.is_empty(),
                Self::Maintain => machine.maintenance.is_none(),
                Self::EndMaintenance => machine.maintenance.is_some(),
                Self::Quarantine => state != MachineState::Quarantined,
                Self::Retire => state != MachineState::Leased,
            }
    }

    pub fn label(self) -> &'static str {
        self.words().0
    }

    /// Its button, and what it does.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Approve => {
                ("Approve", "It has passed its burn-in, and will be offered to tenants.")
            }
            Self::Restore => (
                "Mark as repaired",
                "It goes through a burn-in and a verified erase, and is offered again if it passes.",
            ),
            Self::Cordon => {
                ("Cordon", "It gets no new lease until it is uncordoned. A present lease goes on.")
            }
            Self::Uncordon => ("Uncordon", "It can be leased again."),
            Self::Maintain => (
                "Schedule maintenance",
                "Its tenant is told, and its alerts are silenced during the window.",
            ),
            Self::EndMaintenance => ("End maintenance", "The window is called off, or ends now."),
            Self::Quarantine => (
                "Quarantine",
                "It is marked as faulty, and offered to nobody until it is repaired.",
            ),
            Self::Retire => ("Retire", "It leaves the fleet for good once it is erased."),
        }
    }
}

pub async fn act(visit: Visit) -> Result<Reply> {
    let action: Action = visit.param("action").parse().map_err(|_| Trouble::NotFound)?;
    visit.require(Permission::FleetManage)?;
    let Machine { machine_id, .. } =
        visit.get(GetMachineRequest { machine_id: visit.param("id") }).await?;
    let (sent, (label, effect), back) =
        (&visit.fields, action.words(), format!("/machines/{machine_id}"));
    let fields = html! {
        @if action == Action::Maintain {
            (sent.field("starts_at", "From, in UTC").hint("Leave it empty to begin now.").input("datetime-local"))
            (sent.field("ends_at", "Until, in UTC").required().input("datetime-local"))
            (sent.field("reason", "Reason").hint("The tenant reads this.").required().text())
        } @else if matches!(action, Action::Cordon | Action::Quarantine | Action::Retire) {
            (sent.field("reason", "Reason").hint("It goes into the machine's history.").required().text())
        }
        @if action == Action::Retire {
            (sent.field("disks_destroyed", "Its disks were destroyed").hint("For a machine that cannot be erased.").checkbox())
        }
    };
    let form = Form::new(Page::new(label).under(&machine_id, &back).lead(effect), label, fields);
    let form =
        if matches!(action, Action::Quarantine | Action::Retire) { form.dangerous() } else { form };
    form.run(&visit, async {
        let reason = sent.text("reason");
        let machine: Machine = match action {
            Action::Approve => visit.send(ApproveMachineRequest { machine_id }).await,
            Action::Restore => visit.send(RestoreMachineRequest { machine_id }).await,
            Action::Cordon => visit.send(CordonMachineRequest { machine_id, reason }).await,
            Action::Uncordon => visit.send(UncordonMachineRequest { machine_id }).await,
            Action::Maintain => {
                let (starts_at, ends_at) = (sent.time("starts_at"), sent.time("ends_at"));
                visit
                    .send(ScheduleMaintenanceRequest { machine_id, starts_at, ends_at, reason })
                    .await
            }
            Action::EndMaintenance => visit.send(EndMaintenanceRequest { machine_id }).await,
            Action::Quarantine => visit.send(QuarantineMachineRequest { machine_id, reason }).await,
            Action::Retire => {
                let disks_destroyed = sent.has("disks_destroyed");
                visit.send(RetireMachineRequest { machine_id, reason, disks_destroyed }).await
            }
        }?;
        Reply::done(&back, format!("{label}: accepted for {}.", machine.machine_id))
    })
    .await
}
