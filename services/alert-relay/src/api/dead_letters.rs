use domain::{Error, Grant, Result, page::Page, parse, parse_optional};
use mesh::{Reply, UserCall};
use proto::relay::v1::{self as api, dead_letter_service_server::DeadLetterService};
use store::idempotency;
use tonic::{Request, Response};

use crate::{
    Relay,
    store::dead_letters::{self, Choice, DeadLetter},
};

#[tonic::async_trait]
impl DeadLetterService for Relay {
    async fn list_dead_letters(
        &self,
        request: Request<api::ListDeadLettersRequest>,
    ) -> Reply<api::ListDeadLettersResponse> {
        let (call, request) = UserCall::split(request)?;
        let choice = choose(&call.grant, &request.tenant_id, &request.subscription_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let letters = dead_letters::list(self.db().pool(), &choice, &page).await?;
        let (letters, next_page_token) = page.finish(letters, |letter| letter.delivery_id.clone());
        let items = letters.into_iter().map(view).collect();
        Ok(Response::new(api::ListDeadLettersResponse { items, next_page_token }))
    }

    async fn replay_dead_letter(
        &self,
        request: Request<api::ReplayDeadLetterRequest>,
    ) -> Reply<api::Replay> {
        let (call, request) = UserCall::split(request)?;
        let id = parse("delivery_id", &request.delivery_id)?;
        if !dead_letters::is_known(self.db().pool(), &call.grant.scope, &id).await? {
            return Err(Error::not_found("delivery", id).into());
        }
        self.replay(&call, &Choice { delivery_id: Some(id), ..choose(&call.grant, "", "")? }).await
    }

    async fn replay_dead_letters(
        &self,
        request: Request<api::ReplayDeadLettersRequest>,
    ) -> Reply<api::Replay> {
        let (call, request) = UserCall::split(request)?;
        self.replay(&call, &choose(&call.grant, &request.tenant_id, &request.subscription_id)?)
            .await
    }
}

impl Relay {
    async fn replay(&self, call: &UserCall, choice: &Choice<'_>) -> Reply<api::Replay> {
        let replayed =
            idempotency::once(self.db(), call.repeat_key.as_ref(), |mut tx| async move {
                let endpoints = dead_letters::endpoints(&mut tx, choice).await?;
                self.endpoints.nudge_in(&mut tx, endpoints.clone()).await?;
                let letters = dead_letters::replay(&mut tx, choice, &endpoints).await?;
                self.spread_news(&mut tx);
                Ok((tx, api::Replay { replayed: letters.try_into().unwrap_or(u32::MAX) }))
            });
        Ok(replayed.await?)
    }
}

fn choose<'a>(grant: &'a Grant, tenant_id: &str, subscription_id: &str) -> Result<Choice<'a>> {
    Ok(Choice {
        scope: &grant.scope,
        tenant_id: grant.within(tenant_id, "")?.tenant_id().cloned(),
        endpoint_id: parse_optional("subscription_id", subscription_id)?,
        delivery_id: None,
    })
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
        project_id: letter.project_id.unwrap_or_default(),
        subscription_id: if letter.subscribed { letter.endpoint_id.clone() } else { String::new() },
        endpoint_id: letter.endpoint_id,
        created_at: Some(proto::time::encode(letter.received_at)),
    }
}
