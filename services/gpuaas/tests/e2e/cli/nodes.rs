use serde_json::{Value, json};

use super::{User, assert_holds};
use crate::harness::text;

#[tokio::test]
async fn a_node_is_priced_ordered_found_used_traced_and_released() {
    let (site, tenant, user) = User::of_new_tenant("cli-nodes", json!({"gpus": 24})).await;
    let quoted = user.run("node order h100-8 -n 2 --dry-run").await;
    let estimate = "/api/baremetal-manager/estimate?tenant_id=cli-nodes&flavor=h100-8&count=2";
    let estimate = tenant.admin.get(estimate).await.expect(200);
    assert_holds(&quoted.err, &[&format!("Price: {} USD an hour", text(&estimate["total"]))]);
    assert_eq!(tenant.nodes().await.len(), 0);

    let order =
        "node order H100-8 --name train --idempotency-key once --correlation-id cli-order -o id";
    let ordered = user.run(order).await;
    assert_holds(&ordered.err, &["Price:", "ENROLLING", "JOINING", "ACTIVE"]);
    assert_eq!(user.ok(order).await, ordered.out);
    let id = ordered.out.trim();
    for name in ["train", id, &id[..13], &id[28..]] {
        assert_eq!(user.json(&format!("node show {name}")).await["node_id"], id);
    }
    user.sees("node show train", &["labels.name", "progress.history", "INSTALLING"]).await;
    user.fails("node show trian", 3, "gpuaas node list").await;

    let shell = user.feed("node shell train", "whoami\nexit 3\n").await;
    assert!(shell.code == Some(3) && shell.out.contains("ubuntu\r\n"), "{shell:?}");
    assert_eq!(user.json("node power-off train --yes").await["powered_off"], true);
    assert_eq!(user.json("node power-on train").await["powered_off"], false);
    user.fails("node reboot train --as cell-viewer --yes", 4, "gpuaas whoami").await;

    let refused = user.fails("node order h100-8 -n 3 --correlation-id cli-greed", 6, "gpus").await;
    assert_holds(&refused.err, &["gpuaas quota show", "correlation id: cli-greed"]);
    user.ok("node order h100-8 -n 2 --name pair --no-wait").await;
    user.fails("node show pair", 2, "could be").await;

    let operator = User::operator(&site);
    let traced = operator.awaits("trace cli-order", &["Allocate", "node.active", "LEASED"]).await;
    assert!(traced.find("Allocate") < traced.find("node.active"), "{traced}");
    assert_holds(&user.run("trace cli-order").await.err, &["may not read the machines' histories"]);
    user.fails("trace cli-never", 3, "nothing that you may see").await;

    user.fails("node release train", 9, "add --yes").await;
    user.ok("node protect train").await;
    user.fails("node release train --yes", 5, "is protected").await;
    user.ok("node protect train --off").await;
    assert_eq!(user.json("node release -l name=pair --yes").await.as_array().unwrap().len(), 2);
    assert_eq!(user.ok("node list -o id").await, ordered.out);
    assert_eq!(user.json("node release train --yes").await[0]["state"], "RELEASED");
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn every_format_gives_the_same_node_and_keeps_its_text_inert() {
    const HOSTILE: &str = "=1+1,\u{202e}\"猫\"";
    let (_site, tenant, user) = User::of_new_tenant("cli-formats", json!({})).await;
    let node = tenant.active_node(json!({"labels": {"name": HOSTILE}})).await;
    let id = text(&node["node_id"]);

    assert_eq!(user.json("node list").await, json!([node]));
    let yaml = user.ok("node list -o yaml").await;
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), json!([node]));
    let csv = user.ok("node list -o csv").await;
    let row = csv::Reader::from_reader(csv.as_bytes()).into_records().next().unwrap().unwrap();
    assert_eq!([&row[0], &row[1]], [id, "'=1+1,\\u202e\"猫\""]);
    let table = user.ok("node list").await;
    assert_holds(&table, &["ID        NAME             TENANT", &format!("\n{}  =1+1", &id[28..])]);
    assert!(![yaml, csv, table].concat().contains(['\u{202e}', '\u{1b}']));

    assert_eq!(user.ok("node list --state failed -o json").await, "[]\n");
    tenant.release(&node).await;
}

#[tokio::test]
async fn a_whole_id_stays_within_the_tenant_and_project_that_are_set() {
    let (site, tenant, user) = User::of_new_tenant("cli-scope", json!({})).await;
    let node = tenant.active_node(json!({"project_id": "other", "labels": {"name": "kept"}})).await;
    let (id, operator) = (text(&node["node_id"]), User::operator(&site));
    user.fails(&format!("node release {id} --yes"), 3, "of cli-scope/other lies outside").await;
    operator.fails(&format!("node release {id} -t someone-else --yes"), 3, "lies outside").await;
    operator.fails(&format!("node release {id}"), 9, "of cli-scope/other, and erase").await;
    operator.fails("quota set -t cli-scope -p main --gpus 0", 9, "quota divide main").await;
    user.fails("node order h100-8 -p other --name kept --dry-run", 0, "has that name too").await;
    assert_eq!(tenant.nodes().await[0]["state"], "ACTIVE");
    user.ok(&format!("node release {id} -p other --yes")).await;

    operator.ok("tenant create cli-francs --projects p --currency CHF").await;
    operator
        .fails("node order h100-8 -t cli-francs --dry-run", 0, "not known, since no rate card")
        .await;
}
