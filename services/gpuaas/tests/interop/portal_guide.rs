//! The guide for the portal's engineers, by its very commands.

use std::fs;

use tokio::process::Command;

use crate::{harness::Site, tools};

#[tokio::test]
async fn its_examples_lead_from_onboarding_to_the_bill() {
    let site = Site::shared().await;
    let page = fs::read_to_string(tools::in_repository("docs/portal.md")).unwrap();
    let blocks = page.split("\n```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let [programs, ..] = ["curl", "jq", "python3"].map(tools::path);
    let path = format!("{}:/usr/bin:/bin", programs.parent().unwrap().display());

    let mut shell = Command::new("/bin/bash");
    shell.env_clear().env("PATH", path).current_dir(&site.dir);
    let printed = tools::run(shell.args(["-euc", &String::from_iter(blocks)])).await.succeeded();
    for expected in [
        "\"firewall_address\"",
        "/lustre/northwind\n",
        "\n48000.00\n",
        "idempotent-replayed: true",
        r#"{"code":"QUOTA_EXCEEDED","resource":"gpus","limit":8,"used":8,"requested":8}"#,
        r#"{"limit":10,"used":8,"level":"WARNING"}"#,
        "io.gpuaas.node.active northwind\n",
        ",250.00,INR,",
    ] {
        assert!(printed.contains(expected), "{expected:?} is not in:\n{printed}");
    }
}
