//! Each principal gets a ServiceAccount, in a namespace that stands for its access.

use anyhow::{Context, Result};
use domain::PrincipalId;
use proto::orchestrator::v1::{ClusterAccess, MintedToken, TokenOrder};
use serde_json::{Value, json};

use crate::{
    Api, Method,
    manifest::{ADMINS, VIEWERS},
};

pub async fn mint(api: &impl Api, order: TokenOrder) -> MintedToken {
    let (token, error) = match token(api, &order).await {
        Ok(token) => (token, String::new()),
        Err(error) => (String::new(), format!("{error:#}")),
    };
    MintedToken { order_id: order.order_id, token, error }
}

async fn token(api: &impl Api, order: &TokenOrder) -> Result<String> {
    let namespace = if order.access() == ClusterAccess::Admin { ADMINS } else { VIEWERS };
    let name: PrincipalId = order.principal_id.parse()?;
    let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
    let account =
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name } });
    let made = api.send(Method::POST, &accounts, Some(&account)).await?;
    if made.status != 409 {
        made.json::<Value>()?;
    }
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": { "expirationSeconds": order.seconds },
    });
    let granted: Value = api
        .send(Method::POST, &format!("{accounts}/{name}/token"), Some(&request))
        .await?
        .json()?;
    granted["status"]["token"].as_str().map(str::to_owned).context("the answer holds no token")
}
