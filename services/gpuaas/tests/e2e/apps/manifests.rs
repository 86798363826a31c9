use serde_json::{Value, json};

use super::onboard;
use crate::harness::apps::{app_path, image, manifest};

const JUPYTERLAB: &str = include_str!("../../../../../docs/apps/jupyterlab.yaml");
const VLLM: &str = include_str!("../../../../../docs/apps/vllm.yaml");

fn image_in(manifest: &str) -> &str {
    manifest.split_whitespace().find(|word| word.contains("@sha256:")).unwrap()
}

#[tokio::test]
async fn the_examples_launch_and_read_alike_however_they_are_saved() {
    let (site, tenant) = onboard("examples").await;
    let (admin, node) = (&tenant.admin, tenant.active_node(json!({})).await);
    let (lab, vllm) = (tenant.app("lab").await, tenant.app("vllm").await);
    for (app, yaml) in [(&lab, JUPYTERLAB), (&vllm, VLLM)] {
        admin.add_artifact(app, image_in(yaml)).await;
        let first = admin.add_version(app, yaml).await.expect(201);
        let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let json = format!("{:#}", first["manifest"]).replace("  ", "\t");
        for saved in [utf16, windows.into_bytes(), json.into_bytes()] {
            assert_eq!(admin.add_version(app, saved).await.expect(201), first);
        }
        let changed = admin.add_version(app, yaml.replace("16384", "1024")).await;
        changed.refused(409, "CONFLICT", "version: 1.0.0 exists with another manifest");
    }

    let instance = tenant.running(&lab, &node, json!({"app_version": "1.0.0"})).await;
    let container = site.container(&node, &instance, "lab").await;
    let base_url =
        format!("--ServerApp.base_url=/apps/{}/lab/", instance["instance_id"].as_str().unwrap());
    assert_eq!(
        (&container["args"][1], &container["devices"]),
        (&json!(base_url), &json!(["nvidia.com/gpu=0"]))
    );

    let wish = json!({"app_version": "1.0.0", "gpus": 2, "parameters": {"model": "org/model"}});
    let container =
        site.container(&node, &tenant.running(&vllm, &node, wish).await, "server").await;
    assert_eq!(
        container["args"],
        json!(["--model=org/model", "--max-model-len=8192", "--tensor-parallel-size=2"])
    );
    assert_eq!(container["devices"], json!(["nvidia.com/gpu=1", "nvidia.com/gpu=2"]));
    assert_eq!(container["env"].get("HF_TOKEN"), None);

    let schema = admin.get("/api/apps/manifest-schema").await.expect(200);
    assert_eq!(schema["required"], json!(["version"]));
}

#[tokio::test]
async fn a_bad_manifest_is_refused_by_its_field() {
    let (_, tenant) = onboard("manifests").await;
    let (admin, app) = (&tenant.admin, tenant.app("web").await);
    admin.add_artifact(&app, &image("web")).await;

    let main = "execution.services.main";
    let pinned = image("web").replace('@', ":1.0@");
    let cases: Vec<(String, Value, String)> = [
        ("artifacts.main", json!("registry.example.com/team/web:latest"), ": a tag can move"),
        ("artifacts.main", json!("registry.example.com/team/web"), ": a tag can move"),
        ("artifacts.main", json!(pinned), ": has a tag beside"),
        (
            "artifacts.main",
            json!(format!("me:hunter2@{}", image("web"))),
            ": must not hold registry credentials",
        ),
        ("artifacts.main", json!(image("unpublished")), ": is not an artifact"),
        ("services", json!({"web": {"image": "nginx"}}), ": raw Compose"),
        ("execution.compose", json!("services: {}"), ": raw Compose"),
        ("MAIN.volumes", json!(["/etc:/etc"]), ": a host path"),
        ("MAIN.mounts", json!({"/etc": "/etc"}), "./etc: a host path"),
        ("MAIN.mounts.data", json!("/etc:/data"), ": a host path"),
        ("MAIN.mounts.data", json!("/data/../etc"), ": must be an absolute path"),
        ("storage.data.host_path", json!("/etc"), ": a host path"),
        ("MAIN.privileged", json!(true), ": a container gets no privileges"),
        ("MAIN.network_mode", json!("host"), ": a container gets no privileges"),
        (
            "parameters.properties.registryPassword",
            json!({"type": "string"}),
            ": registry credentials",
        ),
        ("parameters.properties.greeting.$ref", json!("file:///nonexistent"), ": is not supported"),
        ("parameters.properties.greeting.type", json!("text"), ": "),
        ("parameters.properties.greeting.default", json!(5), ": must be of type string"),
        ("MAIN.args", json!(["{{ secrets.token }}"]), "[0]: an argument is public"),
        ("MAIN.args", json!(["{{ parameters.absent }}"]), "[0]: \"absent\" is not in the manifest"),
        ("MAIN.args", json!([8080]), "[0]: must be of type string"),
        ("MAIN.env.NVIDIA_VISIBLE_DEVICES", json!("all"), ": is ours to set"),
        ("MAIN.env.A=B", json!("c"), ": is no valid name"),
        ("MAIN.depends_on", json!(["main"]), ": leads in a circle"),
        ("MAIN.colour", json!("red"), ": unknown field"),
        ("endpoints.web.service", json!("other"), ": \"other\" is not in the manifest"),
        ("version", json!(1.10), ": must be of type string"),
    ]
    .map(|(field, value, cause)| (field.replace("MAIN", main), value, cause.into()))
    .into();
    for (field, value, cause) in cases {
        let mut bad = manifest(json!({}));
        *field.split('.').fold(&mut bad, |tree, key| &mut tree[key]) = value;
        let answer = admin.add_version(&app, bad.to_string()).await;
        answer.refused(400, "INVALID_ARGUMENT", &format!("{field}{cause}"));
        assert!(!answer.text.contains("hunter2"));
    }

    let doubling: String =
        (0..30).map(|n| format!("a{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect();
    for (text, cause) in [
        (format!("a0: &a0 [x]\n{doubling}"), "64 aliases"),
        (format!("version: {}{}", "[".repeat(40), "]".repeat(40)), "24 levels"),
        ("version: '1'\nversion: '2'".into(), "duplicate"),
        ("version: '1'\n  bad: [".into(), "line 2"),
        (String::new(), "manifest: must be the request's body"),
    ] {
        admin.add_version(&app, text).await.refused(400, "INVALID_ARGUMENT", cause);
    }
    admin.add_version(&app, format!("description: {}", "x".repeat(70_000))).await.refused(
        413,
        "TOO_LARGE",
        "64 KiB",
    );
    assert_eq!(admin.items(&format!("{}/versions", app_path(&app))).await, [] as [Value; 0]);

    let mut innocent = manifest(json!({}));
    innocent["parameters"]["properties"]["model_registry_tokenizer"] = json!({});
    innocent["execution"]["services"]["main"]["args"] = json!([r#"{{ "{{" }} messages }}"#]);
    admin.add_version(&app, innocent.to_string()).await.expect(201);
}
