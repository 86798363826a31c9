//! An operator's day: a fault, its repair, work that hangs, and letters that did not arrive.

use std::fs;

use loadtest::site::{Browser, Shown};
use rustix::process::Signal;
use serde_json::json;

use super::{MARKUP, follow, operator, shows, submit};
use crate::harness::{Stack, alerts::alert, eventually, text};

async fn await_page(browser: &Browser, path: &str, words: &str) -> Shown {
    eventually(&format!("{words} on {path}"), || async {
        Some(browser.clone().get(path).await.unwrap()).filter(|page| page.html.contains(words))
    })
    .await
}

/// Presses the page's first button whose path ends so.
async fn press(browser: &mut Browser, page: &Shown, end: &str) -> Shown {
    let action = page.attributes("action").find(|path| path.ends_with(end)).unwrap();
    let answer = browser.post(&action, &[("csrf", page.input("csrf").unwrap())]).await.unwrap();
    follow(browser, &answer).await
}

#[tokio::test]
async fn an_operator_sees_trouble_and_acts_on_it() {
    let stack = Stack::start(3, "alert-relay.delivery = { first_backoff = '10ms', max_backoff = '10ms', probe_every = '1h' }").await;
    let (mut browser, api) = (operator(&stack).await, stack.operator().await);
    let wish = [("tenant_id", "globex"), ("name", "Globex"), ("projects", "a\r\nb"), ("gpus", "8")];
    submit(&mut browser, "/tenants/new", &wish).await;
    api.await_state("/api/tenants/globex", "ACTIVE").await;
    submit(&mut browser, "/t/globex/quota", &[("gpus", ""), ("nodes", "3")]).await;
    let quota = api.get("/api/metering/quota/globex").await.expect(200)["resources"].take();
    assert_eq!((&quota["gpus"]["limit"], &quota["nodes"]["limit"]), (&json!(null), &json!(3)));
    let site = [
        ("site_id", "0b5f3c1e-7a42-4d19-9c60-2e8d1f4a7b93"),
        ("name", "north"),
        ("provider", "p"),
        ("fc_org", "o"),
    ];
    let added = submit(&mut browser, "/sites/new", &site).await;
    shows(&follow(&mut browser, &added).await, 200, "Show the password");

    let tenant = stack.onboard("acme", json!({})).await;
    stack.subscribe(&tenant.admin, (503, "down"), json!({"event_types": ["node.active"]})).await;
    let node = tenant.active_node(json!({})).await;
    let (leased, spare) = (text(&node["machine_id"]), "/machines/m00001");
    stack.intake().await.send(&[alert("GpuHot", &node, json!({}))]).await.unwrap();
    await_page(
        &browser,
        "/racks",
        &format!(r#"class="cell LEASED critical" href="/machines/{leased}""#),
    )
    .await;
    let alerts = browser.get("/alerts").await.unwrap();
    shows(&press(&mut browser, &alerts, "/acknowledge").await, 200, "GpuHot is acknowledged");

    for (action, state) in [
        ("cordon", "CORDONED"),
        ("uncordon", "AVAILABLE"),
        ("quarantine", "QUARANTINED"),
        ("restore", "AVAILABLE"),
    ] {
        await_page(&browser, spare, &format!("{spare}/{action}")).await;
        assert_eq!(
            submit(&mut browser, &format!("{spare}/{action}"), &[("reason", MARKUP)]).await.status,
            303
        );
        await_page(&browser, "/racks", &format!(r#"cell {state}" href="{spare}""#)).await;
    }
    let history = browser.get(spare).await.unwrap().html;
    let at = |event: &str| history.find(&format!("<td>{event}</td>")).unwrap();
    assert!(at("Quarantined") < at("Cordoned") && history.contains("&lt;img src=x"));
    await_page(&browser, "/audit?action=CordonMachine&from=2020-01-01T00:00", "m00001").await;
    shows(&browser.get("/audit?from=noon").await.unwrap(), 400, r#"value="noon""#);

    let letters = await_page(&browser, "/dead-letters", "node.active").await;
    shows(&press(&mut browser, &letters, "/replay").await, 200, "Sending 1 letter again");

    // Only now, since so short a deadline would fail all that came before.
    let mut settings = stack.settings("baremetal-manager");
    settings["deadlines"]["other"] = json!("1s");
    fs::write(stack.dir.join("config/baremetal-manager.toml"), toml::to_string(&settings).unwrap())
        .unwrap();
    stack.restart("baremetal-manager", Signal::TERM).await;
    await_page(&browser, "/overdue", "Nothing is overdue").await;
    stack.break_device("maas", "down").await;
    tenant.admin.release(&node, json!({})).await.expect(202);
    await_page(&browser, "/overdue", "MAAS is not answering").await;

    let outage = stack.take_down("network-manager");
    let capacity = await_page(&browser, "/capacity", "A service is not answering").await;
    shows(&capacity, 200, "h100-8");
    outage.end().await;
}
