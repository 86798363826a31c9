use std::{collections::BTreeSet, io::pipe};

use super::{User, assert_holds, finish};
use crate::harness::BINARY;

const MANUAL: &str = include_str!("../../../../../docs/cli.md");

/// The first word of each line under `heading`.
fn listed<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let section = help.split_once(heading).map_or("", |(_, rest)| rest);
    section.lines().skip(1).take_while(|line| !line.is_empty()).map(str::trim)
}

fn commands(help: &str) -> BTreeSet<&str> {
    let names = listed(help, "Commands:").filter_map(|line| line.split(' ').next());
    names.filter(|&name| name != "help").collect()
}

#[tokio::test]
async fn every_noun_has_examples_that_parse_and_the_verbs_that_the_manual_lists() {
    let user = User::new();
    let root = user.ok("-h").await;
    let mut pages = vec![root.clone()];
    for alone in ["login", "logout", "whoami", "apply", "trace", "api", "doctor"] {
        pages.push(user.ok(&format!("{alone} -h")).await);
    }
    let table = MANUAL.split("| Noun | Verbs |\n|---|---|\n").nth(1).unwrap();
    for row in table.lines().take_while(|row| row.starts_with('|')) {
        let mut words = row.split('`').skip(1).step_by(2);
        let noun = words.next().unwrap();
        let help = user.ok(&format!("{noun} -h")).await;
        assert_eq!(commands(&help), words.collect(), "{noun}");
        pages.push(help);
    }
    assert!(pages.iter().all(|page| page.contains("Examples:")));
    for verb in ["node order", "node release", "cluster create", "app launch"] {
        pages.push(user.ok(&format!("{verb} -h")).await);
    }

    for example in pages.iter().flat_map(|page| listed(page, "Examples:")) {
        let line = example.strip_prefix("gpuaas ").unwrap().split(" > ").next().unwrap();
        // Once it is parsed, a command with a missing authority gets no further, and dials nothing.
        let ran = user.run(&format!("{line} --ca missing.pem")).await;
        assert!(!ran.err.contains("try '--help'"), "{example}: {}", ran.err);
    }
}

#[tokio::test]
async fn without_a_site_it_completes_and_says_what_is_missing() {
    let user = User::new();
    for shell in ["bash", "zsh", "fish"] {
        user.sees(&format!("completion {shell}"), &["kubeconfig", "no-wait", "quarantined"]).await;
    }
    assert_holds(&user.fails("node list", 4, "not logged in").await.err, &["gpuaas login"]);
    user.fails("node list --dir .", 7, "no `gpuaas dev` is running").await;
    user.fails("node list --dir . --context a", 2, "only one of").await;
    user.fails("node list --context a", 3, "no context a").await;
    user.fails("node list --api https://127.0.0.1:1", 2, "--token-file").await;
    user.fails("node list --state asleep", 2, "provisioning").await;
    user.fails("node lst", 2, "'list'").await;
    user.fails("storage create data", 2, "--size").await;
    user.fails("storage create data --size 1.5TB", 2, "whole number").await;
    user.write("config/gpuaas/contexts.json", "{\n\"contexts\": \"hunter2\"}");
    assert!(!user.fails("context list", 2, "damaged at line 2").await.err.contains("hunter2"));
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let (user, (reader, writer)) = (User::new(), pipe().unwrap());
    drop(reader);
    let child = user.program(BINARY).args(["completion", "bash"]).stdout(writer).spawn();
    let ran = finish(child.unwrap()).await;
    assert_eq!((ran.code, ran.err.as_str()), (Some(0), ""));
}
