use std::time::Duration;

use domain::{EndpointId, Error, Result, Scope, Service, page::Page, parse, time};
use mesh::{Reply, UserCall, context::Origin};
use proto::{
    events::v1::{Alert, AlertStatus, Severity},
    relay::v1::{self as api, subscription_service_server::SubscriptionService},
};
use reconcile::{Announcement, Record};
use store::{
    Database, Transaction,
    idempotency::{self, Replay},
    postgres::Tx,
};
use tonic::{Request, Response};

use super::wish;
use crate::{
    Relay,
    drivers::new_secret,
    model::{Endpoint, Letter, Received, Target},
    store::{endpoints, events, lanes},
};

/// Of one tenant, or of the platform. Each multiplies the work that an event causes.
const MAX_SUBSCRIPTIONS: i64 = 50;
const DAY: u32 = 86_400;

#[tonic::async_trait]
impl SubscriptionService for Relay {
    async fn subscribe(
        &self,
        request: Request<api::SubscribeRequest>,
    ) -> Reply<api::SubscriptionSecret> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let (endpoint, target) = &wish::endpoint(&grant, &request, self.db().sealer())?;
        if let Some(key) = &repeat_key
            && let Some(first) = Replay::<api::SubscriptionSecret>::find(self.db(), key).await?
        {
            let id = parse("subscription_id", &first.reply.subscription_id)?;
            if !key.implied || self.endpoints.get(&id).await?.is_some() {
                return Ok(first.into_response());
            }
            first.forget(self.db()).await?;
        }
        self.couriers.check(target).await?;
        let create = |mut tx| async move {
            events::take_turn(&mut tx).await?;
            let tenant_id = endpoint.subscribed()?.tenant_id.as_ref();
            if endpoints::count_subscriptions(&mut tx, tenant_id).await? >= MAX_SUBSCRIPTIONS {
                let detail =
                    format!("at most {MAX_SUBSCRIPTIONS} subscriptions are allowed; delete one");
                return Err(Error::conflict(detail).into());
            }
            let record = self.endpoints.insert(&mut tx, endpoint.clone()).await?;
            Ok((tx, self.reveal(&record, target)?))
        };
        Ok(idempotency::once(self.db(), repeat_key.as_ref(), create).await?)
    }

    async fn list_subscriptions(
        &self,
        request: Request<api::ListSubscriptionsRequest>,
    ) -> Reply<api::ListSubscriptionsResponse> {
        let (call, request) = UserCall::split(request)?;
        let scope = call.grant.within(&request.tenant_id, &request.project_id)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = endpoints::subscriptions(self.db().pool(), &scope, &page).await?;
        let (found, next_page_token) = page.finish(found, |record| record.id().to_owned());
        let items = found
            .iter()
            .map(|record| Endpoint::view(record, self.db().sealer()))
            .collect::<Result<_>>()?;
        Ok(Response::new(api::ListSubscriptionsResponse { items, next_page_token }))
    }

    async fn delete_subscription(
        &self,
        request: Request<api::DeleteSubscriptionRequest>,
    ) -> Reply<api::DeleteSubscriptionResponse> {
        let (call, api::DeleteSubscriptionRequest { subscription_id }) = UserCall::split(request)?;
        let endpoint = self.subscription(&call.grant.scope, &subscription_id).await?;
        store::retry(|| async {
            let mut tx = events::begin_turn(self.db()).await?;
            endpoints::delete(&mut tx, &endpoint.id).await?;
            tx.commit().await
        })
        .await?;
        Ok(Response::new(api::DeleteSubscriptionResponse {
            subscription_id,
            tenant_id: tenant_of(&endpoint),
        }))
    }

    async fn test_subscription(
        &self,
        request: Request<api::TestSubscriptionRequest>,
    ) -> Reply<api::TestSubscriptionResponse> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let endpoint = &self.subscription(&grant.scope, &request.subscription_id).await?;
        if let Some(key) = &repeat_key
            && let Some(first) = Replay::find(self.db(), key).await?
        {
            return Ok(first.into_response());
        }
        let letter = test_letter(endpoint)?;
        let refusal = self.couriers.to(endpoint, self.db().sealer()).send(&letter).await.err();
        let reply = &api::TestSubscriptionResponse {
            delivered: refusal.is_none(),
            error: refusal.map(|refusal| refusal.reason).unwrap_or_default(),
            event_id: letter.event_id.into(),
            tenant_id: tenant_of(endpoint),
        };
        let conclude = |mut tx| async move {
            let record = self.lock(&mut tx, &endpoint.id).await?;
            if reply.delivered && record.resource.is_disabled() {
                lanes::revive_all(&mut tx, &endpoint.id).await?;
                self.endpoints
                    .update(&mut tx, &record, |endpoint| endpoint.set_disabled(false))
                    .await?;
            }
            Ok((tx, reply.clone()))
        };
        Ok(idempotency::once(self.db(), repeat_key.as_ref(), conclude).await?)
    }

    async fn rotate_subscription_secret(
        &self,
        request: Request<api::RotateSubscriptionSecretRequest>,
    ) -> Reply<api::SubscriptionSecret> {
        let (UserCall { grant, repeat_key }, request) = UserCall::split(request)?;
        let id = &self.subscription(&grant.scope, &request.subscription_id).await?.id;
        let overlap =
            Some(request.overlap_seconds.unwrap_or(DAY)).filter(|&seconds| seconds <= 7 * DAY);
        let overlap = overlap.ok_or_else(|| {
            Error::invalid("overlap_seconds", format!("must be at most {}", 7 * DAY))
        })?;
        let rotate = |mut tx| async move {
            let (record, sealer) = (self.lock(&mut tx, id).await?, self.db().sealer());
            let mut subscription = record.resource.subscribed()?.clone();
            let Target::Webhook(mut hook) = Target::open(sealer, id, &subscription.target)? else {
                return Err(Error::conflict("a mailbox has no secret").into());
            };
            let former = std::mem::replace(&mut hook.secret, new_secret()?);
            hook.former_secret = Some((former, time::now() + Duration::from_secs(overlap.into())));
            let target = Target::Webhook(hook);
            subscription.target = target.seal(sealer, id)?;
            let record = self
                .endpoints
                .update(&mut tx, &record, |it| it.subscription = Some(subscription))
                .await?;
            Ok((tx, self.reveal(&record, &target)?))
        };
        Ok(idempotency::once(self.db(), repeat_key.as_ref(), rotate).await?)
    }
}

