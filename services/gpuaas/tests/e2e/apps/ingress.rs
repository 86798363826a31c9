use futures::future::join_all;
use reqwest::{RequestBuilder, Upgraded};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::onboard;
use crate::harness::{
    Site, Stack, Tenant,
    apps::{INSTANCES, endpoint, manifest, path},
    eventually,
    terminal::UPGRADE,
    text,
};

/// An instance, and the URL of its endpoint `web`.
async fn serving(tenant: &Tenant, manifest: Value, fields: Value) -> (Value, String) {
    let (node, app) =
        (tenant.active_node(json!({})).await, tenant.published("web", &manifest).await);
    let instance = tenant.running(&app, &node, fields).await;
    let url = text(&endpoint(&instance, "web")["url"]).to_owned();
    (instance, url)
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn echo(request: RequestBuilder) -> Value {
    let reply = request.send().await.unwrap();
    let (status, body) = (reply.status(), reply.text().await.unwrap());
    assert_eq!(status, 200, "{body}");
    body.parse().unwrap()
}

async fn open(site: &Site, url: &str, token: &str) -> Upgraded {
    let request = site.visitor().http1_only().build().unwrap().get(url).bearer_auth(token);
    let request =
        UPGRADE.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let mut socket = request.send().await.unwrap().upgrade().await.unwrap();
    socket.write_u32(7).await.unwrap();
    assert_eq!(socket.read_u32().await.unwrap(), 7);
    socket
}

async fn await_closing(mut socket: Upgraded) {
    let end = tokio::time::timeout(std::time::Duration::from_mins(1), socket.read_u8()).await;
    assert!(end.expect("it stays open").is_err());
}

#[tokio::test]
async fn an_app_gets_trusted_headers_and_none_of_the_callers_credentials() {
    let (site, tenant) = onboard("headers").await;
    let (instance, url) = serving(&tenant, manifest(json!({})), json!({})).await;
    let token = site.project_token(&tenant, "main", "Cell VM Admin").await;
    let (id, http) = (text(&instance["instance_id"]), site.visitor().http1_only().build().unwrap());

    let forged = [
        ("x-gpuaas-principal", "forged"),
        ("X-GPUaaS-Admin", "forged"),
        ("x_gpuaas_tenant", "forged"),
        ("x-forwarded-for", "forged"),
        ("proxy-authorization", "forged"),
        ("connection", "x-gpuaas-tenant"),
        ("sec-websocket-protocol", &format!("chat, bearer.{token}")),
        ("cookie", "theme=dark"),
    ];
    let request =
        http.post(format!("{url}a/b?c=%20d")).bearer_auth(&token).body("x".repeat(3 << 20));
    let seen =
        echo(forged.iter().fold(request, |request, &(name, value)| request.header(name, value)))
            .await;
    assert_eq!((&seen["path"], text(&seen["body"]).len()), (&json!("/a/b?c=%20d"), 3 << 20));
    let headers = &seen["headers"];
    assert!(
        !headers.to_string().contains("forged") && !headers.to_string().contains(&token),
        "{headers}"
    );
    let names = [
        "x-gpuaas-tenant",
        "x-gpuaas-projects",
        "x-gpuaas-instance",
        "cookie",
        "sec-websocket-protocol",
    ];
    assert_eq!(
        names.map(|name| text(&headers[name])),
        ["headers", "main", id, "theme=dark", "chat"]
    );
    tenant
        .admin
        .get(&format!("/api/principals/{}", text(&headers["x-gpuaas-principal"])))
        .await
        .expect(200);

    let cookies = ["own=1", "__Host-gpuaas=planted", "wide=1; Domain=example.com"];
    let request = cookies
        .iter()
        .fold(http.get(&url).bearer_auth(&token), |it, &cookie| it.header("x-set-cookie", cookie));
    assert_eq!(
        Vec::from_iter(request.send().await.unwrap().headers().get_all("set-cookie")),
        ["own=1"]
    );

    let page = site.visitor().build().unwrap();
    // More than a node carries at once, so each must give its place back.
    for _ in 0..5 {
        let seen =
            join_all((0..40).map(|n| echo(page.get(format!("{url}{n}")).bearer_auth(&token))))
                .await;
        assert!(seen.iter().enumerate().all(|(n, it)| it["path"] == format!("/{n}")));
    }

    let (viewer, neighbour) = (
        site.project_token(&tenant, "main", "Cell Viewer").await,
        site.project_token(&tenant, "other", "Cell Administrator").await,
    );
    let (origin, api) = (url.split("/apps/").next().unwrap(), text(&site.manifest["api"]));
    for (request, expected) in [
        (http.get(&url), 401),
        (http.get(&url).bearer_auth(viewer), 403),
        (http.get(&url).bearer_auth(neighbour), 404),
        (http.get(url.replace("/web/", "/admin/")).bearer_auth(&token), 404),
        (http.get(&url).bearer_auth(&token).header("host", "another.example.com"), 404),
        (http.get(url.trim_end_matches('/')), 308),
        (http.get(format!("{origin}{INSTANCES}")).bearer_auth(&token), 404),
    ] {
        assert_eq!(status(request).await, expected);
    }
    assert_ne!(origin, api);
    assert_eq!(site.portal().bearing(&token).get(&url[origin.len()..]).await.status, 404);
}

#[tokio::test]
async fn a_browser_logs_in_and_its_cookie_is_good_for_nothing_else() {
    let (site, tenant) = onboard("browsing").await;
    let mut whole = manifest(json!({}));
    whole["endpoints"]["web"]["proxy"] = json!({"base_url_mode": "platform_path"});
    let (_, url) = serving(&tenant, whole, json!({})).await;
    let (token, http) = (
        site.project_token(&tenant, "main", "Cell VM Admin").await,
        site.visitor().build().unwrap(),
    );
    let origin = url.split("/apps/").next().unwrap();

    let page = http
        .get(&url)
        .header("sec-fetch-dest", "document")
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let action = format!("{origin}{}", page.split('"').nth(1).unwrap());
    let log_in = |action: &str, token: &str| http.post(action).form(&[("access_token", token)]);
    assert_eq!(
        status(log_in(&action, &site.project_token(&tenant, "other", "Cell VM Admin").await)).await,
        404
    );
    assert_eq!(
        status(log_in(&action, &token).header("origin", "https://elsewhere.example")).await,
        403
    );
    assert_eq!(
        status(log_in(&action.replace("127.0.0.1%3A", "elsewhere.example%3A"), &token)).await,
        400
    );
    let reply = log_in(&action, &token).header("origin", origin).send().await.unwrap();
    assert_eq!(
        (reply.status().as_u16(), reply.headers()["location"].to_str().unwrap()),
        (303, &*url)
    );
    let (cookie, attributes) =
        reply.headers()["set-cookie"].to_str().unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; Secure; HttpOnly; SameSite=Lax");

    let visit = || {
        http.post(format!("{url}tree"))
            .header("cookie", format!("a=1; {cookie}"))
            .header("authorization", "token own")
    };
    let seen = echo(visit().header("origin", origin)).await;
    assert_eq!(
        (text(&seen["path"]), text(&seen["headers"]["cookie"])),
        (&*format!("{}tree", &url[origin.len()..]), "a=1")
    );
    assert_eq!(status(visit().header("origin", "https://elsewhere.example")).await, 403);
    assert_eq!(status(visit().header("sec-fetch-site", "same-site")).await, 403);
    let secret = cookie.split_once('=').unwrap().1;
    site.portal().bearing(secret).get(INSTANCES).await.refused(403, "FORBIDDEN", "allowlist");
    assert_eq!(status(log_in(&action, secret)).await, 403);

    let principal = text(&seen["headers"]["x-gpuaas-principal"]);
    tenant.admin.post(&format!("/api/principals/{principal}/logout"), &json!({})).await.expect(200);
    eventually("the login to end", || async { (status(visit()).await == 401).then_some(()) }).await;
    let other = site.project_token(&tenant, "main", "Cell Administrator").await;
    echo(http.get(&url).header("cookie", cookie).bearer_auth(other)).await;
}

#[tokio::test]
async fn what_is_open_ends_with_the_callers_access_or_with_its_route() {
    let stack = Stack::start_replicated(2, 1, "").await;
    let tenant = stack.onboard("stale", json!({})).await;
    let (instance, url) = serving(&tenant, manifest(json!({})), json!({"tenant_wide": true})).await;
    let (admin, own, http) = (&tenant.admin, path(&instance), stack.visitor().build().unwrap());
    let get = async |token: &str| status(http.get(&url).bearer_auth(token)).await;
    let route = "GET /api/apps/instances/{instance_id}/endpoints/{name}";
    let key = tenant.account("main", "client", "API_KEY", &[route]).await;
    let (member, machine) =
        (stack.project_token(&tenant, "main", "Cell VM Admin").await, text(&key["secret"]));

    let guest = stack.project_token(&tenant, "other", "Cell Administrator").await;
    let (attachment, guests) =
        (format!("{own}/attachments/stale/other"), stack.portal().bearing(&guest));
    guests.put(&attachment, &json!({})).await.refused(403, "FORBIDDEN", "apps.share");
    admin.put(&attachment, &json!({})).await.expect(200);
    assert_eq!(
        echo(http.get(&url).bearer_auth(&guest)).await["headers"]["x-gpuaas-projects"],
        "other"
    );
    let [shown] = &guests.items(INSTANCES).await[..] else { panic!("it is not listed") };
    assert_eq!(
        [&shown["node_id"], &shown["project_id"], &shown["endpoints"][0]["url"]],
        ["", "", &url]
    );
    guests.delete(&own).await.refused(403, "FORBIDDEN", "an attached project");

    let (guests, machines, mut members) = tokio::join!(
        open(&stack, &url, &guest),
        open(&stack, &url, machine),
        open(&stack, &url, &member)
    );
    admin.delete(&attachment).await.expect(200);
    admin
        .post(&format!("/api/principals/{}/disable", text(&key["account_id"])), &json!({}))
        .await
        .expect(200);
    tokio::join!(await_closing(guests), await_closing(machines));
    assert_eq!((get(&guest).await, get(machine).await), (404, 401));
    members.write_u32(8).await.unwrap();
    assert_eq!(members.read_u32().await.unwrap(), 8);

    admin.bring(&instance, "restart", "RUNNING").await;
    await_closing(members).await;
    assert_eq!(get(&member).await, 200);
    admin.bring(&instance, "stop", "STOPPED").await;
    assert_eq!(get(&member).await, 409);
    admin.bring(&instance, "start", "RUNNING").await;

    let socket = open(&stack, &url, &member).await;
    stack.operator().await.post("/api/tenants/stale/suspend", &json!({})).await.expect(200);
    await_closing(socket).await;
    assert_eq!(get(&member).await, 409);
}
