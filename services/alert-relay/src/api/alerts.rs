use std::slice;

use domain::{AlertId, Error, page::Page, parse, parse_optional, time};
use mesh::{Reply, UserCall};
use proto::{
    events::v1::{Alert, AlertStatus},
    relay::v1::{self as api, alert_service_server::AlertService},
};
use store::idempotency;
use tonic::{Request, Response};

use super::sight;
use crate::{
    Relay,
    model::{Acknowledgement, Side},
    store::{
        alerts::{self, Filter},
        events::{Sight, take_turn},
    },
};

#[tonic::async_trait]
impl AlertService for Relay {
    async fn list_alerts(
        &self,
        request: Request<api::ListAlertsRequest>,
    ) -> Reply<api::ListAlertsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let sight = sight(&grant, &request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let status = Some(request.status()).filter(|&status| status != AlertStatus::Unspecified);
        let filter = Filter {
            alert_id: None,
            firing: status.map(|status| status == AlertStatus::Firing),
            min_severity: request.min_severity(),
            name: parse_optional("name", &request.name)?,
            node_id: parse_optional("node_id", &request.node_id)?,
        };
        let found = alerts::list(self.db().pool(), &sight, &filter, &page).await?;
        let (found, next_page_token) = page.finish(found, |alert| alert.id.to_string());
        let items = found.iter().map(|alert| alert.view(Some(Side::of(&grant.scope)))).collect();
        Ok(Response::new(api::ListAlertsResponse { items, next_page_token }))
    }

    async fn acknowledge_alert(
        &self,
        request: Request<api::AcknowledgeAlertRequest>,
    ) -> Reply<Alert> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let id: &AlertId = &parse("alert_id", &request.alert_id)?;
        let (sight, page) = (&Sight::whole(&grant.scope), &Page::parse(1, "")?);
        let only = &Filter { alert_id: Some(id.clone()), ..Filter::default() };
        let absent = || Error::not_found("alert", id);
        alerts::list(self.db().pool(), sight, only, page).await?.pop().ok_or_else(absent)?;

        let (side, by) = (Side::of(&grant.scope), &grant.principal);
        let acknowledge = |mut tx| async move {
            take_turn(&mut tx).await?;
            let mut alert =
                alerts::list(&mut *tx, sight, only, page).await?.pop().ok_or_else(absent)?;
            alert
                .acknowledged
                .entry(side)
                .or_insert_with(|| Acknowledgement { at: time::now(), by: by.clone() });
            alerts::save(&mut tx, slice::from_ref(&alert)).await?;
            Ok((tx, alert.view(Some(side))))
        };
        Ok(idempotency::once(self.db(), repeat_key.as_ref(), acknowledge).await?)
    }
}
