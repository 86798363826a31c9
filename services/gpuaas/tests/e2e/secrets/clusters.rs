//! The secrets of a cluster that is built, and of one that is adopted.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{flows::Flows, keys};
use crate::harness::{Stack, text};

pub async fn build_and_adopt(stack: &Stack, flows: &mut Flows<'_>) {
    let (tenant, mut secrets) = (&flows.tenant, Vec::new());
    let wish = json!({"kind": "SLURM", "control_plane_count": 3, "control_plane_flavor": "cpu-32", "worker_count": 1});
    let cluster = tenant.active_cluster(stack, wish).await;
    let keyed = tenant.admin.with("idempotency-key", "a-kubeconfig");
    for (route, start) in [("/kubeconfig", "sim-token-"), ("/admin-kubeconfig", "sim-admin-")] {
        let file =
            keyed.post(&cluster.path(route), &json!({})).await.expect(200)["kubeconfig"].take();
        let token = text(&file).split('"').find(|word| word.starts_with(start)).unwrap();
        secrets.push((route.to_owned(), token[token.len() - 32..].to_owned()));
    }

    let mut agent_key = None;
    for secret in
        stack.sim(&format!("/clusters/{}/proxy/api/v1/secrets", cluster.id)).await["items"]
            .as_array()
            .unwrap()
    {
        for (name, value) in secret["data"].as_object().unwrap() {
            let value = String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap();
            let field = |name: &str| text(&value.parse::<Value>().unwrap()[name]).to_owned();
            match &**name {
                "token-secret" | "password" => secrets.push((format!("a cluster's {name}"), value)),
                "bootstrap.json" => {
                    secrets.push(("a cluster agent's token".into(), field("token")))
                }
                "state" => agent_key = Some(field("key")),
                _ => {}
            }
        }
    }
    // Whichever control-plane node was ACTIVE first has founded the cluster, and the others have joined.
    let mut files = Vec::new();
    for name in ["control-plane-1", "control-plane-2"] {
        files.push(
            stack.hardware(&cluster.node(name).await).await["kubeadm_configurations"][0].take(),
        );
    }
    let joined = files.iter().map(text).find(|file| file.contains("JoinConfiguration")).unwrap();
    let joined: Value = joined.trim_start_matches("---").parse().unwrap();
    secrets
        .push(("a certificate key".into(), text(&joined["controlPlane"]["certificateKey"]).into()));
    assert_eq!(secrets.len(), 8, "{secrets:?}");
    tenant.admin.until(&cluster.path("/snapshots"), |it| it["items"][0].is_object()).await;
    cluster.delete().await;

    let planted = "planted-kubeconfig-token-6b1f0c92e7";
    let file = format!(
        "clusters: [{{name: lab, cluster: {{server: 'https://192.0.2.10'}}}}]\nusers: [{{user: {{token: {planted}}}}}]"
    );
    tenant.register_cluster("adopted", &file, 0).await.expect(202);
    let refusal = tenant.register_cluster("broken", &file[..file.len() - 1], 0).await.expect(400);
    secrets.push(("a registered kubeconfig".into(), planted.into()));
    flows.errors.push(refusal.to_string());
    flows.secrets.extend(
        secrets.into_iter().chain(keys::needles("a cluster agent's key", &agent_key.unwrap())),
    );
}