impl Relay {
    async fn subscription(&self, scope: &Scope, id: &str) -> Result<Endpoint> {
        let id: EndpointId = parse("subscription_id", id)?;
        let found = self.endpoints.get(&id).await?.map(|record| record.resource);
        let own =
            found.filter(|endpoint| endpoint.subscribed().is_ok_and(|it| it.is_within(scope)));
        own.ok_or_else(|| Error::not_found("subscription", id))
    }

    async fn lock(&self, tx: &mut Tx, id: &EndpointId) -> store::Result<Record<Endpoint>> {
        Ok(self
            .endpoints
            .get_in(tx, id)
            .await?
            .ok_or_else(|| Error::not_found("subscription", id))?)
    }

    fn reveal(
        &self,
        record: &Record<Endpoint>,
        target: &Target,
    ) -> Result<api::SubscriptionSecret> {
        Ok(api::SubscriptionSecret {
            subscription_id: record.id().to_owned(),
            secret: match target {
                Target::Webhook(hook) => hook.secret.clone(),
                Target::Mailbox(_) => String::new(),
            },
            tenant_id: tenant_of(&record.resource),
            subscription: Some(Endpoint::view(record, self.db().sealer())?),
        })
    }
}

fn tenant_of(endpoint: &Endpoint) -> String {
    endpoint
        .subscription
        .as_ref()
        .and_then(|it| it.tenant_id.clone())
        .map(String::from)
        .unwrap_or_default()
}

fn test_letter(endpoint: &Endpoint) -> Result<Letter> {
    let (subscription, now) = (endpoint.subscribed()?, Some(proto::time::encode(time::now())));
    let notice = Alert {
        name: "SubscriptionTest".into(),
        severity: Severity::Info.into(),
        status: AlertStatus::Firing.into(),
        audience: subscription.audience.into(),
        tenant_id: tenant_of(endpoint),
        summary: "this is a test, and nothing is wrong".into(),
        starts_at: now,
        ends_at: now,
        ..Alert::default()
    };
    let mut news = Announcement::new("subscription.test", &notice);
    (news.tenant_id, news.project_id) =
        (subscription.tenant_id.clone(), subscription.project_id.clone());
    Ok(Received::read(&news.into_event(
        Service::AlertRelay,
        endpoint.id.as_str(),
        0,
        &Origin::current(),
    ))?
    .letter())
}
