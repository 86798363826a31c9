use serde_json::json;

use super::{User, after, finish, lines};
use crate::harness::{Site, alerts::alert, text};

#[tokio::test]
async fn an_operator_looks_after_tenants_quota_and_sites() {
    let site = Site::shared().await;
    let user = User::operator(&site).with("GPUAAS_TENANT", "cli-corp");
    let created =
        user.json("tenant create cli-corp --name 'CLI Corp' --projects lab --gpus 8").await;
    assert_eq!(created["state"], "ACTIVE");
    user.sees("tenant show 'CLI Corp'", &["cli-corp", "default_network_id"]).await;
    user.fails("tenant delete cli-cor --yes", 3, "no tenant").await;
    user.sees("tenant suspend cli-corp --reason unpaid --yes", &["SUSPENDED", "unpaid"]).await;
    user.sees("tenant resume cli-corp", &["ACTIVE"]).await;

    user.ok("project create speech").await;
    user.sees("project rename speech Voices", &["Voices"]).await;
    let quota = user.json("quota set --nodes 4 --gpus unlimited --yes").await;
    assert_eq!(
        [&quota["resources"]["nodes"]["limit"], &quota["resources"]["gpus"]["limit"]],
        [&json!(4), &json!(null)]
    );
    user.sees("quota divide lab --nodes 2 -o csv", &["nodes,,0,4,OK", "nodes,lab,0,2,OK"]).await;
    user.sees("project delete Voices --yes", &["DELETED"]).await;
    user.awaits("audit list --from 1h --action SuspendTenant", &["dev-platform-super-admin", "OK"])
        .await;

    let remote = user.json("site create cli-remote --provider Hoster --org corp").await;
    assert_ne!(user.json("site roll cli-remote --yes").await["otp"], remote["otp"]);
    user.sees("site list", &["cli-remote", "AWAIT_HANDSHAKE"]).await;
    user.ok("site delete cli-remote --yes").await;
    user.fails(&format!("site show {}", text(&remote["site_id"])), 3, "NOT_FOUND").await;
    user.sees("tenant delete cli-corp --yes", &["DELETED"]).await;
}

#[tokio::test]
async fn a_tenant_manages_networks_and_storage() {
    let (_site, _, user) = User::of_new_tenant("cli-walls", json!({})).await;
    user.sees("network create lab --cidr 10.20.0.0/16 --private", &["ACTIVE", "main"]).await;
    user.write("rules.yaml", "- {action: allow, direction: inbound, protocol: TCP, ports: 22}\n");
    user.ok("network firewall lab --rules rules.yaml").await;
    let firewall = user.json("network firewall lab --egress-nat true").await["firewall"].take();
    assert_eq!(
        [&firewall["egress_nat"], &firewall["rules"][0]["ports"]],
        [&json!(true), &json!("22")]
    );
    user.write("rules.yaml", "- direction: inbound\n  action: permit\n");
    user.fails(
        "network firewall lab --rules rules.yaml",
        2,
        "rules.yaml:2: \"permit\" is not allow or deny",
    )
    .await;
    user.sees("network delete lab --yes", &["DELETED"]).await;

    user.sees("storage create data --size 1TB", &["ACTIVE", "1024"]).await;
    user.fails("storage create data --tier small", 5, "CONFLICT").await;
    assert_eq!(user.json("storage resize data --size 20").await["quota_gb"], 20);
    assert_eq!(
        user.json("storage grant data other --write").await["grants"][0]["access"],
        "READ_WRITE"
    );
    assert_eq!(user.json("storage revoke data other --yes").await["grants"], json!([]));
    user.sees("storage delete data --yes", &["DELETING"]).await;
    user.sees("storage restore data", &["ACTIVE"]).await;
    user.sees("storage delete data --purge --yes", &["DELETED"]).await;
    user.sees("storage directory --size 500GB", &["500", "/lustre/cli-walls"]).await;
}

#[tokio::test]
async fn a_nodes_machine_alerts_events_apps_and_bill_can_be_seen() {
    let (site, tenant, user) = User::of_new_tenant("cli-watch", json!({})).await;
    let mut watch = user.start("event watch --type 'node.*' --after start -o json");
    let mut events = lines(&mut watch.stdout);
    let node = tenant.active_node(json!({"labels": {"name": "one"}})).await;
    after(&mut events, "io.gpuaas.node.active").await;
    drop(events);

    let (operator, machine) = (User::operator(&site), text(&node["machine_id"]));
    operator.sees(&format!("machine cordon {machine} --reason noisy"), &["noisy"]).await;
    operator.ok(&format!("machine uncordon {machine}")).await;
    operator.sees(&format!("machine history {machine}"), &["CORDONED", "noisy"]).await;
    operator.sees("machine list --state LEASED", &[machine, "cli-watch"]).await;

    site.intake().await.send(&[alert("CliHot", &node, json!({}))]).await.unwrap();
    user.awaits("alert list --severity critical", &["CliHot", "FIRING"]).await;
    assert!(user.json("alert ack CliHot").await["acknowledged_at"].is_string());

    user.write("app.yaml", include_str!("../../../../../docs/apps/jupyterlab.yaml"));
    user.sees("app publish lab -f app.yaml", &["1.0.0"]).await;
    user.sees("app launch lab --node one", &["RUNNING", "https://"]).await;
    let upgraded = user.json("app upgrade lab --set start_page=/tree --yes").await;
    assert_eq!(upgraded["parameters"]["start_page"], "/tree");
    user.sees("app stop lab --yes", &["STOPPED"]).await;
    user.sees("app delete lab --yes", &["DECOMMISSIONED"]).await;

    // The next event finds that nobody reads any more.
    tenant.release(&node).await;
    let watched = finish(watch).await;
    assert_eq!((watched.code, watched.err.as_str()), (Some(0), ""));
    user.awaits("usage export", &["GPU_HOURS", text(&node["node_id"])]).await;
    user.sees("usage show --from 1h --by flavor", &["h100-8", "(total)"]).await;
    user.sees("usage prices", &["GPU_HOURS", "USD"]).await;
    assert!(user.run("event list --limit 1").await.err.contains("More follow"));
}

#[tokio::test]
async fn api_reaches_any_route() {
    let (_site, _, user) = User::of_new_tenant("cli-api", json!({})).await;
    let members = "api /api/tenants/{tenant_id}/memberships";
    user.write("subject", "ann\r\n");
    let added = format!("{members} -X post -F subject=@subject -F 'roles=[\"Tenant Viewer\"]'");
    let added = user.json(&added).await;
    assert_eq!([&added["subject"], &added["roles"][0]], ["ann", "Tenant Viewer"]);
    let bob = r#"{"subject": "bob", "roles": ["Tenant Viewer"]}"#;
    assert_eq!(user.feed(&format!("{members} --input -"), bob).await.code, Some(0));

    let count = async |line| user.json(line).await["items"].as_array().unwrap().len();
    assert_eq!(count("api '/api/tenants/cli-api/memberships?page_size=1'").await, 1);
    assert_eq!(count("api /api/tenants/cli-api/memberships -F page_size=1 --paginate").await, 2);
    user.fails(&format!("{members}/{} -X DELETE", text(&added["membership_id"])), 9, "--yes").await;
    user.fails(&format!("{members} -f colour=red"), 2, "colour").await;
    user.fails("api /api/nothing", 3, "NOT_FOUND").await;
    user.sees("api /api/metering/export/csv -f tenant_id=cli-api", &["amount", "\r\n"]).await;
}
