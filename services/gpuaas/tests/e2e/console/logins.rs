//! Logging in and out, and what the cookies are worth.

use std::fs;

use loadtest::site::Browser;
use serde_json::json;

use super::{ADMIN, follow, log_in, shows};
use crate::harness::{
    Site, Stack,
    command::{Running, failure, gpuaas},
    eventually, text,
};

fn newcomer(site: &Site) -> Browser {
    Browser::new(site.https(), text(&site.manifest["console"])).unwrap()
}

#[tokio::test]
async fn a_login_counts_only_in_the_browser_that_began_it_and_leads_only_to_our_pages() {
    let site = Site::shared().await;
    let tenant = site.onboard("console-login", json!({})).await;
    let mut browser = newcomer(&site);
    let asked = browser.get("/t/console-login/nodes?show=failed").await.unwrap();
    let start = format!("{}&realm=console-login", asked.header("location"));
    let callback = browser.visit_provider(&start, ADMIN, "").await.unwrap();

    let mut victim = newcomer(&site);
    shows(&victim.get(&callback).await.unwrap(), 400, "began elsewhere");
    victim.visit_provider(&start, ADMIN, "").await.unwrap();
    shows(&victim.get(&callback).await.unwrap(), 400, "began elsewhere");
    let mixed_up = callback.replace("realms%2Fconsole-login", "realms%2Fplatform");
    shows(&browser.clone().get(&mixed_up).await.unwrap(), 400, "another identity provider");
    let mut before = browser.clone();
    assert_eq!(
        browser.get(&callback).await.unwrap().header("location"),
        "/t/console-login/nodes?show=failed"
    );
    shows(&before.get(&callback).await.unwrap(), 400, "invalid_grant");

    for away in [
        "//elsewhere.example",
        "/%5Celsewhere.example",
        "/%09/elsewhere.example",
        "https://elsewhere.example",
    ] {
        let start = format!("/login?realm=console-login&next={away}");
        let callback = victim.visit_provider(&start, ADMIN, "").await.unwrap();
        assert_eq!(victim.get(&callback).await.unwrap().header("location"), "/", "{away}");
    }
    shows(&victim.get("/login?realm=../master").await.unwrap(), 400, "There is no organization");
    let callback = victim.visit_provider("/login?realm=nobody", ADMIN, "").await.unwrap();
    shows(&victim.get(&callback).await.unwrap(), 400, "is no tenant of this cloud");

    let mut forger = browser.clone();
    forger.cookies.get_mut("gpuaas-session.0").unwrap().insert_str(20, "AAAA");
    assert!(forger.get("/").await.unwrap().header("location").starts_with("/login"));
    let me = site
        .operator()
        .await
        .items(&format!("/api/principals?tenant_id={}&subject={ADMIN}", tenant.id))
        .await;
    let disable = format!("/api/principals/{}/disable", text(&me[0]["principal_id"]));
    site.operator().await.post(&disable, &json!({})).await.expect(200);
    eventually("the login to end", || async {
        browser
            .clone()
            .get("/")
            .await
            .unwrap()
            .header("location")
            .starts_with("/login")
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_login_outlasts_its_token_and_ends_at_the_logout() {
    let stack = Stack::start(1, "simulator.delays.login_token = '6s'").await;
    let mut browser = log_in(&stack, "platform", "Platform Super Admin").await;
    let first = browser.clone();
    let (renewed, page) = eventually("a new token", || async {
        let mut browser = first.clone();
        let page = browser.get("/tenants").await.unwrap();
        shows(&page, 200, "No tenants yet");
        (browser.cookies != first.cookies).then_some((browser, page))
    })
    .await;

    browser = renewed;
    shows(&browser.post("/logout", &[]).await.unwrap(), 403, "did not come from");
    let left = browser.post("/logout", &[("csrf", page.input("csrf").unwrap())]).await.unwrap();
    shows(&left, 200, "/protocol/openid-connect/logout?client_id=gpuaas-console");
    let asked = browser.get("/tenants").await.unwrap();
    shows(&follow(&mut browser, &asked).await, 200, "Log in as an operator");
    eventually("a copy of the cookie to be worthless", || async {
        (first.clone().get("/tenants").await.unwrap().status == 303).then_some(())
    })
    .await;
}

#[tokio::test]
async fn over_tls_its_cookies_are_secure_and_without_it_it_stays_on_loopback() {
    let (site, dir, port) =
        (Site::shared().await, tempfile::tempdir().unwrap(), devstack::ports::pick().unwrap());
    let (mut settings, address) =
        (site.settings("console"), format!("127.0.0.1:{}", port.number()));
    let write = |settings: &_| {
        fs::write(dir.path().join("console.toml"), toml::to_string(settings).unwrap()).unwrap()
    };
    let serve = ["serve", "console", "--config", "console.toml"];
    for (key, value) in [
        ("url", json!("http://console.example")),
        ("url", json!("https://console.example/sub")),
        ("embedders", json!(["https://portal.example/; script-src *"])),
    ] {
        let mut bad = settings.clone();
        bad[key] = value;
        write(&bad);
        assert!(
            failure(&gpuaas(dir.path(), &serve, &[]).await)
                .contains(&format!("bad setting `{key}`"))
        );
    }
    settings["listen"] = json!(address);
    settings["tls"] =
        json!({"certificate": site.dir.join("pki/api.pem"), "key": site.dir.join("pki/api.key")});
    write(&settings);
    let mut console = Running::start(dir.path(), &serve, &[]);
    console.await_log("serving", 1).await;

    let mut browser = Browser::new(site.https(), &format!("https://{address}")).unwrap();
    let callback =
        browser.visit_provider("/login?realm=platform", "Platform Super Admin", "").await.unwrap();
    let arrival = browser.get(&callback).await.unwrap();
    assert!(browser.cookies.contains_key("__Host-gpuaas-session.0"), "{arrival:?}");
    for line in arrival.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap()) {
        assert!(
            ["HttpOnly", "Secure", "SameSite=Lax"].iter().all(|flag| line.contains(flag)),
            "{line}"
        );
    }
    let page = browser.get("/sites").await.unwrap();
    let policy = page.header("content-security-policy");
    assert!(
        policy.starts_with("default-src 'none'")
            && policy.contains("frame-ancestors 'none'")
            && !policy.contains("unsafe")
    );
    assert_eq!((page.status, page.header("cache-control")), (200, "no-store"));
    console.stop().await;
}
