use domain::{Result, SiteId, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::{
    site::v1::{self as api, BootstrapState, ControlPlaneStatus, site_service_server::SiteService},
    time::encode,
};
use store::idempotency::{self, Replay};
use tonic::{Request, Response};

use super::{SiteApi, text};
use crate::{
    model::{Site, State},
    sites::NewSite,
    store::Filter,
};

const MAX_TEXT: usize = 256;

#[tonic::async_trait]
impl SiteService for SiteApi {
    async fn create_site(&self, request: Request<api::CreateSiteRequest>) -> Reply<api::Site> {
        let (call, request) = UserCall::split(request)?;
        let id: SiteId = parse("site_id", &request.site_id)?;
        let new = NewSite {
            id: id.clone(),
            name: text("name", &request.name, MAX_TEXT)?,
            provider: parse_optional("provider", request.provider.trim())?,
            fc_org: text("fc_org", &request.fc_org, MAX_TEXT)?,
        };
        self.once(&call, &id, self.0.create(&call.grant, new)).await
    }

    async fn get_site(&self, request: Request<api::GetSiteRequest>) -> Reply<api::Site> {
        let (call, request) = UserCall::split(request)?;
        let site = self.0.get(&call.grant, &parse("site_id", &request.site_id)?).await?;
        Ok(Response::new(self.view_with_otp(site)?))
    }

    async fn list_sites(
        &self,
        request: Request<api::ListSitesRequest>,
    ) -> Reply<api::ListSitesResponse> {
        let (call, request) = UserCall::split(request)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let provider = parse_optional("provider", &request.provider)?;
        let filter = Filter { provider, state: State::of(request.state()) };
        let sites = self.0.list(&call.grant, filter, &page).await?;
        let (sites, next_page_token) = page.finish(sites, |site| site.id.to_string());
        let items = sites.into_iter().map(|site| self.view(site)).collect();
        Ok(Response::new(api::ListSitesResponse { items, next_page_token }))
    }

    async fn roll_site(&self, request: Request<api::RollSiteRequest>) -> Reply<api::Site> {
        let (call, request) = UserCall::split(request)?;
        let id = parse("site_id", &request.site_id)?;
        self.once(&call, &id, self.0.roll(&call.grant, &id)).await
    }

    async fn delete_site(
        &self,
        request: Request<api::DeleteSiteRequest>,
    ) -> Reply<api::DeleteSiteResponse> {
        let (call, request) = UserCall::split(request)?;
        let id = parse("site_id", &request.site_id)?;
        let _turn = self.0.turn(&id).await;
        let revoked_certificates = self.0.delete(&call.grant, &id).await?;
        Ok(Response::new(api::DeleteSiteResponse { revoked_certificates }))
    }
}

impl SiteApi {
    /// The site may be in another store than the first answer, so that is written after it. A repeat
    /// that falls in between meets a site that exists, or rolls it once more.
    async fn once(
        &self,
        call: &UserCall,
        id: &SiteId,
        work: impl Future<Output = Result<Site>>,
    ) -> Reply<api::Site> {
        let (db, _turn) = (&self.0.ca.db, self.0.turn(id).await);
        let Some(key) = &call.repeat_key else {
            return Ok(Response::new(self.view_with_otp(work.await?)?));
        };
        if let Some(first) = Replay::find(db, key).await? {
            // The caller may have moved to another provider since.
            let site = self.view_with_otp(self.0.get(&call.grant, id).await?)?;
            let mut first: Response<api::Site> = first.into_response();
            if first.get_ref().otp != site.otp {
                first.get_mut().otp.clear();
            }
            return Ok(first);
        }
        let site = &self.view_with_otp(work.await?)?;
        Ok(idempotency::once(db, Some(key), |tx| async { Ok((tx, site.clone())) }).await?)
    }

    fn view_with_otp(&self, site: Site) -> Result<api::Site> {
        let otp = self.0.usable_otp(&site)?.map(|otp| otp.reveal().to_owned());
        Ok(api::Site { otp: otp.unwrap_or_default(), ..self.view(site) })
    }

    fn view(&self, Site { id, name, provider, fc_org, status }: Site) -> api::Site {
        let health = status.present_health(self.0.settings.heartbeat);
        api::Site {
            site_id: id.into(),
            name,
            provider: provider.map(String::from).unwrap_or_default(),
            fc_org,
            state: BootstrapState::from(status.state).into(),
            control_plane_status: ControlPlaneStatus::from(health).into(),
            otp: String::new(),
            otp_expires_at: Some(encode(status.otp_expires_at)),
            last_heartbeat_at: status.last_heartbeat_at.map(encode),
        }
    }
}
