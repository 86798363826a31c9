use serde_json::{Value, json};

use super::{User, after, assert_holds, lines};
use crate::harness::{eventually, text};

const FILE: &str = "\
name: lab
networks:
  - name: research
    cidr: 10.20.0.0/16
volumes:
  - name: data
    size: 10GB
nodes:
  - name: workers
    flavor: h100-8
    count: 2
    network: research
    user_data: |
      #!/bin/sh
      echo héllo
";

impl User {
    /// Each step of the plan, as its action, kind and name.
    async fn plan(&self, flags: &str) -> Vec<String> {
        let plan = self.json(&format!("apply -f lab.yaml {flags}")).await;
        let words = |step: &Value| ["action", "kind", "name"].map(|key| text(&step[key])).join(" ");
        plan.as_array().unwrap().iter().map(words).collect()
    }
}

#[tokio::test]
async fn it_converges_after_an_interruption_and_touches_only_what_is_its_own() {
    let (_site, tenant, user) = User::of_new_tenant("cli-apply", json!({})).await;
    let stranger = tenant.active_node(json!({"labels": {"name": "workers"}})).await;
    user.ok("storage create data --size 5").await;
    user.write("lab.yaml", FILE);
    let first = ["create network research", "create volume lab.data", "order nodes workers"];
    assert_eq!(user.plan("--dry-run").await, first);
    assert_eq!(tenant.nodes().await.len(), 1);

    let mut killed = user.start("apply -f lab.yaml");
    let mut told = lines(&mut killed.stderr);
    after(&mut told, "network research").await;
    killed.kill().await.unwrap();
    let mut killed = user.start("apply -f lab.yaml");
    eventually("the order", || async { (tenant.nodes().await.len() > 1).then_some(()) }).await;
    killed.kill().await.unwrap();
    assert_eq!(user.plan("").await, [""; 0]);
    let nodes = tenant.nodes().await;
    assert_eq!(Vec::from_iter(nodes.iter().map(|it| text(&it["state"]))), ["ACTIVE"; 3]);
    assert_eq!(nodes[1]["network_id"], user.json("network show research").await["network_id"]);
    assert_eq!(user.json("network show default").await["vpc_id"], "");

    // As PowerShell saves it. Its script is the same, so not even a note follows.
    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    user.write("lab.yaml", Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)));
    let told = user.run("apply -f lab.yaml").await.err;
    let (target, rest) = told.split_once('\n').unwrap();
    assert!(target.starts_with("For cli-apply/main, by dev mode"), "{told}");
    assert_eq!(rest, "There is nothing to change.\n");

    // Two runs at once see the same gap, and fill it once.
    tenant.release(&nodes[1]).await;
    tokio::join!(user.plan(""), user.plan(""));
    assert_eq!(tenant.nodes().await.len(), 4);

    user.write("lab.yaml", FILE.replace("h100-8", "cpu-32"));
    user.fails("apply -f lab.yaml --yes", 2, "lab.yaml:10: it exists with another flavor").await;
    user.write("lab.yaml", FILE.replace("count: 2", "count: 1").replace("10GB", "1TB"));
    user.fails("apply -f lab.yaml", 9, "--yes").await;
    assert_eq!(user.plan("--yes").await, ["release nodes workers", "resize volume lab.data"]);
    tenant.admin.await_node(&nodes[2], "ACTIVE").await;

    user.write("lab.yaml", "name: other\n");
    assert_eq!(user.plan("--prune --yes").await, [""; 0]);
    user.write("lab.yaml", "name: lab\n");
    assert_holds(&user.run("apply -f lab.yaml").await.err, &["--prune would release"]);
    assert_eq!(
        user.plan("--prune --yes").await,
        ["delete volume lab.data", "release nodes workers"]
    );
    assert_eq!(user.ok("node list -o id").await.trim(), stranger["node_id"]);
    user.sees("storage list -o csv", &[",data,cli-apply,main,ACTIVE,5,"]).await;

    user.write("lab.yaml", FILE.replace("count: 2", "count: 0"));
    assert_eq!(user.plan("").await, ["restore volume lab.data", "resize volume lab.data"]);
    user.ok("storage delete lab.data --purge --yes").await;
    assert_eq!(user.plan("").await, ["create volume lab.data"]);
    assert_eq!(user.json("storage show lab.data").await["state"], "ACTIVE");
    tenant.release(&stranger).await;
}

