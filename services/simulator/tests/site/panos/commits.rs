use std::time::Duration;

use serde_json::json;

use super::{Admin, RULES, V, entry, route_via, running};
use crate::client::Site;

#[tokio::test]
async fn a_plain_commit_takes_everyones_changes_and_a_partial_one_does_not() {
    let site = Site::start().await;
    let (ours, operator) = (Admin::of(&site), Admin::operator(&site));
    operator.address("theirs").await.done();
    ours.start_commit(&ours.partial()).await.is("success 19", "<msg>There are no changes to");
    ours.address("ours").await.done();
    let path = entry(&format!("{V}/address"), "ours");
    ours.config("show", &path, "").await.is("error", "No such node");
    ours.activate().await;
    assert_eq!(running(&site, "addresses").await, ["operator-blocked", "ours"]);
    assert_eq!(site.get("/devices/panos").await["uncommitted"], json!(["operator"]));

    ours.rule("r", "theirs").await.done();
    ours.commit().await.is("success", "<result>FAIL</result>");
    ours.start_commit("<partial><admins/></partial>").await.is("error 17", "");
    ours.finished(&ours.start_commit("").await.texts("job")[0]).await;
    assert_eq!(running(&site, "addresses").await, ["operator-blocked", "theirs", "ours"]);
    let dump = site.get("/devices/panos").await;
    assert_eq!((&dump["commits"], &dump["uncommitted"]), (&json!(2), &json!([])));
}

#[tokio::test]
async fn a_failed_commit_leaves_its_edits_until_they_are_reverted() {
    let site = Site::start().await;
    let (ours, operator) = (Admin::of(&site), Admin::operator(&site));
    ours.rule("kept", "any").await.done();
    ours.activate().await;
    operator.address("theirs").await.done();
    let before = ours.config("get", "/config", "").await.xml;

    site.post("/panos/fail-commits", json!({"naming": "poison"})).await;
    ours.address("poison").await.done();
    ours.router("t1", &[], "").await.done();
    ours.raise("kept").await.done();
    ours.config("delete", &entry(&format!("{V}/{RULES}"), "operator-deny"), "").await.done();
    ours.commit().await.is("success", "<result>FAIL</result>");
    ours.config("get", &format!("{V}/address"), "").await.is("success 19", "poison");
    ours.revert().await.is("success", "reverted");
    assert_eq!(ours.config("get", "/config", "").await.xml, before);
    ours.address("harmless").await.done();
    ours.activate().await;
}

#[tokio::test]
async fn only_a_commit_finds_duplicates_and_gaps() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    ours.unit(1, 10, 10, "10.1.0.2/24").await;
    ours.activate().await;
    let fails_with = async |text| {
        let job = ours.commit().await;
        job.is("success", "<result>FAIL</result>");
        job.is("success", text);
        ours.revert().await.is("success", "");
    };
    ours.unit(1, 11, 10, "10.2.0.2/24").await;
    fails_with("Duplicate VLAN tag").await;
    ours.unit(2, 10, 10, "10.1.0.2/25").await;
    fails_with("Duplicate IP address").await;
    let routes = ["a", "b"].map(|name| route_via(name, "0.0.0.0/0", "default"));
    ours.router("t1", &[], &routes.concat()).await.done();
    fails_with("one destination and metric").await;
    ours.put(&format!("{V}/{RULES}"), "r", "<action>allow</action>").await.done();
    fails_with("is missing").await;
    assert_eq!(site.get("/devices/panos").await["commits"], 1);
}

#[tokio::test]
async fn jobs_queue_and_outlast_a_restart() {
    let site = Site::start().await;
    let (ours, operator) = (Admin::of(&site), Admin::operator(&site));
    ours.rule("r", "any").await.done();
    ours.activate().await;
    site.post("/delays", json!({"commit": "1h"})).await;
    ours.address("a").await.done();
    operator.address("theirs").await.done();
    ours.raise("r").await.done();
    for (id, status) in [("2", "ACT"), ("3", "PEND")] {
        assert_eq!(ours.start_commit(&ours.partial()).await.texts("job"), [id]);
        let job = ours.job(id).await;
        job.is("success", &format!("<status>{status}</status><result>PEND</result>"));
    }
    ours.revert().await.is("error", "A commit is in progress.");
    let all = ours.op("<show><jobs><all/></jobs></show>").await;
    assert_eq!((all.texts("job").len(), all.texts("id").len()), (4, 3));
    assert_ne!(all.texts("tfin")[2..], ours.job("1").await.texts("tfin"));

    let site = site.restart_with(|config| config.delays.commit = Duration::ZERO).await;
    Admin::of(&site).finished("3").await.is("success", "<result>OK</result>");
    let read = async |site: &Site| {
        (site.get("/devices/panos").await, Admin::of(site).config("get", "/config", "").await.xml)
    };
    let before = read(&site).await;
    let site = site.restart_with(|_| {}).await.restart_with(|_| {}).await;
    assert_eq!(read(&site).await, before);
    assert_eq!((&before.0["commits"], &before.0["uncommitted"]), (&json!(2), &json!(["operator"])));
    assert_eq!(running(&site, "security_rules").await, ["r", "operator-deny"]);
}
