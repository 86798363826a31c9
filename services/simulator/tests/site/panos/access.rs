use serde_json::json;

use super::{Admin, Answer, V, entry, running};
use crate::client::Site;

const INFO: &str = "<show><system><info/></system></show>";

#[tokio::test]
async fn a_key_travels_in_three_ways_and_a_new_one_ends_the_last() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    let info = [("type", "op"), ("cmd", INFO)];
    let get = ours.https.get(format!("https://localhost:{}/api", ours.at.port())).query(&info);
    Answer::to(get.query(&[("key", &ours.key)])).await.is("success", "<sw-version>11.1.4<");
    let basic = |password| ours.anonymously(&info).basic_auth("gpuaas", Some(password));
    Answer::to(basic("sim-panos-password")).await.is("success", "<advanced-routing>off<");
    for refused in [basic("wrong"), ours.anonymously(&info)] {
        let answer = Answer::to(refused).await;
        assert_eq!((answer.http, answer.outcome().as_str()), (403, "error 403"));
    }

    let keygen = async || {
        let form = [("type", "keygen"), ("user", "gpuaas"), ("password", "sim-panos-password")];
        let key = Answer::to(ours.anonymously(&form)).await.texts("key").remove(0);
        Admin { key, ..Admin::of(&site) }
    };
    let (first, second) = (keygen().await, keygen().await);
    assert_eq!((first.op(INFO).await.http, second.op(INFO).await.http), (403, 200));
}

#[tokio::test]
async fn requests_have_limits() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    let long = ours.https.get(format!("https://{}/api/?cmd={}", ours.at, "a".repeat(2048)));
    assert_eq!(Answer::to(long).await.http, 414);
    let deep = "<a>".repeat(100_000) + &"</a>".repeat(100_000);
    ours.op(&deep).await.is("error 18", "Malformed");
    ours.op("<show><toaster/></show>").await.is("error 17", "Invalid");
    assert_eq!(ours.call(&[]).await.http, 400);
}

#[tokio::test]
async fn the_passive_peer_only_reads_until_a_failover() {
    let site = Site::start().await;
    let (first, second) =
        (Admin::of(&site), Admin { at: site.at.panos_passive, ..Admin::of(&site) });
    let state = "<show><high-availability><state/></high-availability></show>";
    first.address("a").await.done();
    second.config("get", &entry(&format!("{V}/address"), "a"), "").await.is("success 19", "10.8.");
    second.address("b").await.is("error 15", "passive");
    second.start_commit("").await.is("error 15", "passive");
    second.op(state).await.is("success", "<local-info><state>passive<");

    site.post("/panos/failover", json!({})).await;
    second.op(state).await.is("success", "<local-info><state>active<");
    first.address("b").await.is("error 15", "passive");
    second.activate().await;
}

#[tokio::test]
async fn locks_hold_other_administrators_back() {
    let site = Site::start().await;
    let (ours, operator) = (Admin::of(&site), Admin::operator(&site));
    let lock = |kind, verb| format!("<request><{kind}-lock><{verb}/></{kind}-lock></request>");
    operator.op(&lock("config", "add")).await.is("success", "");
    operator.op(&lock("config", "add")).await.is("error", "You already own a config lock for");
    ours.op(&lock("config", "add"))
        .await
        .is("error", "Config for scope shared is currently locked");
    ours.op(&lock("config", "remove")).await.is("error", "locked by operator");
    ours.address("a").await.is("error", "Configuration is locked by operator");
    operator.address("b").await.done();
    operator.activate().await;
    ours.op("<show><config-locks/></show>").await.is("success", r#"name="operator""#);
    operator.op(&lock("config", "remove")).await.is("success", "");
    ours.op(&lock("config", "remove")).await.is("error", "Config is not currently locked for");

    operator.op(&lock("commit", "add")).await.is("success", "");
    ours.address("a").await.done();
    ours.start_commit("").await.is("error", "Commit lock is already held");
    operator.address("c").await.done();
    operator.activate().await;
    operator.op(&lock("commit", "remove")).await.is("error", "Commit lock is not currently held");

    ours.op(&lock("config", "add")).await.is("success", "");
    operator.op(&lock("config", "remove")).await.is("success", "");
    assert_eq!(site.get("/devices/panos").await["locks"], json!([]));
}

#[tokio::test]
async fn every_fault_works() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    site.fault("devices/panos", "lose_replies").await;
    let (list, element) =
        (format!("{V}/address"), r#"<entry name="a"><fqdn>a.test</fqdn></entry>"#);
    let set = [("type", "config"), ("action", "set"), ("xpath", &list), ("element", element)];
    assert!(ours.anonymously(&set).header("X-PAN-KEY", &ours.key).send().await.is_err());

    site.fault("devices/panos", "read_only").await;
    ours.config("edit", "nonsense", "<").await.is("error 16", "");
    ours.start_commit("").await.is("error 16", "");
    ours.config("get", &list, "").await.is("success 19", "a.test");

    site.fault("devices/panos", "reject").await;
    ours.address("b").await.is("error 12", "refused");
    ours.activate().await;
    ours.config("delete", &entry(&list, "a"), "").await.done();
    ours.activate().await;
    assert_eq!(running(&site, "addresses").await, ["operator-blocked"]);

    site.post("/devices/panos/faults", json!({"kind": "expire_login", "seconds": 3600})).await;
    ours.op(INFO).await.is("error 403", "Invalid Credential");
    site.fault("devices/panos", "down").await;
    assert_eq!(ours.op(INFO).await.http, 503);
}
