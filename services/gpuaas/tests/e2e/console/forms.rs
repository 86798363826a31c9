//! What forms do, and whom they refuse.

use serde_json::json;

use super::{ADMIN, follow, log_in, shows, submit};
use crate::harness::{
    Site,
    apps::{INSTANCES, manifest, path},
    text,
};

const ORDER: [(&str, &str); 3] =
    [("flavor", "h100-8"), ("os_image", "ubuntu-24.04"), ("project_id", "main")];

#[tokio::test]
async fn an_order_shows_its_price_keeps_what_was_typed_and_counts_once() {
    let site = Site::shared().await;
    let tenant = site.onboard("console-orders", json!({"nodes": 1})).await;
    let (mut browser, new) =
        (log_in(&site, &tenant.id, ADMIN).await, "/t/console-orders/nodes/new");
    let with = |more: &[(&'static str, &'static str)]| [&ORDER, more].concat();

    shows(
        &submit(&mut browser, new, &with(&[("count", "3"), ("preview", "")])).await,
        200,
        "72.00",
    );
    // Two workers and the control plane share the one committed node, and the cluster has a rate.
    let card = json!({
        "tenant_id": tenant.id, "currency": "USD", "effective_from": chrono::Utc::now(), "effective_to": "2100-01-01",
        "commitments": [{"flavor": "h100-8", "nodes": 1, "price": "10"}],
    });
    site.operator().await.put("/api/metering/rate-cards/console-orders", &card).await.expect(200);
    let cluster = [("worker_count", "2"), ("control_plane_flavor", "h100-8"), ("preview", "")];
    shows(&submit(&mut browser, "/t/console-orders/clusters/new", &cluster).await, 200, "48.10");

    let refused =
        submit(&mut browser, new, &with(&[("count", "2"), ("labels", "team=vision")])).await;
    for words in ["Over quota", "Correlation id", ">team=vision</textarea>"] {
        shows(&refused, 422, words);
    }
    shows(&submit(&mut browser, new, &with(&[("labels", "team")])).await, 400, "is not KEY=VALUE");
    shows(
        &submit(&mut browser, new, &with(&[("count", "many")])).await,
        400,
        "“many” is not a number",
    );
    assert_eq!(tenant.nodes().await.len(), 0);

    let hidden = ["csrf", "once"].map(|name| (name, refused.input(name).unwrap()));
    let form = [&with(&[("labels", " team = vision\r\n\r\nrun=7")])[..], &hidden].concat();
    let (first, again) =
        (browser.post(new, &form).await.unwrap(), browser.post(new, &form).await.unwrap());
    assert_eq!(first.header("location"), again.header("location"));
    shows(&follow(&mut browser, &first).await, 200, "You have ordered 1 node.");
    assert!(!follow(&mut browser, &first).await.html.contains("You have ordered"));
    let nodes = tenant.nodes().await;
    assert_eq!((nodes.len(), &nodes[0]["labels"]), (1, &json!({"team": "vision", "run": "7"})));
    tenant.release(&nodes[0]).await;
}

