use serde_json::{Value, json};

use super::{NO_PATROL, items};
use crate::harness::{Site, Stack, eventually, text};

fn layers(walls: &Value) -> Vec<&str> {
    let mut layers: Vec<_> = items(walls).iter().map(|wall| text(&wall["layer"])).collect();
    layers.sort_unstable();
    layers.dedup();
    layers
}

#[tokio::test]
async fn it_shows_each_node_and_layer_as_the_devices_have_them() {
    let site = Site::shared().await;
    let tenant = site.onboard("reported", json!({})).await;
    let network = tenant.linked_vpc("vpc", "172.20.0.0/16").await;
    tenant.active_volume("data", 1).await;
    let (node, other) = tokio::join!(
        tenant.active_node(json!({})),
        tenant.active_node(json!({"project_id": "other"}))
    );

    let report = tenant.await_intact().await;
    assert_eq!(layers(&report["walls"]), ["FIREWALL", "NFS", "NODEMAP", "PKEY", "VRF"]);
    assert_eq!((items(&report["nodes"]).len(), &report["foreign_members"]), (2, &json!([])));
    let entry = items(&report["nodes"]).iter().find(|it| it["node_id"] == node["node_id"]).unwrap();
    assert_eq!(layers(&entry["layers"]), ["NODEMAP", "PKEY", "VRF"]);
    for wall in items(&entry["layers"]) {
        assert!(wall["expected"][0].is_string() && wall["expected"] == wall["actual"], "{wall}");
    }
    assert!(entry.to_string().contains(text(&network["pkey"])), "{entry}");

    let narrow = site.project_admin(&tenant, "other").await.get(&tenant.report_path()).await;
    assert_eq!(narrow.expect(200)["nodes"][0]["node_id"], other["node_id"]);
    assert!(!narrow.text.contains(text(&node["machine_id"])) && !narrow.text.contains("main/data"));

    let page = |token| format!("{}?page_size=1&page_token={token}", tenant.report_path());
    let first = tenant.admin.get(&page("")).await.expect(200);
    let second = tenant.admin.get(&page(text(&first["next_page_token"]))).await.expect(200);
    assert_eq!(json!([first["nodes"][0], second["nodes"][0]]), report["nodes"]);
}

#[tokio::test]
async fn a_planted_guid_port_and_range_each_show_and_are_repaired() {
    let stack = Stack::start(2, NO_PATROL).await;
    let (victim, intruder) =
        tokio::join!(stack.onboard("victim", json!({})), stack.onboard("intruder", json!({})));
    let (own, stranger) =
        tokio::join!(victim.active_node(json!({})), intruder.active_node(json!({})));
    let network = victim.admin.get(&super::network(&own, "")).await.expect(200);
    let (before, nodemap) =
        (stack.hardware(&stranger).await, stack.hardware(&own).await["nodemap"].take());
    let ways_in = async || {
        let reach = stack.reach(&stranger, &own).await;
        let lustre = stack.access(&stranger, "/lustre/victim").await.is_string();
        [reach["infiniband"] == true, reach["ethernet"] == true, lustre]
    };

    for (nth, layer) in ["PKEY", "VRF", "NODEMAP"].into_iter().enumerate() {
        let member = match layer {
            "PKEY" => stack.plant_guid(&stranger, &network).await,
            "VRF" => stack.plant_ports(&stranger, &network).await,
            _ => stack.plant_range(&stranger, &nodemap).await,
        };
        assert_eq!(ways_in().await, [0, 1, 2].map(|way| way == nth));

        let report = victim.report().await;
        let foreign = &report["foreign_members"][0];
        assert_eq!(
            (&report["verdict"], &foreign["layer"]),
            (&json!("DRIFTED"), &json!(layer)),
            "{report:#}"
        );
        assert!(text(&foreign["member"]).contains(&member), "{foreign}");
        for name in ["intru", text(&stranger["node_id"]), text(&stranger["machine_id"])] {
            assert!(!report.to_string().contains(name), "{report:#}");
        }

        let is_repaired = |report: &Value| {
            let drifts = items(&report["drifts"]);
            report["verdict"] == "INTACT"
                && drifts.iter().any(|drift| drift["layer"] == layer)
                && drifts.iter().all(|drift| drift["resolved_at"].is_string())
        };
        victim.admin.until(&victim.report_path(), is_repaired).await;
        let theirs = intruder.await_intact().await.to_string();
        assert!(!theirs.contains("victi") && !theirs.contains(text(&network["pkey"])), "{theirs}");
        assert_eq!(ways_in().await, [false; 3]);
        let after = stack.hardware(&stranger).await;
        assert!(
            ["vlans", "pkeys", "nodemap"].iter().all(|part| after[part] == before[part]),
            "{after}"
        );
    }

    eventually("the portal to hear of the drift", || async {
        let inbox = stack.sim("/inbox").await;
        let alerts =
            items(&inbox["items"]).iter().filter(|call| call["path"] == "/ccp/webhooks/alerts");
        let mut alerts =
            alerts.map(|call| text(&call["body"]).parse::<Value>().unwrap()["data"].take());
        alerts.find(|it| {
            it["name"] == "IsolationDrift"
                && it["tenant_id"] == "victim"
                && it["status"] == "RESOLVED"
        })
    })
    .await;
}

#[tokio::test]
async fn what_cannot_be_read_never_passes_for_intact() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("unread", json!({})).await;
    tenant.active_node(json!({})).await;
    let unknown = async || {
        let report = tenant.report().await;
        assert_eq!(report["verdict"], "UNKNOWN", "{report:#}");
        let walls =
            items(&report["nodes"][0]["layers"]).iter().filter(|wall| wall["verdict"] == "UNKNOWN");
        Value::from_iter(walls.map(|wall| wall["layer"].clone()))
    };

    stack.break_device("ufm", "down").await;
    assert_eq!(unknown().await, json!(["PKEY"]));
    stack.break_device("ufm", "none").await;
    tenant.await_intact().await;

    let outage = stack.take_down("storage-plugin");
    assert_eq!(unknown().await, json!(["NODEMAP"]));
    outage.end().await;
    tenant.await_intact().await;
}

#[tokio::test]
async fn a_project_learns_of_a_breach_of_its_own_volume_and_of_no_other() {
    let stack = Stack::start(1, "").await;
    let tenant = stack.onboard("exposed", json!({})).await;
    tenant.active_volume("data", 1).await;
    let export = json!({"command": "exportfs -o rw,fsid=9 '*:/lustre/.volumes'"});
    assert_eq!(stack.sim_post("/lustre/exec", export).await["exit"], 0);

    for (project, verdict) in [("main", "DRIFTED"), ("other", "INTACT")] {
        let report = stack.project_admin(&tenant, project).await.get(&tenant.report_path()).await;
        assert_eq!(report.expect(200)["verdict"], verdict, "{}", report.text);
    }
}
