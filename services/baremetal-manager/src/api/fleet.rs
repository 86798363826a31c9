use domain::{Code, Error, FlavorName, Result, TenantId, page::Page, parse, time};
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{self as api, fleet_service_server::FleetService};
use reconcile::Record;
use store::{Database, Transaction, idempotency};
use tonic::{Request, Response};

use super::{Api, wish};
use crate::model::{Reservation, Sighting, Survey, SurveyPhase};
use proto::common::v1::OverdueList;
use reconcile::Overdue;

#[tonic::async_trait]
impl FleetService for Api {
    async fn count_fleet(
        &self,
        _: Request<api::CountFleetRequest>,
    ) -> Reply<api::CountFleetResponse> {
        Ok(Response::new(api::CountFleetResponse { items: self.store().count_fleet().await? }))
    }

    async fn map_fleet(&self, _: Request<api::MapFleetRequest>) -> Reply<api::FleetMap> {
        Ok(Response::new(api::FleetMap { racks: self.store().racks().await? }))
    }

    async fn list_overdue_fleet_work(
        &self,
        _: Request<api::ListOverdueFleetWorkRequest>,
    ) -> Reply<OverdueList> {
        let mut overdue = Overdue::default();
        overdue.add(&self.store().orders).await?;
        overdue.add(&self.store().nodes).await?;
        overdue.add(&self.store().machines).await?;
        overdue.add(&self.store().rollouts).await?;
        overdue.add(&self.store().surveys).await?;
        Ok(Response::new(overdue.finish()))
    }

    async fn get_survey(&self, _: Request<api::GetSurveyRequest>) -> Reply<api::Survey> {
        Ok(Response::new(Survey::view(&the_survey(self.store().surveys.get(Survey::ID).await?)?)))
    }

    async fn start_survey(&self, request: Request<api::StartSurveyRequest>) -> Reply<api::Survey> {
        let (call, _) = UserCall::split(request)?;
        let surveys = &self.store().surveys;
        // The write discards a survey under way, which may have read MAAS before this was asked.
        let start = |mut tx| async move {
            let survey = the_survey(surveys.get_in(&mut tx, Survey::ID).await?)?;
            let started =
                surveys.update(&mut tx, &survey, |it| it.phase = SurveyPhase::Surveying).await?;
            Ok((tx, Survey::view(&started)))
        };
        Ok(idempotency::once(surveys.db(), call.repeat_key.as_ref(), start).await?)
    }

    async fn list_discovered(
        &self,
        request: Request<api::ListDiscoveredRequest>,
    ) -> Reply<api::ListDiscoveredResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store().list_discovered(&page).await?;
        let (sightings, next_page_token) = page.finish(found, |sighting| sighting.id.to_string());
        let items = sightings.iter().map(Sighting::view).collect();
        Ok(Response::new(api::ListDiscoveredResponse { items, next_page_token }))
    }

    async fn put_reservation(
        &self,
        request: Request<api::PutReservationRequest>,
    ) -> Reply<api::Reservation> {
        let (call, request) = UserCall::split(request)?;
        let tenant = call.grant.tenant(&request.tenant_id)?;
        let flavor = wish::flavor(self.store(), "flavor", &request.flavor).await?.name;
        let until = (!request.until.is_empty())
            .then(|| time::parse("until", &request.until, tenant.timezone));
        let reservation = Reservation {
            id: Reservation::id_of(&tenant.tenant_id, &flavor),
            tenant_id: tenant.tenant_id.clone(),
            flavor,
            count: request.count,
            until: until.transpose()?,
        };
        if !reservation.is_in_force() {
            return Err(Error::invalid("until", "must be in the future").into());
        }
        if !tenant.active {
            return Err(
                Error::conflict(format!("tenant {} is not ACTIVE", tenant.tenant_id)).into()
            );
        }
        store::retry(|| self.reserve(&reservation)).await?;
        Ok(Response::new(reservation.view()))
    }

    async fn delete_reservation(
        &self,
        request: Request<api::DeleteReservationRequest>,
    ) -> Reply<api::DeleteReservationResponse> {
        let request = request.into_inner();
        let tenant_id: TenantId = parse("tenant_id", &request.tenant_id)?;
        let flavor: FlavorName = parse("flavor", &request.flavor)?;
        if !self.store().delete_reservations(&tenant_id, Some(&flavor)).await? {
            return Err(
                Error::not_found("reservation", Reservation::id_of(&tenant_id, &flavor)).into()
            );
        }
        Ok(Response::new(api::DeleteReservationResponse {}))
    }

    async fn list_reservations(
        &self,
        request: Request<api::ListReservationsRequest>,
    ) -> Reply<api::ListReservationsResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, "")?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = self.store().list_reservations(&scope, &page).await?;
        let (reservations, next_page_token) =
            page.finish(found, |reservation| reservation.id.clone());
        let items =
            reservations.iter().filter(|it| it.is_in_force()).map(Reservation::view).collect();
        Ok(Response::new(api::ListReservationsResponse { items, next_page_token }))
    }
}

impl Api {
    /// A reservation may always shrink, even while too few machines are left to keep it.
    async fn reserve(&self, reservation: &Reservation) -> store::Result<()> {
        let (store, Reservation { tenant_id, flavor, count, .. }) = (self.store(), reservation);
        let mut tx = store.db.begin().await?;
        store.take_turn_at(&mut tx, flavor).await?;
        let pool = store.pool(&mut tx, flavor).await?;
        let leased = store.count_leased(&mut tx, tenant_id, flavor).await?;
        let most = leased as usize + pool.available_to(tenant_id).max(pool.owed_to(tenant_id));
        if *count as usize > most {
            let detail =
                format!("not enough {flavor} machines: {count} to reserve, and {most} available");
            return Err(Error::new(Code::NoCapacity, detail).into());
        }
        store.put_reservation(&mut tx, reservation).await?;
        tx.commit().await
    }
}

fn the_survey(found: Option<Record<Survey>>) -> Result<Record<Survey>> {
    found.ok_or_else(|| Error::internal("the survey has no record"))
}
