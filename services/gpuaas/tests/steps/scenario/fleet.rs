//! The scenarios of a fleet's ordinary week.

use aws_lc_rs::digest::{SHA256, digest};
use chrono::{TimeDelta, Utc};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Course, Run};
use crate::saboteur::SABOTAGED;

const FLEET: &str = "/api/baremetal-manager";

impl Run<'_> {
    pub(super) async fn keep_up(&self) -> Course<()> {
        let ground = self.ground;
        self.prepare().await;
        let path = self.enter(&ground.take_spare()).await;
        let tested = self.expect(&path, "AWAITING_APPROVAL", &["QUARANTINED"]).await;
        let leave = async |phase: &str, method, route: &str, body| {
            ground
                .saboteur
                .await_strike(self.plot, &format!("baremetal-manager/machines/{phase}"))
                .await;
            ground.ask(method, &format!("{path}/{route}"), body).await.json::<Value>().unwrap()
        };
        leave("AWAITING_APPROVAL", Method::POST, "approve", json!({})).await;
        tested?;

        let (reason, in_hours) =
            (json!({"reason": "upkeep"}), |hours| Utc::now() + TimeDelta::hours(hours));
        ground.post(&format!("{path}/cordon"), reason.clone()).await;
        assert_eq!(
            leave("CORDONED", Method::POST, "uncordon", json!({})).await["state"],
            "AVAILABLE"
        );
        let window = json!({"starts_at": in_hours(1), "ends_at": in_hours(2), "reason": "upkeep"});
        ground
            .ask(Method::PUT, &format!("{path}/maintenance"), window)
            .await
            .json::<Value>()
            .unwrap();
        assert_eq!(
            leave("MAINTENANCE", Method::DELETE, "maintenance", Value::Null).await["state"],
            "AVAILABLE"
        );
        ground.post(&format!("{path}/retire"), reason).await;
        self.expect(&path, "RETIRED", &[]).await
    }

    pub(super) async fn operate(&self) -> Course<()> {
        self.prepare().await;
        self.register("none").await?;
        let node = format!("{FLEET}/{}", self.start_node().await?);
        let status = format!("{node}/status");
        let operations = async {
            for action in ["reboot", "reinstall"] {
                self.ground.post(&format!("{node}/{action}"), json!({})).await;
                let done =
                    self.ground.watch(self.plot, &status, |it| it["operation"] == "NONE").await;
                if done["state"] != "ACTIVE" || done["operation_error"] != "" {
                    return self.derail(&done.to_string());
                }
            }
            Ok(())
        };
        let operated = operations.await;
        self.ground.post(&format!("{node}/release"), json!({})).await;
        operated.and(self.expect(&status, "RELEASED", &["FAILED"]).await)
    }

    pub(super) async fn roll_out(&self) -> Course<()> {
        let ground = self.ground;
        self.onboard("ACTIVE").await?;
        self.prepare().await;
        for fault in ["none", "no_upgrade"] {
            self.register(fault).await?;
            let agent = format!("{FLEET}/{}/agent", self.start_node().await?);
            ground.watch(self.plot, &agent, |agent| agent["connected"] == true).await;
        }
        std::fs::write(
            ground.site.dir.join(format!("releases/gpuaas-agent-{}", self.name)),
            self.name,
        )
        .unwrap();

        let _turn = ground.rollout_turn.lock().await;
        let tenants = ground.watch(self.plot, "/api/tenants?page_size=1000", |_| true).await;
        let ids = tenants["items"].as_array().unwrap().iter().map(|tenant| &tenant["tenant_id"]);
        let release = json!({
            "version": self.name,
            "sha256": hex::encode(digest(&SHA256, self.name.as_bytes())),
            "skip_tenant_ids": Vec::from_iter(ids.filter(|id| *id != self.name)),
        });
        let id = ground.post(&format!("{FLEET}/rollouts"), release).await["rollout_id"].take();
        let (id, has_ended) = (id.as_str().unwrap(), |it: &Value| it["phase"] == "ENDED");
        let path = format!("{FLEET}/rollouts/{id}");
        // A rollout never gives up, and so would keep the next run's from starting.
        let is_held_up =
            |it: &Value| it["progress"]["waiting_for"].as_str().unwrap().contains(SABOTAGED);
        let seen = ground.watch(self.plot, &path, |it| has_ended(it) || is_held_up(it)).await;
        ground.saboteur.spare(id, !has_ended(&seen));
        let ended = ground.watch(self.plot, &path, has_ended).await;
        assert_eq!(
            (&ended["state"], &ended["counts"]["returned"]),
            (&json!("FAILED"), &json!(1)),
            "{ended:#}"
        );
        Ok(())
    }
}