#[tokio::test]
async fn no_form_works_for_a_viewer_another_site_or_another_tenant() {
    let site = Site::shared().await;
    let (tenant, _) = tokio::join!(
        site.onboard("console-walls", json!({})),
        site.onboard("console-other", json!({}))
    );
    let node = tenant.active_node(json!({})).await;
    let page = format!("/t/console-walls/nodes/{}", text(&node["node_id"]));
    let release = format!("{page}/release");
    let (mut admin, mut viewer) =
        (log_in(&site, &tenant.id, ADMIN).await, log_in(&site, &tenant.id, "Tenant Viewer").await);
    let mut stranger = log_in(&site, "console-other", ADMIN).await;
    let mut tokens = Vec::new();
    for browser in [&mut admin, &mut viewer, &mut stranger] {
        tokens.push(browser.get("/nowhere").await.unwrap().input("csrf").unwrap().to_owned());
    }

    shows(&viewer.post(&release, &[("csrf", &tokens[1])]).await.unwrap(), 403, "nodes.release");
    shows(&stranger.post(&release, &[("csrf", &tokens[2])]).await.unwrap(), 404, "Not found");
    shows(&stranger.get(&page.replace("walls", "other")).await.unwrap(), 404, "Not found");
    shows(&stranger.get("/t/console-walls/nodes").await.unwrap(), 403, "Not allowed");
    shows(&admin.get("/racks").await.unwrap(), 403, "Not allowed");
    for form in [&[][..], &[("csrf", "")], &[("csrf", &tokens[1])]] {
        shows(&admin.post(&release, form).await.unwrap(), 403, "did not come from");
    }
    let form = [("csrf", &tokens[0])];
    let foreign = admin.send(&release, |http, url| {
        http.post(url).form(&form).header("origin", "http://127.0.0.1:1")
    });
    shows(&foreign.await.unwrap(), 403, "did not come from");
    assert_eq!(admin.get(&format!("{release}?csrf={}", tokens[0])).await.unwrap().status, 200);
    assert_eq!(tenant.nodes().await[0]["state"], "ACTIVE");

    assert_eq!(submit(&mut admin, &release, &[]).await.header("location"), page);
    tenant.admin.await_node(&node, "RELEASED").await;
}

#[tokio::test]
async fn a_launch_form_has_a_fitting_field_for_each_parameter() {
    let site = Site::shared().await;
    let tenant = site.onboard("console-apps", json!({})).await;
    let node = tenant.active_node(json!({})).await;
    let secret = tenant.secret(json!({"name": "hub", "value": "s3cret"})).await;
    let properties = json!({
        "greeting": {"type": "string", "title": "What it says"},
        "name": {"enum": ["a", 7], "default": "a"},
        "loud": {"type": "boolean"},
        "tries": {"type": "integer", "minimum": 2, "default": 3},
        "tags": {"type": "array"},
    });
    let parameters = json!({"type": "object", "required": ["greeting"], "properties": properties});
    let app = tenant.published("web", &manifest(json!({"parameters": parameters}))).await;
    let mut browser = log_in(&site, &tenant.id, "Cell Administrator").await;
    let launch = format!("/t/console-apps/apps/catalog/{}", text(&app["app_id"]));

    let form = browser.get(&launch).await.unwrap();
    for field in [
        "What it says",
        r#"value="3" min="2""#,
        r#"<option value="true">Yes"#,
        ">hub</option>",
        "Storage: data",
    ] {
        shows(&form, 200, field);
    }
    let mut fields = vec![
        ("parameter.tags", "[1,"),
        ("parameter.greeting", "42"),
        ("parameter.name", "7"),
        ("parameter.loud", "false"),
        ("parameter.tries", ""),
        ("secret.token", text(&secret["secret_id"])),
        ("node_id", text(&node["node_id"])),
        ("project", "main"),
        ("version", "1"),
        ("name", "mine"),
        ("gpus", "2"),
    ];
    shows(&submit(&mut browser, &launch, &fields).await, 400, "tags: this is not JSON");
    fields[0].1 = "[1]";
    let launched = submit(&mut browser, &launch, &fields).await;
    shows(&follow(&mut browser, &launched).await, 200, "mine is being launched");
    let instance = &tenant.admin.items(INSTANCES).await[0];
    assert_eq!(
        instance["parameters"],
        json!({"greeting": "42", "name": 7, "loud": false, "tries": 3, "tags": [1]})
    );
    assert_eq!(
        (&instance["secrets"]["token"], &instance["gpus"]),
        (&secret["secret_id"], &json!([0, 1]))
    );

    tenant.admin.await_state(&path(instance), "RUNNING").await;
    submit(&mut browser, &format!("{}/stop", launched.header("location")), &[]).await;
    tenant.admin.await_state(&path(instance), "STOPPED").await;
    tenant.release(&node).await;
}
