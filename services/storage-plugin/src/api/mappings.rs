use domain::{Error, MachineId, Owner, Result, parse, parse_optional};
use proto::{
    common::v1::IsolationLayer,
    storage::v1::{MapMachineRequest, MapMachineResponse},
};
use reconcile::Record;

use super::storable;
use crate::{
    Context,
    model::{Guest, IbAddress, Mapping, MappingPhase, Wish},
    store::Store,
};

pub(super) async fn map(
    context: &Context,
    request: MapMachineRequest,
) -> Result<MapMachineResponse> {
    let store = &context.store;
    let id: MachineId = parse("machine_id", &request.machine_id)?;
    let wish = Wish {
        generation: storable("generation", request.generation)?,
        address: parse_optional("ib_address", &request.ib_address)?.map(IbAddress),
        tenant_id: parse_optional("tenant_id", &request.tenant_id)?,
        guest: guest(&request)?,
    };
    store::retry(|| record(store, &id, &wish)).await?;

    let answered =
        |mapping: &Mapping| request.at_once || mapping.is_settled() || mapping.wish != wish;
    let found = store.mappings.wait_for(&id, answered).await?;
    let Record { resource: mapping, progress, .. } =
        found.ok_or_else(|| Error::not_found("machine", &id))?;
    // How a later wish fares says nothing about this one.
    mapping.admit(&wish)?;
    let mapped = mapping.phase == MappingPhase::Mapped;
    Ok(MapMachineResponse {
        settled: mapping.is_settled() && mapping.wish == wish,
        waiting_for: progress.waiting_for.unwrap_or_default(),
        isolation: mapped.then_some(IsolationLayer::Nodemap.into()).into_iter().collect(),
        address_exported: context.may_be_exported(&mapping.former).await?,
    })
}

fn guest(request: &MapMachineRequest) -> Result<Option<Guest>> {
    let Some(address) = parse_optional("worker_address", &request.worker_address)? else {
        return Ok(None);
    };
    let (tenant_id, project_id) =
        (parse("tenant_id", &request.tenant_id)?, parse("project_id", &request.project_id)?);
    Ok(Some(Guest { owner: Owner { tenant_id, project_id }, address }))
}

async fn record(store: &Store, id: &MachineId, wish: &Wish) -> store::Result<()> {
    match store.mappings.get_unhurried(id).await? {
        Some(known) if known.resource.wish == *wish => Ok(()),
        Some(known) => {
            known.resource.admit(wish)?;
            store.mappings.save(known.change(|mapping| mapping.pursue(wish.clone()))).await
        }
        None => {
            let mapping = Mapping::new(id.clone(), wish.clone());
            store.mappings.create(mapping).await.map_err(store::Error::lost_race)
        }
    }
}