#[tokio::test]
async fn a_cluster_made_by_hand_is_not_the_files() {
    let (_site, tenant, user) = User::of_new_tenant("cli-cluster", json!({})).await;
    user.sees("cluster create train --flavor h100-8", &["KUBERNETES", "ACTIVE"]).await;
    let kubeconfig = user.ok("cluster kubeconfig train --access viewer --ttl 10m").await;
    assert_eq!(serde_saphyr::from_str::<Value>(&kubeconfig).unwrap()["kind"], "Config");
    user.write("lab.yaml", "name: lab\nclusters:\n- {name: train, flavor: h100-8, workers: 2}\n");
    user.fails("apply -f lab.yaml --yes", 2, "lab.yaml:3: the project has a cluster").await;

    assert_eq!(user.json("cluster scale train --workers 2").await["gpus_total"], 16);
    user.fails("cluster scale train --workers 1", 9, "erase 1 worker").await;
    user.sees("cluster delete train --drain 0s --yes", &["RELEASED"]).await;
    tenant.assert_holds_nothing().await;
}

#[tokio::test]
async fn a_mistake_is_shown_with_its_line_before_anything_changes() {
    let (site, _, user) = User::of_new_tenant("cli-typos", json!({"gpus": 0})).await;
    for (right, wrong, said) in [
        ("count: 2", "cuont: 2", "11: unknown field `cuont`"),
        ("count: 2", "count: two", "11: expected a whole number"),
        ("count: 2", "count: 2000", "11: the most is 1024"),
        ("count: 2", "count: 2\n    count: 3", "12: "),
        ("    count: 2", "\tcount: 2", "11: indent with spaces"),
        ("count: 2", "ssh_keys: [absent.pub]", "11: cannot use absent.pub"),
        ("count: 2", "labels: {gpuaas/apply: theirs}", "11: the label gpuaas/apply is reserved"),
        ("count: 2", "image: plan9", "11: the image must be"),
        ("10GB", "10 MB", "7: expected a whole number of GB"),
        ("10GB", "10GB\n  - {name: data, size: 1}", "8: data is named twice"),
        ("10.20.0.0", "10.20.0.1", "4: host bits are set"),
        ("h100-8", "h100", "10: the flavor must be"),
        ("network: research", "network: reserch", "12: there is no network"),
        ("name: lab", "name: My.Lab", "1: \"My.Lab\" is not"),
        ("name: lab", "name: lab\nproject: other", "2: the command names another project"),
    ] {
        user.write("lab.yaml", FILE.replace(right, wrong));
        user.fails("apply -f lab.yaml --yes", 2, &format!("lab.yaml:{said}")).await;
    }
    user.write("lab.yaml", Vec::from_iter(FILE.chars().map(|it| it as u8)));
    user.fails("apply -f lab.yaml", 2, "lab.yaml:15: this is not UTF-8").await;
    assert_eq!(user.json("network list").await.as_array().unwrap().len(), 1);

    user.write("lab.yaml", "name: lab\nnodes:\n- {name: one, flavor: h100-8}\n");
    user.fails("apply -f lab.yaml", 6, "lab.yaml:3: cannot order the nodes one").await;

    let manual = include_str!("../../../../../docs/cli.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split_once("```").unwrap().0;
    user.write("lab.yaml", example.replace("acme", "cli-typos").replace("project: lab", ""));
    assert_eq!(user.plan("--dry-run").await.len(), 4);

    let operator = User::operator(&site);
    operator.write("lab.yaml", example.replace("acme", "cli-typos"));
    operator.fails("apply -f lab.yaml", 3, "lab.yaml:3: project lab was not found").await;
}
