//! The flags of `gpuaas serve`, and what it needs to start.

use std::{fs, sync::Arc};

use parking_lot::Mutex;
use pki::Leaf;
use serde_json::json;
use sqlx::Connection;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::harness::{
    Api, Site, Stack,
    command::{Running, failure, gpuaas},
    eventually, text,
};

/// Returns its DSN, and all that it has been sent.
async fn sentry() -> (String, Arc<Mutex<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let dsn = format!("http://key@{}/7", listener.local_addr().unwrap());
    let received = Arc::new(Mutex::new(String::new()));
    let inbox = Arc::clone(&received);
    tokio::spawn(async move {
        while let Ok((mut tcp, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"}\n") && tcp.read_buf(&mut request).await.unwrap() > 0 {}
            inbox.lock().push_str(&String::from_utf8_lossy(&request));
            tcp.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n").await.unwrap();
        }
    });
    (dsn, received)
}

#[tokio::test]
async fn site_managers_flags_win_over_its_file_and_errors_reach_sentry() {
    let (stack, (dsn, received)) = (Stack::start(1, "").await, sentry().await);
    let settings = stack.settings("site-manager");
    fs::copy(stack.dir.join("config/site-manager.toml"), stack.dir.join("own.toml")).unwrap();
    let _outage = stack.take_down("site-manager");

    // The one port that is surely free is the one in the file, so the variable names another.
    let port = text(&settings["sites"]["listen"]).rsplit(':').next().unwrap();
    let env = [("GPUAAS__SITES__LISTEN", "127.0.0.1:1"), ("SENTRY_DSN", &dsn)];
    let flags = format!(
        "serve site-manager -c own.toml --listen-port {port} --otp-duration 2 --debug \
         --ingress-host 127.0.0.1 --ingress-host sites.example.com"
    );
    let running = Running::start(&stack.dir, &Vec::from_iter(flags.split(' ')), &env);
    running.await_log("\"serving\"", 1).await;
    assert!(running.log().contains("\"DEBUG\""));

    let (url, https) =
        (text(&stack.manifest["sites"]), stack.https().tls_info(true).build().unwrap());
    let reply = https.get(format!("{url}/health")).send().await.unwrap();
    let shown: &reqwest::tls::TlsInfo = reply.extensions().get().unwrap();
    let mut hosts = Leaf::from_der(shown.peer_certificate().unwrap()).unwrap().hosts;
    hosts.sort();
    assert_eq!(hosts, ["127.0.0.1", "sites.example.com"]);

    let token = stack.token("platform", json!({"roles": ["Platform Super Admin"]})).await;
    let admin = Api::new(https, url).bearing(&token);
    let site = admin
        .post("/v1/site", &json!({"siteuuid": uuid::Uuid::new_v4().to_string()}))
        .await
        .expect(201);
    let expiry: domain::time::Time = text(&site["otpexpiry"]).parse().unwrap();
    assert!((115..=120).contains(&(expiry - domain::time::now()).num_minutes()), "{expiry}");

    let mut db = sqlx::PgConnection::connect(text(&settings["database"]["url"])).await.unwrap();
    sqlx::query("ALTER TABLE sites RENAME TO mislaid").execute(&mut db).await.unwrap();
    admin.get("/v1/site").await.expect(500);
    eventually("a report", || async { received.lock().contains("a call failed").then_some(()) })
        .await;
    let report = received.lock().clone();
    assert!(
        report.starts_with("POST /api/7/envelope/") && report.contains("stacktrace"),
        "{report}"
    );
    assert!(!report.contains(text(&site["otp"])) && !report.contains(&token));
}

#[tokio::test]
async fn without_usable_tls_material_a_service_refuses_to_start() {
    let (stack, copy) = (Site::shared().await, tempfile::tempdir().unwrap());
    let (pki, own) = (stack.dir.join("pki"), copy.path());
    let serve = async |service: &str, flags: &[&str]| {
        let config = stack.dir.join(format!("config/{service}.toml"));
        let args = [&["serve", service, "-c", config.to_str().unwrap()], flags].concat();
        failure(
            &gpuaas(own, &args, &[("GPUAAS__MESH__PKI_DIR", "."), ("SITE_MANAGER_NS", "x")]).await,
        )
    };
    let strangers = tempfile::tempdir().unwrap();
    pki::init(strangers.path(), &["localhost".into()]).unwrap();
    let read = |path: std::path::PathBuf| fs::read_to_string(path).unwrap();
    let good = ["ca.pem", "edge.pem", "edge.key"].map(|name| (name, read(pki.join(name))));
    for (name, contents, cause) in [
        ("ca.pem", String::new(), "ca.pem"),
        ("ca.pem", read(strangers.path().join("ca.pem")), "trusted root"),
        ("edge.pem", good[1].1[..200].to_owned(), "edge.pem"),
        ("edge.key", read(pki.join("portal.key")), "does not belong"),
    ] {
        for (name, contents) in good.iter().chain([&(name, contents)]) {
            fs::write(own.join(name), contents).unwrap();
        }
        let error = serve("edge", &[]).await;
        assert!(error.contains("`mesh.pki_dir`") && error.contains(cause), "{cause}: {error}");
    }
    assert!(serve("edge", &["--otp-duration", "1"]).await.contains("only for site-manager"));
    assert!(serve("site-manager", &["--otp-duration", "0"]).await.contains("`sites.otp_lifetime`"));
}

#[tokio::test]
async fn a_connection_that_never_asks_anything_is_closed() {
    let site = Site::shared().await;
    let roots = pki::Roots::from_pem(&site.inner.read("pki/ca.pem").unwrap()).unwrap();
    let tls =
        tokio_rustls::TlsConnector::from(Arc::new(pki::tls::client_config(&roots, None).unwrap()));
    let address = text(&site.manifest["sites"]).trim_start_matches("https://");
    let tcp = TcpStream::connect(address).await.unwrap();
    let mut silent = tls.connect("localhost".try_into().unwrap(), tcp).await.unwrap();
    let ended = tokio::time::timeout(std::time::Duration::from_mins(2), silent.read_u8()).await;
    assert!(ended.unwrap().is_err());
}

#[tokio::test]
async fn the_error_that_ends_the_console_reaches_sentry() {
    let (site, (dsn, received)) = (Site::shared().await, sentry().await);
    // The stack's own console has the port.
    let args = ["serve", "console", "-c", "config/console.toml"];
    let error = failure(&gpuaas(&site.dir, &args, &[("SENTRY_DSN", &dsn)]).await);
    assert!(error.contains("cannot listen"), "{error}");
    eventually("a report", || async { received.lock().contains("cannot listen").then_some(()) })
        .await;
}
