//! `gpuaas serve --check`, and production mode.

use std::{fs, path::Path};

use devstack::ports;
use domain::Service;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::harness::{
    Api, Site,
    command::{Running, failure, gpuaas, success},
    eventually, text,
};

fn random_key() -> String {
    store::Sealer::generate_key().unwrap().expose_secret().to_owned()
}

/// A child's settings in production mode, with keys of its own and the certificates in `dir/pki`.
fn for_production(site: &Site, child: &str, dir: &Path) -> Value {
    fn renew(value: &mut Value, dev_pki: &str, pki: &str) {
        match value {
            Value::Object(table) => table.values_mut().for_each(|it| renew(it, dev_pki, pki)),
            Value::String(it) if it.starts_with("whsec_") => {
                *it = format!("whsec_{}", random_key())
            }
            Value::String(it) if it.starts_with("DevModeOnly") => *it = random_key(),
            Value::String(it) => *it = it.replace(dev_pki, pki).replace("sim-", "own-"),
            _ => {}
        }
    }
    let (mut settings, dev_pki) = (site.settings(child), site.dir.join("pki"));
    renew(&mut settings, dev_pki.to_str().unwrap(), dir.join("pki").to_str().unwrap());
    let section = if child == "console" { &mut settings } else { &mut settings["mesh"] };
    section["production"] = true.into();
    settings
}

fn write(dir: &Path, child: &str, settings: &Value) -> String {
    let file = format!("{child}.toml");
    fs::write(dir.join(&file), toml::to_string(settings).unwrap()).unwrap();
    file
}

#[tokio::test]
async fn production_mode_refuses_each_of_dev_modes_keys() {
    let (site, dir) = (Site::shared().await, tempfile::tempdir().unwrap());
    let dir = dir.path();
    success(&gpuaas(dir, &["pki", "init"], &[]).await);
    let check = async |child: &str, settings: &Value| {
        gpuaas(dir, &["serve", child, "--check", "-c", &write(dir, child, settings)], &[]).await
    };
    // The stack has all these ports, so this also shows that none is opened.
    for child in Service::ALL.iter().map(|it| it.name()).chain(["console"]) {
        assert!(success(&check(child, &for_production(&site, child, dir)).await).contains("valid"));
    }
    success(&check("alert-relay", &site.settings("alert-relay")).await);

    for (child, key) in [
        ("edge", "mesh.pki_dir"),
        ("site-manager", "database.sealing_key"),
        ("alert-relay", "portal.webhook_secret"),
        ("alert-relay", "portal.token"),
        ("alert-relay", "destinations.ca_file"),
        ("baremetal-manager", "maas.api_key"),
        ("network-manager", "ndfc.password"),
        ("orbiter-auth", "keycloak.client_secret"),
        ("console", "cookies.sealing_key"),
        ("console", "api.ca_file"),
    ] {
        let (mut settings, (section, name)) =
            (for_production(&site, child, dir), key.split_once('.').unwrap());
        settings[section][name] = site.settings(child)[section][name].take();
        let error = failure(&check(child, &settings).await);
        assert!(error.contains(&format!("`{key}`: production mode refuses")), "{error}");
        let value = text(&settings[section][name]);
        assert!(value.starts_with('/') || !error.contains(value), "{error}");
    }

    let dev_key = site.settings("site-manager")["database"]["sealing_key"].take();
    for (section, name, value, cause) in [
        ("database", "old_sealing_keys", json!([dev_key]), "dev mode made this key"),
        ("database", "sealing_key", json!("A".repeat(43) + "="), "placeholder"),
        ("database", "sealing_key", json!("short"), "32 bytes"),
        ("database", "url", json!("mongodb+srv://db.invalid/x"), "not supported"),
        ("reconcile", "saboteur", json!("127.0.0.1:1"), "production mode refuses"),
        ("burn_in", "level", json!(9), "from 1 to 4"),
    ] {
        let mut settings = for_production(&site, "baremetal-manager", dir);
        settings[section][name] = value;
        let error = failure(&check("baremetal-manager", &settings).await);
        assert!(error.contains(&format!("`{section}.{name}")) && error.contains(cause), "{error}");
    }
    let error = failure(&check("simulator", &json!({"mesh": {"production": true}})).await);
    assert!(error.contains("production mode refuses to serve the simulator"), "{error}");
}

