use domain::{
    Error, MachineId, Result,
    page::Page,
    parse, parse_optional,
    time::{self, Tz},
};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, machine_service_server::MachineService};
use reconcile::Record;
use store::{idempotency, mongo::Tx};
use tonic::{Request, Response};

use super::{Api, reason};
use crate::{
    model::{Entry, Erasure, Happening, Machine, MachinePhase, Topology, Window},
    store::MachineFilter,
};

#[tonic::async_trait]
impl MachineService for Api {
    async fn register_machines(
        &self,
        request: Request<api::RegisterMachinesRequest>,
    ) -> Reply<api::RegisterMachinesResponse> {
        let (call, request) = UserCall::split(request)?;
        self.register(&call, &request.machines).await
    }

    async fn import_machines(
        &self,
        request: Request<api::ImportMachinesRequest>,
    ) -> Reply<api::ImportMachinesResponse> {
        let (call, request) = UserCall::split(request)?;
        self.import(&call, &request.sheet.unwrap_or_default().data, request.dry_run).await
    }

    async fn list_machines(
        &self,
        request: Request<api::ListMachinesRequest>,
    ) -> Reply<api::ListMachinesResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let filter = MachineFilter {
            state: request.state(),
            flavor: parse_optional("flavor", &request.flavor)?,
            rack: Some(Topology::parse_label("rack", &request.rack)?)
                .filter(|rack| !rack.is_empty()),
        };
        let found = self.store().list_machines(&filter, &page).await?;
        let (machines, next_page_token) = page.finish(found, |machine| machine.id().to_owned());
        let items = machines.iter().map(Machine::view).collect();
        Ok(Response::new(api::ListMachinesResponse { items, next_page_token }))
    }

    async fn get_machine(&self, request: Request<api::GetMachineRequest>) -> Reply<api::Machine> {
        Ok(Response::new(Machine::view(&self.machine(&request.get_ref().machine_id).await?)))
    }

    async fn list_machine_history(
        &self,
        request: Request<api::ListMachineHistoryRequest>,
    ) -> Reply<api::ListMachineHistoryResponse> {
        let request = request.into_inner();
        let page =
            Page::parse(request.page_size, &request.page_token)?.reversed_if(request.newest_first);
        let machine = self.machine(&request.machine_id).await?;
        let found = self.store().history_of(&machine.resource.id, &page).await?;
        let (entries, next_page_token) = page.finish(found, |entry| entry.id.to_string());
        let items = entries.iter().map(Entry::view).collect();
        Ok(Response::new(api::ListMachineHistoryResponse { items, next_page_token }))
    }

    async fn approve_machine(
        &self,
        request: Request<api::ApproveMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::Approve).await
    }

    async fn cordon_machine(
        &self,
        request: Request<api::CordonMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::Cordon(reason(&request.reason)?)).await
    }

    async fn uncordon_machine(
        &self,
        request: Request<api::UncordonMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::Uncordon).await
    }

    async fn quarantine_machine(
        &self,
        request: Request<api::QuarantineMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::Quarantine(reason(&request.reason)?))
            .await
    }

    async fn restore_machine(
        &self,
        request: Request<api::RestoreMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::Restore).await
    }

    async fn retire_machine(
        &self,
        request: Request<api::RetireMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        let retire = Amendment::Retire {
            reason: reason(&request.reason)?,
            disks_destroyed: request.disks_destroyed,
        };
        self.amend(&call, &request.machine_id, retire).await
    }

    async fn schedule_maintenance(
        &self,
        request: Request<api::ScheduleMaintenanceRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        let starts_at = match &*request.starts_at {
            "" => time::now(),
            text => time::parse("starts_at", text, Tz::UTC)?,
        };
        let ends_at = time::parse("ends_at", &request.ends_at, Tz::UTC)?;
        if ends_at <= starts_at.max(time::now()) {
            return Err(
                Error::invalid("ends_at", "must be in the future, and after starts_at").into()
            );
        }
        let withheld_from = starts_at - self.site.fleet.maintenance_lead;
        let window = Window { withheld_from, starts_at, ends_at, reason: reason(&request.reason)? };
        self.amend(&call, &request.machine_id, Amendment::Schedule(window)).await
    }

    async fn end_maintenance(
        &self,
        request: Request<api::EndMaintenanceRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        self.amend(&call, &request.machine_id, Amendment::EndMaintenance).await
    }
}

