use serde_json::{Value, json};

use super::{FLEET, KEYS};
use crate::harness::{Site, Stack, Tenant, eventually, text};

/// How many nodes each group got, in order of size.
fn shape(order: &Value) -> Vec<u64> {
    let mut sizes = Vec::from_iter(
        order["groups"].as_object().unwrap().values().map(|it| it.as_u64().unwrap()),
    );
    sizes.sort();
    sizes
}

async fn give_back(tenant: &Tenant, order: &Value, free: u32) {
    for node in order["nodes"].as_array().unwrap() {
        tenant.admin.release(node, json!({})).await.expect(202);
    }
    eventually("the machines", || async {
        (tenant.admin.available("h100-8").await == free).then_some(())
    })
    .await;
}

#[tokio::test]
async fn orders_are_whole_and_placed_and_respect_reservations() {
    let stack = Stack::start_replicated(2, 64, "").await;
    let operator = stack.operator().await;
    let (one, mut other) =
        (stack.onboard("one", json!({})).await, stack.onboard("other", json!({})).await);
    other.admin = other.admin.at(&stack.manifest["edges"][1]);

    let (first, second) =
        tokio::join!(one.order(json!({"count": 40})), other.order(json!({"count": 40})));
    let ((winner, won), (loser, lost)) = if first.status == 202 {
        ((&one, first), (&other, second))
    } else {
        ((&other, second), (&one, first))
    };
    let won = won.expect(202);
    lost.refused(409, "NO_CAPACITY", "40 requested, and 24 available");
    assert_eq!((winner.nodes().await.len(), loser.nodes().await.len()), (40, 0));
    loser.assert_holds_nothing().await;
    assert_eq!(shape(&won), [8, 32]);
    assert!(won["groups"].get(text(&won["nodes"][0]["topology"]["ib_switch"])).is_some());
    give_back(winner, &won, 64).await;

    let packed = one.order(json!({"count": 12, "placement_by": "nvlink_domain"})).await.expect(202);
    assert_eq!(shape(&packed), [4, 8]);
    let spread = json!({"count": 7, "placement": "spread", "placement_by": "nvlink_domain"});
    assert_eq!(shape(&one.order(spread).await.expect(202)), [1; 7]);

    // 19 are leased to `one`, and count towards its 60.
    let reservation = format!("{FLEET}/reservations/one/h100-8");
    operator.put(&reservation, &json!({"count": 65})).await.refused(
        409,
        "NO_CAPACITY",
        "64 available",
    );
    operator.put(&reservation, &json!({"count": 60})).await.expect(200);
    assert_eq!(
        (one.admin.available("h100-8").await, other.admin.available("h100-8").await),
        (json!(45), json!(4))
    );
    other.order(json!({"count": 5})).await.refused(409, "NO_CAPACITY", "4 available");
    other.active_node(json!({})).await;
    assert_eq!(other.admin.items(&format!("{FLEET}/reservations")).await.len(), 0);
    assert_eq!(one.admin.items(&format!("{FLEET}/reservations")).await[0]["count"], 60);

    let is_up = |it: &Value| it["items"][1]["total"]["active"] == 20;
    let counts = operator.until(&format!("{FLEET}/counts"), is_up).await["items"][1].take();
    let of = |delivered, reserved, active| json!({"delivered": delivered, "healthy": delivered, "reserved": reserved, "active": active, "in_repair": 0});
    let tenants = json!({"one": of(19, 60, 19), "other": of(1, 0, 1)});
    assert_eq!(counts, json!({"flavor": "h100-8", "total": of(64, 60, 20), "tenants": tenants}));

    operator.delete(&reservation).await.expect(200);
    assert_eq!(other.admin.available("h100-8").await, 44);
}

#[tokio::test]
async fn keys_labels_and_cloud_init_are_checked_and_reach_the_node() {
    let site = Site::shared().await;
    let tenant = site.onboard("settled", json!({})).await;
    let config = |body: &str| json!({"user_data": format!("#cloud-config\n{body}")});
    for (fields, cause) in [
        (json!({"ssh_keys": [KEYS[0], &KEYS[1][..60]]}), "ssh_keys[1]"),
        (json!({"ssh_keys": [KEYS[0].replace("ssh-ed25519", "ssh-rsa")]}), "ssh_keys[0]"),
        (config("packages: [git\nruncmd: 3"), "see line"),
        (config("- a list"), "not a YAML mapping"),
        (config("merge_how: dict(replace)"), "merge_how"),
        (config("write_files: nothing"), "needs lists"),
        (
            config("write_files:\n- path: /etc/x/../gpuaas/agent.json\n  content: mine"),
            "/etc/gpuaas",
        ),
    ] {
        tenant.order(fields).await.refused(400, "INVALID_ARGUMENT", cause);
    }

    let user_data =
        "\u{feff}#cloud-config\r\nwrite_files:\r\n- path: /etc/motd\r\n  content: hello\r\n";
    let fields = json!({"ssh_keys": [format!("{}\r\n", KEYS[0])], "labels": {"job": "a"}, "user_data": user_data});
    let node = tenant.active_node(fields).await;
    let hardware = site.hardware(&node).await;
    assert_eq!(hardware["ssh_authorized_keys"], json!([KEYS[0]]));
    let facts: Value = text(&hardware["files"]["/etc/gpuaas/node.json"]).parse().unwrap();
    assert_eq!((&facts["labels"], &facts["topology"]), (&json!({"job": "a"}), &node["topology"]));
    tenant.release(&node).await;
}