#[tokio::test]
async fn production_modes_drivers_refuse_the_simulator() {
    let (site, dir) = (Site::shared().await, tempfile::tempdir().unwrap());
    let (dir, nobody, console) = (dir.path(), ports::pick().unwrap(), ports::pick().unwrap());
    success(&gpuaas(dir, &["pki", "init"], &[]).await);
    let at = |port: &ports::Port| format!("127.0.0.1:{}", port.number());
    let start = |child: &str, settings: &Value| {
        Running::start(dir, &["serve", child, "-c", &write(dir, child, settings)], &[])
    };
    // Apart from the stack, but for its simulator and its MongoDB server.
    let apart = async |child: &str| {
        let mut settings = for_production(&site, child, dir);
        let url = text(&settings["database"]["url"]);
        settings["database"]["url"] = match url.starts_with("mongodb") {
            true => url.replace('?', "_in_production?").into(),
            false => devstack::testing::postgres().await.into(),
        };
        let mesh = &mut settings["mesh"];
        (mesh["listen"], mesh["admin_listen"]) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
        mesh["peers"].as_object_mut().unwrap().values_mut().for_each(|it| *it = at(&nobody).into());
        if child == "baremetal-manager" {
            settings["agents"]["listen"] = "127.0.0.1:0".into();
            settings.as_object_mut().unwrap().remove("discovery");
        }
        settings
    };
    let refusal = |device| format!(r#"production mode refuses the simulator","device":"{device}"#);

    start("storage-plugin", &apart("storage-plugin").await).await_log(&refusal(""), 1).await;

    // The simulator signs any token for anyone.
    let (auth_port, api) = (ports::pick().unwrap(), ports::pick().unwrap());
    let mut settings = apart("orbiter-auth").await;
    settings["mesh"]["listen"] = at(&auth_port).into();
    let (auth, mut mesh) = (start("orbiter-auth", &settings), settings["mesh"].take());
    (mesh["listen"], mesh["peers"]["orbiter_auth"]) = ("127.0.0.1:0".into(), at(&auth_port).into());
    let listeners = json!({"listen": "127.0.0.1:0", "token_only_listen": at(&api)});
    let edge = start("edge", &json!({"mesh": mesh, "api": listeners}));
    edge.await_log("serving", 1).await;
    let roots = mesh::outside::read_roots(&dir.join("pki/ca.pem")).unwrap();
    let https = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let token = site.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    let caller = Api::new(https, &format!("https://{}", at(&api))).bearing(&token);
    eventually("the provider to be refused", || async {
        assert_eq!(caller.get("/api/tenants").await.status, 503);
        auth.log().contains(&refusal("identity")).then_some(())
    })
    .await;

    let mut settings = for_production(&site, "console", dir);
    settings["listen"] = at(&console).into();
    let running = start("console", &settings);
    running.await_log("serving", 1).await;
    let browser = site.https().build().unwrap();
    let login = browser.get(format!("http://{}/login?realm=platform", at(&console)));
    assert!(login.send().await.unwrap().status().is_server_error());
    running.await_log(&refusal("login"), 1).await;

    // A peer with the mark gets nothing but the question.
    let marked = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut settings = apart("baremetal-manager").await;
    settings["maas"]["url"] = format!("http://{}", marked.local_addr().unwrap()).into();
    let running = start("baremetal-manager", &settings);
    let answering = async {
        loop {
            let (mut tcp, mut request) = (marked.accept().await.unwrap().0, Vec::new());
            while !request.ends_with(b"\r\n\r\n") && tcp.read_buf(&mut request).await.unwrap() > 0 {
                assert!(request.starts_with(b"HEAD / "), "{}", String::from_utf8_lossy(&request));
            }
            let answer = b"HTTP/1.1 200 OK\r\ngpuaas-simulator: true\r\nconnection: close\r\n\r\n";
            tcp.write_all(answer).await.unwrap();
        }
    };
    let refused = refusal("MAAS");
    tokio::select! {
        () = answering => {}
        () = running.await_log(&refused, 1) => {}
    }
}
