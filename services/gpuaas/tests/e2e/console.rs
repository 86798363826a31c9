//! The console over plain HTTP. The interop suite has it in a real browser.

mod forms;
mod logins;
mod operators;
mod routes;

use std::collections::BTreeSet;

use loadtest::site::{Browser, Shown};
use serde_json::json;

use crate::harness::{Site, apps::manifest};

const ADMIN: &str = "Tenant Administrator";
const MARKUP: &str = r#"<img src=x onerror="alert(1)">"#;

async fn log_in(site: &Site, realm: &str, role: &str) -> Browser {
    let project = if role.starts_with("Cell") { "main" } else { "" };
    Browser::logged_in(&site.inner, realm, role, project).await.unwrap()
}

async fn operator(site: &Site) -> Browser {
    log_in(site, "platform", "Platform Super Admin").await
}

#[track_caller]
fn shows(page: &Shown, status: u16, words: &str) {
    assert!(
        page.status == status && page.html.contains(words),
        "no {status} with {words:?}: {page:#?}"
    );
}

/// Opens a form, and sends it with `fields` beside its hidden ones.
async fn submit(browser: &mut Browser, path: &str, fields: &[(&str, &str)]) -> Shown {
    let form = browser.get(path).await.unwrap();
    shows(&form, 200, "<form class=\"stack\"");
    let hidden = ["csrf", "once"].map(|name| (name, form.input(name).unwrap()));
    browser.post(path, &[&hidden, fields].concat()).await.unwrap()
}

/// The page that a form's answer leads to.
async fn follow(browser: &mut Browser, answer: &Shown) -> Shown {
    assert_eq!(answer.status, 303, "{}", answer.html);
    browser.get(answer.header("location")).await.unwrap()
}

/// Follows every link below `home`, and gives the pages that it reached.
async fn crawl(browser: &mut Browser, home: &str) -> Vec<(String, Shown)> {
    let (mut seen, mut due, mut pages) = (BTreeSet::new(), vec![home.to_owned()], Vec::new());
    while let Some(path) = due.pop() {
        // Only the site of these tests that has Prometheus can draw GPUs.
        if path.contains("/gpus") || !seen.insert(path.clone()) {
            continue;
        }
        let page = browser.get(&path).await.unwrap();
        assert!(
            page.status == 200 && !page.html.contains(r#"role="alert""#),
            "{path}: {}",
            page.html
        );
        let links = Vec::from_iter(page.attributes("href").chain(page.attributes("src")));
        let is_local =
            |link: &&String| link.starts_with(['/', '?', '#']) || link.contains("/apps/");
        assert_eq!(links.iter().find(|link| !is_local(link)), None, "on {path}");
        let relative = |link: &&String| link.starts_with('/') && !link.starts_with(home);
        let known = ["/assets/", "/reference"];
        assert_eq!(
            links
                .iter()
                .filter(relative)
                .find(|it| *it != "/" && !known.iter().any(|k| it.starts_with(k))),
            None,
            "on {path}"
        );
        due.extend(links.into_iter().filter(|link| link.starts_with(home)));
        pages.push((path, page));
    }
    pages
}

#[tokio::test]
async fn every_link_that_a_role_is_offered_opens_and_shows_markup_as_text() {
    let site = Site::shared().await;
    let tenant = site.onboard("console-links", json!({"gpus": 20})).await;
    let rename = json!({"name": MARKUP});
    site.operator().await.patch("/api/tenants/console-links", &rename).await.expect(200);
    tenant.admin.patch("/api/tenants/console-links/projects/main", &rename).await.expect(200);
    let node = tenant.active_node(json!({"labels": {"note": MARKUP}})).await;
    let app = tenant.published("web", &manifest(json!({"description": MARKUP}))).await;
    tenant.running(&app, &node, json!({"parameters": {"greeting": MARKUP}})).await;
    let wish = json!({"worker_count": 1, "control_plane_flavor": "cpu-32"});
    let cluster = tenant.active_cluster(&site, wish).await;

    for (role, forms, least) in [
        (ADMIN, true, 30),
        ("Cell VM Admin", true, 20),
        ("Cell Viewer", false, 12),
        ("Tenant Billing Admin", false, 5),
    ] {
        let pages = crawl(&mut log_in(&site, &tenant.id, role).await, "/t/console-links").await;
        assert!(pages.len() >= least, "{role} reached only {} pages", pages.len());
        assert_eq!(pages.iter().any(|(_, page)| page.input("once").is_some()), forms, "{role}");
        for (path, page) in &pages {
            assert!(!page.html.contains("<img src=x"), "{path}");
        }
        shows(&pages[0].1, 200, "&lt;img src=x");
        // 16 of 20 GPUs are at the first mark.
        shows(&pages[0].1, 200, r#"class="gauge warn""#);
    }

    let mut admin = log_in(&site, &tenant.id, ADMIN).await;
    let page = format!("/t/console-links/clusters/{}", cluster.id);
    shows(
        &submit(&mut admin, &format!("{page}/scale"), &[("worker_count", "2")]).await,
        422,
        "Over quota",
    );
    shows(
        &submit(&mut admin, &format!("{page}/delete"), &[("confirm", "other")]).await,
        400,
        "“train”",
    );
    assert_eq!(
        submit(&mut admin, &format!("{page}/delete"), &[("confirm", "train")]).await.status,
        303
    );
    cluster.await_state("RELEASED").await;
    tenant.release(&node).await;
}

#[tokio::test]
async fn the_reference_has_a_page_for_each_route_and_schema() {
    let site = Site::shared().await;
    let mut browser = operator(&site).await;
    let document = site.portal().get("/openapi.json").await.expect(200);
    let index = browser.get("/reference").await.unwrap();
    let methods = document["paths"]
        .as_object()
        .unwrap()
        .values()
        .flat_map(|it| it.as_object().unwrap().values());
    for operation in methods {
        shows(
            &index,
            200,
            &format!("href=\"/reference/{}\"", operation["operationId"].as_str().unwrap()),
        );
    }
    let allocate = browser.get("/reference/Allocate").await.unwrap();
    shows(&allocate, 200, "os_image");
    shows(&allocate, 200, r#"href="/reference/schemas/Node""#);
    shows(
        &browser.get("/reference/schemas/NodeState").await.unwrap(),
        200,
        "<code>PROVISIONING</code>",
    );
    let found = browser.get("/reference?q=volume+resize").await.unwrap();
    assert!(found.html.contains("ResizeVolume") && !found.html.contains("ListNodes"));
    shows(&browser.get("/reference/Nothing").await.unwrap(), 404, "no such page");
}
