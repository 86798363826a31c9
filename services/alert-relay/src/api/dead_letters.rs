use domain::{DeliveryId, Error, Scope, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::relay::v1::{self as api, dead_letter_service_server::DeadLetterService};
use store::idempotency;
use tonic::{Request, Response};

use crate::{
    Relay,
    model::Phase,
    store::dead_letters::{self, DeadLane, DeadLetter},
};

#[tonic::async_trait]
impl DeadLetterService for Relay {
    async fn list_dead_letters(
        &self,
        request: Request<api::ListDeadLettersRequest>,
    ) -> Reply<api::ListDeadLettersResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, "")?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let letters = dead_letters::list(self.lanes.db().pool(), &scope, &page).await?;
        let (letters, next_page_token) = page.finish(letters, |letter| letter.delivery_id.clone());
        let items = letters.into_iter().map(view).collect();
        Ok(Response::new(api::ListDeadLettersResponse { items, next_page_token }))
    }

    async fn replay_dead_letter(
        &self,
        request: Request<api::ReplayDeadLetterRequest>,
    ) -> Reply<api::Replay> {
        let (call, request) = UserCall::split(request)?;
        let (scope, id) = (&call.grant.scope, parse("delivery_id", &request.delivery_id)?);
        if !dead_letters::is_known(self.lanes.db().pool(), scope, &id).await? {
            return Err(Error::not_found("delivery", id).into());
        }
        self.replay(&call, scope, Some(&id)).await
    }

    async fn replay_dead_letters(
        &self,
        request: Request<api::ReplayDeadLettersRequest>,
    ) -> Reply<api::Replay> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, "")?;
        self.replay(&call, &scope, None).await
    }
}

impl Relay {
    async fn replay(
        &self,
        call: &UserCall,
        scope: &Scope,
        only: Option<&DeliveryId>,
    ) -> Reply<api::Replay> {
        let key = call.repeat_key.as_ref();
        let replayed = idempotency::once(self.lanes.db(), key, |mut tx| async move {
            let mut total = 0;
            for DeadLane { record, letters } in
                dead_letters::lock_lanes(&mut tx, scope, only).await?
            {
                self.lanes.update(&mut tx, &record, |lane| lane.phase = Phase::Open).await?;
                total += letters;
            }
            Ok((tx, api::Replay { replayed: total.try_into().unwrap_or(u32::MAX) }))
        });
        Ok(replayed.await?)
    }
}

fn view(letter: DeadLetter) -> api::DeadLetter {
    let untried = || "an earlier event of this resource was not delivered".to_owned();
    api::DeadLetter {
        delivery_id: letter.delivery_id,
        event_id: letter.event_id,
        r#type: letter.r#type,
        tenant_id: letter.tenant_id.unwrap_or_default(),
        resource_id: letter.resource_id,
        attempts: letter.attempts.cast_unsigned(),
        last_error: letter.last_error.unwrap_or_else(untried),
        endpoint_id: letter.endpoint_id,
        created_at: Some(proto::time::encode(letter.received_at)),
    }
}
