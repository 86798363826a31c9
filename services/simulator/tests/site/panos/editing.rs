use super::{Admin, D, RULES, V, entry, route_via, rule, running};
use crate::client::Site;

#[tokio::test]
async fn errors_come_with_status_200_and_absence_has_three_forms() {
    let site = Site::start().await;
    let (ours, absent) = (Admin::of(&site), entry(&format!("{V}/address"), "a"));
    for (action, outcome, text) in [
        ("get", "success 7", "<result/>"),
        ("show", "error", "<msg><line>No such node</line></msg>"),
        ("delete", "success 7", "<msg>Object doesn't exist</msg>"),
    ] {
        let answer = ours.config(action, &absent, "").await;
        answer.is(outcome, text);
        assert_eq!(answer.http, 200);
    }
    let ports = format!("{D}/network/interface/ethernet/entry");
    ours.config("show", &ports, "").await.is("error 8", "");
    ours.config("get", &format!("{ports}/@name"), "").await.is("success 19", r#" count="3""#);
}

#[tokio::test]
async fn set_keeps_old_members_and_edit_replaces_them() {
    let site = Site::start().await;
    let (ours, path) = (Admin::of(&site), entry(&format!("{V}/{RULES}"), "r"));
    let sources = async || ours.config("get", &format!("{path}/source"), "").await.texts("member");
    ours.rule("r", "10.1.0.0/16").await.done();
    ours.config("set", &path, "<source><member>10.2.0.0/16</member></source>").await.done();
    assert_eq!(sources().await, ["10.1.0.0/16", "10.2.0.0/16"]);
    ours.rule("r", "10.2.0.0/16").await.done();
    assert_eq!(sources().await, ["10.2.0.0/16"]);
}

#[tokio::test]
async fn references_are_created_first_and_deleted_last() {
    let site = Site::start().await;
    let (ours, rules) = (Admin::of(&site), format!("{V}/{RULES}"));
    for field in 0..5 {
        let mut members = ["any"; 5];
        members[field] = "a";
        ours.put(&rules, "r", &rule(members, "allow")).await.is("error 12", "<![CDATA[");
    }
    ours.address("a").await.done();
    ours.rule("r", "a").await.done();
    let address = entry(&format!("{V}/address"), "a");
    ours.config("delete", &address, "").await.is("error 10", "<line><line>a cannot be deleted");
    ours.config("delete", &entry(&rules, "r"), "").await.done();
    ours.config("delete", &address, "").await.done();
    ours.router("t1", &[], &route_via("out", "0.0.0.0/0", "nowhere"))
        .await
        .is("error 12", "next-vr");
    ours.start_commit("").await.is("success 19", "no changes");
}

#[tokio::test]
async fn an_interface_is_imported_and_has_one_zone_and_one_router() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    let name = ours.unit(1, 2300, 2300, "10.1.2.3/24").await;
    let import = format!("{V}/import/network/interface/member[text()='{name}']");
    ours.zone("t1", &name).await.done();
    ours.zone("t2", &name).await.is("error 12", "already in use");
    ours.router("t1", &[&name], "").await.done();
    ours.router("t2", &[&name], "").await.is("error 12", "already in use");
    ours.config("delete", &import, "").await.is("error 10", "t1");
    ours.config("delete", &entry(&format!("{V}/zone"), "t1"), "").await.done();
    ours.config("delete", &import, "").await.done();
    ours.zone("t1", &name).await.is("error 12", "not a valid reference");
    let unit = entry(&format!("{D}/network/interface/ethernet/entry/layer3/units"), &name);
    ours.config("delete", &unit, "").await.is("error 10", "t1");
}

#[tokio::test]
async fn new_rules_go_last_until_they_are_moved() {
    let site = Site::start().await;
    let ours = Admin::of(&site);
    ours.rule("a", "any").await.done();
    ours.rule("b", "any").await.done();
    ours.activate().await;
    assert_eq!(running(&site, "security_rules").await, ["operator-deny", "a", "b"]);
    ours.rule("c", "any").await.done();
    ours.raise("b").await.done();
    ours.raise("c").await.done();
    ours.raise("c").await.is("error 14", "<msg>already at the top");
    ours.raise("d").await.is("error 7", "");
    ours.activate().await;
    assert_eq!(running(&site, "security_rules").await, ["c", "b", "operator-deny", "a"]);
}

#[tokio::test]
async fn names_and_values_are_checked() {
    let site = Site::start().await;
    let (ours, list) = (Admin::of(&site), format!("{V}/address"));
    ours.address(&"a".repeat(63)).await.done();
    ours.address(&"a".repeat(64)).await.is("error 12", "not a valid name");
    ours.address("a/b").await.is("error 12", "not a valid name");
    ours.address("it's").await.is("error 6", "");
    ours.address("a&b").await.is("error 18", "");
    ours.router(&"r".repeat(32), &[], "").await.is("error 12", "not a valid name");
    ours.put(&list, "a", "<ip-netmask>10.0.0.0/33</ip-netmask>").await.is("error 12", "invalid");
    ours.put(&list, "a", "<colour>red</colour>").await.is("error 12", "unexpected here");
    ours.config("edit", &entry(&list, "a"), r#"<entry name="b"/>"#).await.is("error 12", "");
    let doubled = r#"<entry name="a"><fqdn>a.test</fqdn></entry>"#;
    ours.config("set", &entry(&list, "a"), doubled).await.is("error 12", "unexpected here");
    ours.put(&list, "a", "<description>a &lt; b</description>").await.done();
    assert_eq!(ours.config("get", &list, "").await.texts("description"), ["a < b"]);
}

#[tokio::test]
async fn the_server_adds_attributes_and_a_rule_keeps_its_uuid() {
    let site = Site::start().await;
    let (ours, path) = (Admin::of(&site), entry(&format!("{V}/{RULES}"), "r"));
    ours.rule("r", "any").await.done();
    ours.config("get", &path, "").await.is("success 19", r#"<action admin="gpuaas" dirtyId="#);
    ours.activate().await;
    let shown = ours.config("show", &path, "").await;
    let (head, _) = shown.xml.split_once("<from>").unwrap();
    assert!(head.contains(" uuid="), "{head}");
    ours.rule("r", "10.0.0.0/8").await.done();
    ours.activate().await;
    ours.config("show", &path, "").await.is("success", head);
}

#[tokio::test]
async fn a_batch_takes_effect_whole_or_not_at_all() {
    let site = Site::start().await;
    let (ours, list) = (Admin::of(&site), format!("{V}/address"));
    let batch = async |second: &str, strict| {
        let edits = [("1", "a"), ("2", second)].map(|(id, name)| {
            let element = format!(r#"<entry name="{name}"><fqdn>a.test</fqdn></entry>"#);
            format!(r#"<edit id="{id}" xpath="{}">{element}</edit>"#, entry(&list, name))
        });
        let element =
            format!("<multi-configure-request>{}</multi-configure-request>", edits.concat());
        ours.call(&[
            ("type", "config"),
            ("action", "multi-config"),
            ("strict-transactional", strict),
            ("element", &element),
        ])
        .await
    };
    batch("b/c", "no").await.is("error 12", r#"<response status="error" code="12" id="2">"#);
    ours.config("get", &entry(&list, "a"), "").await.is("success 7", "");
    ours.address("discarded").await.done();
    batch("b", "yes").await.is("success 20", r#"id="2""#);
    ours.activate().await;
    assert_eq!(running(&site, "addresses").await, ["operator-blocked", "a", "b"]);
}
