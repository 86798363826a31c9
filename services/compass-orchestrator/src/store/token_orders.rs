//! Requests for a token, on their way to whichever replica holds the agent's stream, and back.

use std::time::Duration;

use domain::{ClusterId, EventId, PrincipalId, time};
use futures::TryStreamExt;
use mongodb::{
    Collection,
    bson::{DateTime, doc, serialize_to_bson},
};
use proto::orchestrator::v1::{self as api, ClusterAccess, MintedToken};
use serde::{Deserialize, Serialize};
use store::{Database, Result, Sealed};

use super::{Store, date};

pub(super) const TOKEN_ORDERS: &str = "token_orders";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenOrder {
    #[serde(rename = "_id")]
    pub id: EventId,
    pub cluster_id: ClusterId,
    principal_id: PrincipalId,
    access: i32,
    seconds: u32,
    expires_at: DateTime,
    /// A `MintedToken`.
    answer: Option<Sealed>,
}

impl TokenOrder {
    /// How long its caller waits.
    pub const PATIENCE: Duration = Duration::from_secs(15);

    pub fn new(
        cluster_id: ClusterId,
        principal_id: PrincipalId,
        access: ClusterAccess,
        seconds: u32,
    ) -> Self {
        let (id, expires_at) = (EventId::generate(), date(time::now() + Self::PATIENCE));
        Self {
            id,
            cluster_id,
            principal_id,
            access: access.into(),
            seconds,
            expires_at,
            answer: None,
        }
    }

    pub fn for_agent(&self) -> api::TokenOrder {
        let &Self { access, seconds, .. } = self;
        api::TokenOrder {
            order_id: self.id.to_string(),
            principal_id: self.principal_id.to_string(),
            access,
            seconds,
        }
    }
}

impl Store {
    pub async fn order_token(&self, order: &TokenOrder) -> Result<()> {
        Ok(self.token_orders().insert_one(order).await.map(drop)?)
    }

    pub async fn open_token_orders(&self) -> Result<Vec<TokenOrder>> {
        let open = doc! { "answer": null, "expires_at": { "$gt": date(time::now()) } };
        Ok(self.token_orders().find(open).await?.try_collect().await?)
    }

    /// An agent can answer only its own cluster's orders.
    pub async fn answer_token_order(
        &self,
        cluster_id: &ClusterId,
        minted: &MintedToken,
    ) -> Result<()> {
        let sealed =
            self.db.sealer().seal(&minted.order_id, &prost::Message::encode_to_vec(minted))?;
        let open =
            doc! { "_id": &minted.order_id, "cluster_id": cluster_id.as_str(), "answer": null };
        Ok(self
            .token_orders()
            .update_one(open, doc! { "$set": { "answer": serialize_to_bson(&sealed)? } })
            .await
            .map(drop)?)
    }

    /// Deletes the order, if it has its answer.
    pub async fn take_token(&self, id: &EventId) -> Result<Option<MintedToken>> {
        let answered = doc! { "_id": id.as_str(), "answer": { "$ne": null } };
        let Some(sealed) =
            self.token_orders().find_one_and_delete(answered).await?.and_then(|it| it.answer)
        else {
            return Ok(None);
        };
        prost::Message::decode(&*self.db.sealer().open(id.as_str(), &sealed)?)
            .map(Some)
            .map_err(store::Error::broken)
    }

    fn token_orders(&self) -> Collection<TokenOrder> {
        self.db.collection(TOKEN_ORDERS)
    }
}
