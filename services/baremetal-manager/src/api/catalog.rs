use domain::{Error, ImageName, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, catalog_service_server::CatalogService};
use tonic::{Request, Response};

use super::Api;
use crate::model::{Flavor, ImageVersions};

const MAX_NAME: usize = 128;

#[tonic::async_trait]
impl CatalogService for Api {
    async fn list_flavors(
        &self,
        request: Request<api::ListFlavorsRequest>,
    ) -> Reply<api::ListFlavorsResponse> {
        let (call, request) = UserCall::split(request)?;
        let (store, page) = (self.store(), Page::parse(request.page_size, &request.page_token)?);
        let (found, free) = tokio::try_join!(
            store.list_flavors(&page),
            store.availability(call.grant.scope.tenant_id())
        )?;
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
        store::retry(|| self.store().put_flavor(&flavor)).await?;
        let available = self.store().availability(None).await?.remove(&flavor.name).unwrap_or(0);
        Ok(Response::new(flavor.view(available)))
    }

    async fn delete_flavor(
        &self,
        request: Request<api::DeleteFlavorRequest>,
    ) -> Reply<api::DeleteFlavorResponse> {
        let name = parse("name", &request.get_ref().name)?;
        store::retry(|| self.store().delete_flavor(&name)).await?;
        Ok(Response::new(api::DeleteFlavorResponse {}))
    }

    async fn list_images(
        &self,
        request: Request<api::ListImagesRequest>,
    ) -> Reply<api::ListImagesResponse> {
        let (call, request) = UserCall::split(request)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store().list_images(&page).await?;
        let (images, next_page_token) = page.finish(found, |image| image.name.to_string());
        let items = images
            .into_iter()
            .map(|it| it.open_to(&call.grant.scope).view())
            .filter(|it| !it.versions.is_empty())
            .collect();
        Ok(Response::new(api::ListImagesResponse { items, next_page_token }))
    }

    async fn put_image(&self, request: Request<api::PutImageRequest>) -> Reply<api::Image> {
        let api::PutImageRequest { name, maas_image, preview } = request.into_inner();
        if !(1..=MAX_NAME).contains(&maas_image.len()) {
            return Err(
                Error::invalid("maas_image", format!("needs 1 to {MAX_NAME} characters")).into()
            );
        }
        let name = parse("name", &name)?;
        let offer = |image: &mut ImageVersions| {
            image.offer(&maas_image, !preview);
            Ok(())
        };
        Ok(Response::new(store::retry(|| self.store().change_image(&name, offer)).await?.view()))
    }

    async fn delete_image(&self, request: Request<api::DeleteImageRequest>) -> Reply<api::Image> {
        let api::DeleteImageRequest { name, version } = request.into_inner();
        let name: ImageName = parse("name", &name)?;
        let withdraw = |image: &mut ImageVersions| {
            image.choices().next().ok_or_else(|| Error::not_found("image", &name))?;
            image.withdraw(Some(version).filter(|&version| version > 0))
        };
        Ok(Response::new(store::retry(|| self.store().change_image(&name, withdraw)).await?.view()))
    }
}
