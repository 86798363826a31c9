use serde_json::json;

use crate::harness::{
    Stack,
    command::{failure, gpuaas, success},
    text,
};

#[tokio::test]
async fn it_says_how_to_fix_an_unsafe_site_which_takes_no_tenant_until_then() {
    let stack = Stack::start(1, "").await;
    let doctor = || gpuaas(&stack.dir, &["doctor", "--dir", "."], &[]);
    let report = success(&doctor().await);
    for device in ["maas", "ndfc", "ufm", "panos", "lustre", "nfs.gateways.0"] {
        assert!(report.contains(&format!("ok    {device} ")), "{report}");
    }

    stack.sim_post("/ufm/settings", json!({"default_membership": "full"})).await;
    stack.lustre("lctl nodemap_activate 0").await;
    stack.break_device("panos", "down").await;
    let output = doctor().await;
    assert!(failure(&output).contains("3 of"), "{output:?}");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        report.contains("FAIL  panos") && report.contains("lctl nodemap_activate 1"),
        "{report}"
    );
    assert_eq!(report.matches("new tenants are refused").count(), 2, "{report}");

    stack.break_device("panos", "none").await;
    let (operator, tenant) =
        (stack.operator().await, json!({"tenant_id": "early", "name": "early"}));
    operator.post("/api/tenants", &tenant).await.expect(202);
    let refused = operator.await_state("/api/tenants/early", "FAILED").await;
    assert!(text(&refused["reason"]).contains("default partition is not limited"), "{refused}");

    stack.sim_post("/ufm/settings", json!({"default_membership": "limited"})).await;
    operator.post("/api/tenants", &tenant).await.expect(202);
    let held =
        operator.until("/api/tenants/early", |it| text(&it["reason"]).contains("not active"));
    assert_eq!(held.await["state"], "PENDING");
    stack.lustre("lctl nodemap_activate 1").await;
    operator.await_state("/api/tenants/early", "ACTIVE").await;
}

#[tokio::test]
async fn it_reaches_any_site_with_an_operators_token() {
    let site = crate::harness::Site::shared().await;
    let dir = tempfile::tempdir().unwrap();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|it| site.file(it).display().to_string());
    let run = async |token: String| {
        std::fs::write(dir.path().join("token"), format!("\u{feff}{token}\r\n")).unwrap();
        let api = text(&site.manifest["api"]);
        let args = [
            "doctor",
            "--api",
            api,
            "--token-file",
            "token",
            "--ca",
            &ca,
            "--cert",
            &cert,
            "--key",
            &key,
        ];
        gpuaas(dir.path(), &args, &[]).await
    };

    assert!(
        success(&run(site.inner.sim.operator_token().await.unwrap()).await)
            .ends_with("checks passed.\n")
    );
    site.onboard("patient", json!({})).await;
    let tenant = site
        .token("patient", json!({"domain_id": "patient", "roles": ["Tenant Administrator"]}))
        .await;
    let refused = run(tenant).await;
    assert_eq!(refused.status.code(), Some(4));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("fleet.read"));
}