/// What an operator does to a machine.
enum Amendment {
    Approve,
    Cordon(String),
    Uncordon,
    Quarantine(String),
    Restore,
    Retire { reason: String, disks_destroyed: bool },
    Schedule(Window),
    EndMaintenance,
}

impl Amendment {
    fn apply(&self, machine: &mut Machine) -> Result<()> {
        match self {
            Self::Retire { disks_destroyed, .. } => machine.retire(*disks_destroyed)?,
            _ if machine.phase == MachinePhase::Retired => {
                return Err(Error::conflict(format!(
                    "machine {} is retired; register it again",
                    machine.id
                )));
            }
            Self::Approve => machine.approve(),
            Self::Cordon(reason) => machine.set_cordon(Some(reason.clone())),
            Self::Uncordon => machine.set_cordon(None),
            Self::Quarantine(reason) => machine.quarantine(reason),
            Self::Restore => machine.restore()?,
            Self::Schedule(window) => machine.set_maintenance(Some(window.clone())),
            Self::EndMaintenance => machine.set_maintenance(None),
        }
        Ok(())
    }

    fn entry(&self, before: &Machine, after: &Machine) -> Entry {
        let (what, detail) = match self {
            Self::Approve => (Happening::Approved, String::new()),
            Self::Cordon(reason) => (Happening::Cordoned, reason.clone()),
            Self::Uncordon => (Happening::Uncordoned, String::new()),
            Self::Quarantine(reason) => (Happening::Quarantined, reason.clone()),
            Self::Restore => (Happening::Restored, String::new()),
            Self::Retire { reason, .. } => (Happening::Retired, reason.clone()),
            Self::Schedule(Window { starts_at, ends_at, reason, .. }) => (
                Happening::MaintenanceScheduled,
                format!("from {starts_at} to {ends_at}: {reason}"),
            ),
            Self::EndMaintenance => (Happening::MaintenanceEnded, String::new()),
        };
        let entry = Entry::new(&before.id, what, detail).of(before.node_id());
        // Nothing else that an operator does can take a lease's mark off a machine.
        let is_destroyed = before.node_id().is_some() && after.lease.is_none();
        if is_destroyed { entry.recording(Erasure::DisksDestroyed) } else { entry }
    }
}

impl Api {
    async fn machine(&self, machine_id: &str) -> Result<Record<Machine>> {
        let id: MachineId = parse("machine_id", machine_id)?;
        self.store().machines.get(&id).await?.ok_or_else(|| Error::not_found("machine", id))
    }

    async fn amend(
        &self,
        call: &UserCall,
        machine_id: &str,
        amendment: Amendment,
    ) -> Reply<api::Machine> {
        let (store, id, amendment) = (self.store(), &parse("machine_id", machine_id)?, &amendment);
        let amend = |mut tx| async move {
            let record = store.machines.get_in(&mut tx, id).await?;
            let mut record = record.ok_or_else(|| Error::not_found("machine", id))?;
            let mut machine = record.resource.clone();
            amendment.apply(&mut machine)?;
            if machine != record.resource {
                store
                    .note(
                        &mut tx,
                        &[amendment.entry(&record.resource, &machine).by(&call.grant.principal)],
                    )
                    .await?;
                if machine.maintenance != record.resource.maintenance {
                    self.announce_maintenance(&mut tx, &machine).await?;
                }
                record =
                    store.machines.update(&mut tx, &record, |stored| *stored = machine).await?;
            }
            Ok((tx, Machine::view(&record)))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), amend).await?)
    }

    async fn announce_maintenance(&self, tx: &mut Tx, machine: &Machine) -> store::Result<()> {
        let nodes = &self.store().nodes;
        if let Some(id) = machine.node_id().filter(|_| machine.phase == MachinePhase::Leased)
            && let Some(node) = nodes.get_in(tx, id).await?
        {
            nodes
                .update(tx, &node, |node| node.hold.maintenance.clone_from(&machine.maintenance))
                .await?;
        }
        Ok(())
    }
}
