use futures::future::join_all;
use serde_json::{Value, json};

use super::onboard;
use crate::harness::{
    apps::{INSTANCES, SECRETS, endpoint, image, manifest, path},
    eventually, text,
};

#[tokio::test]
async fn an_instance_is_launched_stopped_upgraded_and_removed() {
    let (site, tenant) = onboard("lifecycle").await;
    let (admin, node) = (&tenant.admin, tenant.active_node(json!({})).await);
    let app = tenant.published("web", &manifest(json!({}))).await;
    let secret = tenant.secret(json!({"name": "token", "value": "first-$ecret"})).await;
    let secret_path = format!("{SECRETS}/{}", text(&secret["secret_id"]));
    let wish = json!({"gpus": 2, "secrets": {"token": secret["secret_id"]}, "parameters": {"greeting": "hi"}});
    let instance = tenant.running(&app, &node, wish).await;
    let (own, container) =
        (path(&instance), async || site.container(&node, &instance, "main").await);

    let port = &endpoint(&instance, "admin")["node_port"];
    let tunnel =
        format!("ssh -N -L {port}:127.0.0.1:{port} ubuntu@{}", text(&node["addresses"][0]));
    assert_eq!(
        *endpoint(&instance, "admin"),
        json!({"name": "admin", "url": "", "node_port": port, "ssh_tunnel": tunnel})
    );
    assert_eq!(container().await["ports"][0], format!("127.0.0.1:{port}:9090"));
    assert_eq!(
        container().await["env"],
        json!({"GREETING": "hi", "NVIDIA_VISIBLE_DEVICES": "void", "TOKEN": "first-$ecret"})
    );
    assert!(
        text(&admin.get(&format!("{own}/logs")).await.expect(200)["text"]).ends_with("listening\n")
    );

    assert_eq!(
        admin.post(&format!("{secret_path}/rotate"), &json!({"value": "second"})).await.expect(200)
            ["revision"],
        2
    );
    admin.delete(&secret_path).await.refused(409, "CONFLICT", "using this secret");
    admin.bring(&instance, "stop", "STOPPED").await;
    assert_eq!(container().await["exit_code"], 0);
    admin.bring(&instance, "start", "RUNNING").await;
    assert_eq!(container().await["env"]["TOKEN"], "second");

    let mut next = manifest(json!({"version": "2", "artifacts": {"main": image("next")}}));
    next["execution"]["renderer"] = "compose".into();
    next["execution"]["services"]["sidecar"] = json!({"artifact": "main", "depends_on": ["main"]});
    admin.publish(&app, &next).await;
    admin.post(&format!("{own}/upgrade"), &json!({"app_version": "2"})).await.expect(202);
    let upgraded = admin.await_state(&own, "RUNNING").await;
    let (main, sidecar) = (container().await, site.container(&node, &instance, "sidecar").await);
    assert_eq!(
        [&main["image"], &main["env"]["GREETING"], &sidecar["devices"]],
        [&json!(image("next")), &json!("hi"), &json!([])]
    );
    assert_eq!(
        [&upgraded["gpus"], &upgraded["endpoints"]],
        [&instance["gpus"], &instance["endpoints"]]
    );
    admin.get(&format!("{own}/logs")).await.refused(
        400,
        "INVALID_ARGUMENT",
        "service: must be one of [main, sidecar]",
    );
    assert_eq!(site.hardware(&node).await["docker"]["volumes"].as_array().unwrap().len(), 1);

    admin.delete(&own).await.expect(202);
    let ended = admin.await_state(&own, "DECOMMISSIONED").await;
    assert_eq!(
        site.hardware(&node).await["docker"],
        json!({"containers": {}, "volumes": [], "networks": []})
    );
    admin.post(&format!("{own}/start"), &json!({})).await.refused(
        409,
        "CONFLICT",
        "is decommissioned",
    );
    admin.delete(&secret_path).await.expect(200);

    let states = "starting running stopping stopped starting running starting running decommissioning decommissioned";
    let words = |items: &Value, key: &str| {
        Vec::from_iter(items.as_array().unwrap().iter().map(|it| text(&it[key]))).join(" ")
    };
    assert_eq!(words(&ended["events"], "state").to_lowercase(), states);
    let feed = admin
        .until("/api/events?type=instance.*", |it| {
            it.to_string().contains("instance.decommissioned")
        })
        .await;
    assert_eq!(words(&feed["items"], "type").replace("io.gpuaas.instance.", ""), states);
    let trail = admin.get("/api/audit/records?page_size=1000").await.text.clone();
    for written in
        [feed.to_string(), trail, site.log("compass-orchestrator"), site.log("baremetal-manager")]
    {
        assert!(!written.contains("first-$ecret"));
    }
}

