//! The console in headless Chromium, which Playwright drives.

use serde_json::json;

use crate::{harness::Stack, tools};

#[tokio::test]
async fn a_person_orders_watches_and_releases_a_node_and_a_viewer_cannot() {
    let portal = devstack::ports::pick().unwrap();
    let settings = format!(
        "prometheus.interval = '2s'\nconsole.embedders = ['http://localhost:{}']",
        portal.number()
    );
    let stack = Stack::start(2, &settings).await;
    let tenant = stack.onboard("acme", json!({})).await;
    let name = json!({"name": "<script>document.title='run'</script><b>Acme</b>"});
    stack.operator().await.patch("/api/tenants/acme", &name).await.expect(200);
    let token = stack.project_token(&tenant, "main", "Cell Viewer").await;

    let mut script = tools::python("browser.py");
    script.arg(tools::path("chromium")).arg(&stack.dir).args([portal.number().to_string(), token]);
    // Chromium keeps its caches there.
    tools::run_at_length(script.env("HOME", &stack.dir)).await.succeeded();

    let nodes = tenant.nodes().await;
    assert_eq!((nodes.len(), &nodes[0]["state"]), (1, &json!("RELEASED")));
    assert_eq!(nodes[0]["labels"], json!({"note": "<img src=x onerror=alert(1)>"}));
}
