use std::collections::HashMap;

use domain::{Error, MachineId, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, fleet_service_server::FleetService};
use reconcile::Record;
use store::idempotency;
use tonic::{Request, Response};

use super::registration;
use crate::{
    model::{Flavor, Image, Machine},
    store::Store,
};

const MAX_NAME: usize = 128;

pub struct FleetApi {
    pub store: Store,
}

#[tonic::async_trait]
impl FleetService for FleetApi {
    async fn list_flavors(
        &self,
        request: Request<api::ListFlavorsRequest>,
    ) -> Reply<api::ListFlavorsResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (found, free) =
            tokio::try_join!(self.store.list_flavors(&page), self.store.free_counts())?;
        let (flavors, next_page_token) = page.finish(found, |flavor| flavor.name.to_string());
        let view = |flavor: &Flavor| flavor.view(free.get(&flavor.name).copied().unwrap_or(0));
        let items = flavors.iter().map(view).collect();
        Ok(Response::new(api::ListFlavorsResponse { items, next_page_token }))
    }

    async fn put_flavor(&self, request: Request<api::PutFlavorRequest>) -> Reply<api::Flavor> {
        let api::PutFlavorRequest { name, gpu_model, gpu_count, vcpus, memory_gb } =
            request.into_inner();
        if gpu_model.len() > MAX_NAME || gpu_model.is_empty() != (gpu_count == 0) {
            let problem = format!("needs 1 to {MAX_NAME} characters with GPUs, and none without");
            return Err(Error::invalid("gpu_model", problem).into());
        }
        let flavor = Flavor { name: parse("name", &name)?, gpu_model, gpu_count, vcpus, memory_gb };
        self.store.put_flavor(&flavor).await?;
        let available = self.store.free_counts().await?.remove(&flavor.name).unwrap_or(0);
        Ok(Response::new(flavor.view(available)))
    }

    async fn list_images(
        &self,
        request: Request<api::ListImagesRequest>,
    ) -> Reply<api::ListImagesResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.list_images(&page).await?;
        let (images, next_page_token) = page.finish(found, |image| image.name.to_string());
        let items = images.iter().map(Image::view).collect();
        Ok(Response::new(api::ListImagesResponse { items, next_page_token }))
    }

    async fn put_image(&self, request: Request<api::PutImageRequest>) -> Reply<api::Image> {
        let api::PutImageRequest { name, maas_image } = request.into_inner();
        if !(1..=MAX_NAME).contains(&maas_image.len()) {
            let problem = format!("needs 1 to {MAX_NAME} characters");
            return Err(Error::invalid("maas_image", problem).into());
        }
        let image = Image { name: parse("name", &name)?, maas_image };
        self.store.put_image(&image).await?;
        Ok(Response::new(image.view()))
    }

    async fn register_machines(
        &self,
        request: Request<api::RegisterMachinesRequest>,
    ) -> Reply<api::RegisterMachinesResponse> {
        let (call, request) = UserCall::split(request)?;
        let store = &self.store;
        let wanted = &registration::validate(store, &request.machines).await?;
        let register = |mut tx| async move {
            let known = store.machines_overlapping(&mut tx, wanted).await?;
            let registered: Vec<_> = known.iter().map(|record| &record.resource).collect();
            registration::check_against(wanted, &registered)?;
            let known: HashMap<_, _> = known.iter().map(|record| (record.id(), record)).collect();

            let (mut machines, mut new) = (Vec::new(), Vec::new());
            for machine in wanted {
                machines.push(match known.get(machine.id.as_str()) {
                    Some(old) if old.resource.has_details_of(machine) => Machine::view(old),
                    Some(old) => {
                        let corrected =
                            store.machines.update(&mut tx, old, |it| it.correct(machine));
                        Machine::view(&corrected.await.map_err(store::Error::lost_race)?)
                    }
                    None => Machine::view(new.push_mut(Record::new(machine.clone()))),
                });
            }
            store.machines.insert_all(&mut tx, &new).await.map_err(store::Error::lost_race)?;
            Ok((tx, api::RegisterMachinesResponse { machines }))
        };
        Ok(idempotency::once(&store.db, call.repeat_key.as_ref(), register).await?)
    }

    async fn list_machines(
        &self,
        request: Request<api::ListMachinesRequest>,
    ) -> Reply<api::ListMachinesResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store.list_machines(request.state(), &page).await?;
        let (machines, next_page_token) = page.finish(found, |machine| machine.id().to_owned());
        let items = machines.iter().map(Machine::view).collect();
        Ok(Response::new(api::ListMachinesResponse { items, next_page_token }))
    }

    async fn get_machine(&self, request: Request<api::GetMachineRequest>) -> Reply<api::Machine> {
        let id: MachineId = parse("machine_id", &request.get_ref().machine_id)?;
        let machine = self.store.machines.get(&id).await?;
        Ok(Response::new(Machine::view(&machine.ok_or_else(|| Error::not_found("machine", id))?)))
    }

    async fn restore_machine(
        &self,
        request: Request<api::RestoreMachineRequest>,
    ) -> Reply<api::Machine> {
        let (call, request) = UserCall::split(request)?;
        let (machines, id) = (&self.store.machines, &parse("machine_id", &request.machine_id)?);
        let restore = |mut tx| async move {
            let machine = machines.get_in(&mut tx, id).await?;
            let machine = machine.ok_or_else(|| Error::not_found("machine", id))?;
            if machine.resource.fault.is_none() {
                return Err(Error::conflict(format!("machine {id} is not quarantined")).into());
            }
            let restored = machines.update(&mut tx, &machine, Machine::restore).await?;
            Ok((tx, Machine::view(&restored)))
        };
        Ok(idempotency::once(&self.store.db, call.repeat_key.as_ref(), restore).await?)
    }
}