#[tokio::test]
async fn racing_launches_never_share_a_gpu_and_a_repeat_makes_nothing() {
    let (_, tenant) = onboard("racing").await;
    let (node, app) =
        (tenant.active_node(json!({})).await, tenant.published("web", &manifest(json!({}))).await);
    let answers = join_all(
        (0..6).map(|n| tenant.launch(&app, &node, json!({"name": format!("n{n}"), "gpus": 3}))),
    )
    .await;
    let (won, lost): (Vec<_>, Vec<_>) = answers.iter().partition(|it| it.status == 202);
    let mut gpus = Vec::from_iter(won.iter().map(|it| it.expect(202)["gpus"].to_string()));
    gpus.sort();
    assert_eq!(gpus, ["[0,1,2]", "[3,4,5]"]);
    for answer in lost {
        answer.refused(409, "NO_CAPACITY", "gpus: 3 are asked for, and 2 of the 8");
    }

    let body = json!({"name": "twin", "app_id": app["app_id"], "app_version": "1", "node_id": node["node_id"], "gpus": 2});
    let (keyed, body) = (tenant.admin.with("idempotency-key", "once"), tenant.owned(body));
    let (one, other) = tokio::join!(keyed.post(INSTANCES, &body), keyed.post(INSTANCES, &body));
    assert_eq!(one.expect(202), other.expect(202));
    tenant.admin.post(INSTANCES, &body).await.refused(409, "CONFLICT", "name: ");

    tenant.admin.delete(&path(&one.expect(202))).await.expect(202);
    tenant.admin.await_state(&path(&one.expect(202)), "DECOMMISSIONED").await;
    assert_eq!(tenant.admin.post(INSTANCES, &body).await.expect(202)["gpus"], json!([6, 7]));
    assert_eq!(tenant.admin.items(&format!("{INSTANCES}?state=decommissioned")).await.len(), 1);
}

#[tokio::test]
async fn a_launch_takes_only_its_own_projects_things_and_values_stay_values() {
    let (site, tenant) = onboard("launches").await;
    let (node, foreign) = tokio::join!(
        tenant.active_node(json!({})),
        tenant.active_node(json!({"project_id": "other"}))
    );
    let app = tenant.published("web", &manifest(json!({}))).await;
    let secret =
        async |fields| json!({"secrets": {"token": tenant.secret(fields).await["secret_id"]}});
    let volume = async |project: &str| {
        let body = tenant.owned(json!({"project_id": project, "name": "models", "quota_gb": 1}));
        let id =
            tenant.admin.post("/api/storage/volumes", &body).await.expect(202)["volume_id"].take();
        tenant.admin.await_state(&format!("/api/storage/volumes/{}", text(&id)), "ACTIVE").await;
        json!({"volumes": {"data": id}})
    };
    for (fields, status, cause) in [
        (json!({"node_id": foreign["node_id"]}), 404, "node_id: the project has no node"),
        (
            secret(json!({"name": "theirs", "value": "x", "project_id": "other"})).await,
            404,
            "secrets.token: ",
        ),
        (
            secret(json!({"name": "key", "kind": "SSH_KEY"})).await,
            400,
            "secrets.token: is an SSH key",
        ),
        (
            secret(json!({"name": "lines", "value": "x\nLD_PRELOAD=y"})).await,
            400,
            "secrets.token: the variable TOKEN",
        ),
        (volume("other").await, 404, "volumes.data: "),
        (json!({"volumes": {"data": "/etc"}}), 400, "volumes.data: a host path"),
        (
            json!({"parameters": {"registry_token": "x"}}),
            400,
            "parameters.registry_token: registry credentials",
        ),
        (json!({"parameters": {"privileged": true}}), 400, "parameters.privileged: "),
        (
            json!({"parameters": {"greeting": 5}}),
            400,
            "parameters.greeting: must be of type string",
        ),
        (json!({"gpus": 9}), 400, "gpus: "),
        (json!({"app_version": "7"}), 404, "app_version: "),
        (json!({"node_id": null}), 400, "node_id: is required"),
    ] {
        tenant.launch(&app, &node, fields).await.refused(
            status,
            if status == 400 { "INVALID_ARGUMENT" } else { "NOT_FOUND" },
            cause,
        );
    }
    assert_eq!(tenant.admin.items(INSTANCES).await, [] as [Value; 0]);

    for pasted in ["hunter2", "hunter2!"] {
        let answer = tenant.launch(&app, &node, json!({"secrets": {"token": pasted}})).await;
        assert!(
            answer.text.contains("secrets.token: ") && !answer.text.contains("hunter2"),
            "{}",
            answer.text
        );
    }

    let hostile = "\"\n  privileged: true\n--privileged ${HOME} $(id) {{ secrets.token }}";
    let mut wish = volume("main").await;
    wish["parameters"] = json!({"greeting": hostile});
    // The agent may be told of the instance before it is told of the mount.
    let instance = tenant.launch(&app, &node, wish).await.expect(202);
    tenant.admin.until(&path(&instance), |it| it["state"] == "RUNNING").await;
    let container = site.container(&node, &instance, "main").await;
    assert_eq!(container["args"], json!(["serve", format!("--greeting={hostile}")]));
    assert_eq!(container["env"], json!({"GREETING": hostile, "NVIDIA_VISIBLE_DEVICES": "void"}));
    assert!(text(&container["mounts"]["/data"]).starts_with("/mnt/gpuaas/"), "{container}");
}

