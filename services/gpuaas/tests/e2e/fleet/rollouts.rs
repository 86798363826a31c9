use serde_json::{Value, json};

use super::{FLEET, of};
use crate::harness::{Api, Stack, text};

impl Api {
    pub async fn start_rollout(&self, release: &Value) -> String {
        let started = self.post(&format!("{FLEET}/rollouts"), release).await.expect(202);
        format!("{FLEET}/rollouts/{}", text(&started["rollout_id"]))
    }

    pub async fn await_rollout(&self, path: &str) -> Value {
        self.until(path, |rollout| rollout["phase"] == "ENDED").await
    }
}

#[tokio::test]
async fn agents_upgrade_in_audited_waves_and_go_back_after_a_failure() {
    let stack = Stack::start_replicated(2, 6, "baremetal-manager.deadlines.upgrade = '15s'\nbaremetal-manager-2.deadlines.upgrade = '15s'").await;
    let (operator, tenant) = (stack.operator().await, stack.onboard("many", json!({})).await);
    let frozen = stack.onboard("frozen", json!({})).await.active_node(json!({})).await;
    let nodes = tenant.order(json!({"count": 5})).await.expect(202)["nodes"].take();
    let nodes = nodes.as_array().unwrap();
    for node in nodes {
        tenant.admin.await_node(node, "ACTIVE").await;
        tenant.admin.await_agent(node).await;
    }
    let versions = async || {
        let hardware =
            futures::future::join_all(nodes.iter().map(|node| stack.hardware(node))).await;
        Vec::from_iter(hardware.iter().map(|it| text(&it["agent_version"]).to_owned()))
    };
    let release = |version, program: &str| {
        let mut release = stack.publish(version, program.as_bytes());
        (release["wave_size"], release["skip_tenant_ids"]) = (json!(2), json!(["frozen"]));
        release
    };
    let rollouts = format!("{FLEET}/rollouts");
    let (good, mut tampered) = (release("2.0", "good"), release("2.1", "as published"));
    tampered["sha256"] = good["sha256"].clone();
    operator.post(&rollouts, &tampered).await.refused(400, "INVALID_ARGUMENT", "sha256");
    tampered["version"] = json!("9");
    operator.post(&rollouts, &tampered).await.refused(400, "INVALID_ARGUMENT", "gpuaas-agent-9");

    let done = operator.await_rollout(&operator.start_rollout(&good).await).await;
    assert_eq!(
        json!([
            done["state"],
            done["waves"],
            done["counts"]["upgraded"],
            done["counts"]["skipped"]
        ]),
        json!(["COMPLETED", 3, 5, 1])
    );
    assert_eq!(versions().await, ["2.0"; 5]);
    assert_ne!(operator.get(&of(&frozen, "agent")).await.expect(200)["version"], "2.0");
    let waves = operator.await_audit("StartUpgradeWave", 3).await;
    let mut sizes: Vec<_> = waves
        .iter()
        .map(|wave| [&wave["details"]["wave"], &wave["details"]["nodes"]].map(text))
        .collect();
    sizes.sort();
    assert_eq!(sizes, [["1", "1"], ["2", "2"], ["3", "2"]]);

    // A release that does not start reaches one node, which keeps what it had.
    let path = operator.start_rollout(&release("3.0", "broken")).await;
    let failed = operator.await_rollout(&path).await;
    assert_eq!(
        json!([failed["state"], failed["counts"]["failed"], failed["counts"]["waiting"]]),
        json!(["FAILED", 1, 4])
    );
    let reason = operator.items(&format!("{path}/nodes?state=failed")).await[0]["reason"].take();
    assert!(text(&reason).contains("rolled back"), "{reason}");

    // One that fails on a later node takes the earlier ones back.
    stack.break_machine(text(&nodes[4]["machine_id"]), "no_upgrade").await;
    std::fs::remove_file(stack.dir.join("releases/gpuaas-agent-2.0")).unwrap();
    let failed =
        operator.await_rollout(&operator.start_rollout(&release("4.0", "picky")).await).await;
    assert_eq!(
        json!([failed["state"], failed["counts"]["failed"], failed["counts"]["returned"]]),
        json!(["FAILED", 1, 4])
    );
    assert_eq!(versions().await, ["2.0"; 5]);
}
