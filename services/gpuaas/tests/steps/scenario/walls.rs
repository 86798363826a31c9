//! The scenarios of a tenant's networks and storage.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Course, Run};
use crate::saboteur::SABOTAGED;

const VOLUMES: &str = "/api/storage/volumes";

impl Run<'_> {
    pub(super) async fn link_and_unlink(&self) -> Course<()> {
        self.onboard("ACTIVE").await?;
        let vpc = json!({"tenant_id": self.name, "vpc_id": "vpc", "cidr": "172.20.0.0/16", "egress_nat": true});
        let network = self.ground.post("/api/network-manager/vpc", vpc).await;
        let path =
            format!("/api/network-manager/networks/{}", network["network_id"].as_str().unwrap());

        self.await_firewall(&path, json!("ACTIVE")).await?;
        self.ground.ask(Method::DELETE, &path, Value::Null).await.json::<Value>().unwrap();
        self.await_firewall(&path, Value::Null).await
    }

    /// A link never gives up, and says what holds it.
    async fn await_firewall(&self, path: &str, state: Value) -> Course<()> {
        let has_come = |it: &Value| it["firewall"]["state"] == state;
        let is_held_up = |it: &Value| it["firewall"]["reason"].to_string().contains(SABOTAGED);
        let seen = self.ground.watch(self.plot, path, |it| has_come(it) || is_held_up(it)).await;
        if has_come(&seen) { Ok(()) } else { self.derail(&seen.to_string()) }
    }

    pub(super) async fn use_storage(&self) -> Course<()> {
        let (ground, path) = (self.ground, self.make_volume("ACTIVE").await?);
        let order = |gb| json!({"tenant_id": self.name, "quota_gb": gb, "nfs": true});
        self.change(Method::POST, "/api/storage/tenant", order(2)).await?;
        self.expect(&format!("/api/storage/tenant/{}", self.name), "ACTIVE", &[]).await?;
        assert_eq!(
            ground.ask(Method::POST, "/api/storage/tenant", order(99)).await.status,
            422,
            "{}",
            self.plot
        );

        ground
            .post(
                &format!("{path}/grants"),
                json!({"grantee_project_id": "other", "access": "READ_ONLY"}),
            )
            .await;
        self.expect(&path, "ACTIVE", &[]).await?;
        self.change(Method::DELETE, &path, Value::Null).await?;
        ground.saboteur.await_strike(self.plot, "storage-plugin/volumes/WITHDRAWN").await;
        self.change(Method::DELETE, &format!("{path}?purge=true"), Value::Null).await?;
        self.expect(&path, "DELETED", &[]).await
    }

    /// Gives its path.
    pub(super) async fn make_volume(&self, expected: &str) -> Course<String> {
        self.onboard("ACTIVE").await?;
        self.prepare().await;
        self.ground
            .post(&format!("/api/metering/quota/{}", self.name), json!({"storage_gb": 10}))
            .await;
        let volume =
            json!({"tenant_id": self.name, "project_id": self.name, "name": "data", "quota_gb": 1});
        let volume = self.change(Method::POST, VOLUMES, volume).await?;
        let path = format!("{VOLUMES}/{}", volume["volume_id"].as_str().unwrap());
        self.expect(&path, expected, &["ACTIVE", "FAILED"]).await.map(|()| path)
    }

    pub(super) async fn change(&self, method: Method, path: &str, body: Value) -> Course<Value> {
        let answer = self.ground.ask(method, path, body).await;
        answer.json().or_else(|_| self.derail(&answer.text))
    }
}