#[tokio::test]
async fn a_container_that_cannot_start_shows_why() {
    let (_, tenant) = onboard("failing").await;
    let node = tenant.active_node(json!({})).await;
    for (name, reason) in [("missing", "not found"), ("crash", "main exited with code 1")] {
        let app =
            tenant.published(name, &manifest(json!({"artifacts": {"main": image(name)}}))).await;
        let own = path(&tenant.launch(&app, &node, json!({})).await.expect(202));
        let failed = tenant.admin.await_state(&own, "FAILED").await;
        assert!(text(&failed["reason"]).contains(reason), "{failed}");

        tenant.admin.publish(&app, &manifest(json!({"version": "2"}))).await;
        tenant
            .admin
            .post(&format!("{own}/upgrade"), &json!({"app_version": "2"}))
            .await
            .expect(202);
        assert_eq!(tenant.admin.await_state(&own, "RUNNING").await["reason"], "");
    }
}

#[tokio::test]
async fn instances_outlast_a_reboot_and_a_reinstall_and_end_with_their_lease() {
    let (site, tenant) = onboard("rebooting").await;
    let (admin, node) = (&tenant.admin, tenant.active_node(json!({})).await);
    let mut composed = manifest(json!({}));
    composed["execution"]["renderer"] = "compose".into();
    let app = tenant.published("web", &composed).await;
    let (up, down) = (
        tenant.running(&app, &node, json!({})).await,
        tenant.running(&app, &node, json!({"name": "down"})).await,
    );
    admin.bring(&down, "stop", "STOPPED").await;

    // After the reboot it is the same container, which only the agent can have started.
    for (action, starts) in [("reboot", 2), ("reinstall", 1)] {
        admin
            .post(
                &format!("/api/baremetal-manager/{}/{action}", text(&node["node_id"])),
                &json!({}),
            )
            .await
            .expect(202);
        eventually("the container to run again", || async {
            let container = site.container(&node, &up, "main").await;
            (container["starts"] == starts && container["exit_code"].is_null()).then_some(())
        })
        .await;
        admin
            .until(&format!("/api/baremetal-manager/{}/status", text(&node["node_id"])), |it| {
                it["operation"] == "NONE"
            })
            .await;
        let stopped = site.container(&node, &down, "main").await;
        assert!(stopped.is_null() || stopped["exit_code"] == 0, "{stopped}");
    }

    admin.release(&node, json!({"drain": true})).await.expect(202);
    for instance in [&up, &down] {
        let ended = admin.until(&path(instance), |it| it["state"] == "DECOMMISSIONED").await;
        assert_eq!(ended["reason"], "its node's lease has ended");
    }
    tenant.launch(&app, &node, json!({})).await.refused(409, "CONFLICT", "is not ACTIVE");
}
