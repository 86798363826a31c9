//! The agent's removal of a member, on three real ones.

use std::{io, net::Ipv4Addr};

use agent::cluster::{ClusterTask, Command, Output, System};

use crate::{
    daemon::{Daemon, Scratch},
    harness::eventually,
    tools,
};

/// Runs etcdctl on one member, which has no TLS.
struct Node(String);

impl System for Node {
    async fn execute(&self, command: &Command) -> io::Result<Output> {
        let arguments = command
            .arguments
            .iter()
            .filter(|it| !it.starts_with("--endpoints=") && !it.contains("/etc/kubernetes/pki/"));
        let mut etcdctl = tools::command(command.program.into());
        let output = etcdctl.args(["--endpoints", &self.0]).args(arguments).output().await?;
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ok(Output { success: output.status.success(), stdout, stderr })
    }

    async fn write_file(&self, path: &str, _: &str) -> io::Result<()> {
        panic!("it writes {path}")
    }

    async fn read_file(&self, path: &str, _: u64, _: usize) -> io::Result<Vec<u8>> {
        panic!("it reads {path}")
    }
}

#[tokio::test]
async fn only_a_removal_that_keeps_the_quorum_is_made() {
    let mut scratch = Scratch::new();
    let urls = ["one", "two", "three"]
        .map(|name| (name, [(); 2].map(|()| format!("http://127.0.0.1:{}", scratch.port()))));
    let all = urls.each_ref().map(|(name, [_, peers])| format!("{name}={peers}")).join(",");
    let mut members = Vec::new();
    for (name, [clients, peers]) in &urls {
        let arguments = format!(
            "--name={name} --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster={all}"
        );
        members.push(Daemon::start("etcd", &scratch, &arguments).await);
    }
    let node = Node(urls[0].1[0].clone());
    let listed = async || {
        let output = tools::command("etcdctl")
            .args(["--endpoints", &node.0, "member", "list"])
            .output()
            .await
            .unwrap();
        Vec::from_iter(
            String::from_utf8(output.stdout)
                .unwrap()
                .lines()
                .filter(|it| it.contains(", started, "))
                .map(str::to_owned),
        )
    };
    eventually("three members", || async { (listed().await.len() == 3).then_some(()) }).await;
    members[2].kill().await;

    let unseat = async |name: &str| {
        ClusterTask::Unseat { node: name.into(), address: Ipv4Addr::new(192, 0, 2, 1) }
            .perform(&node)
            .await
    };
    // While the two elect a leader, etcd itself refuses.
    let is_ours = |error: &io::Error| error.to_string().contains("would lose its quorum: 1 of 2");
    eventually("our refusal", || async { Some(unseat("two").await.unwrap_err()).filter(is_ours) })
        .await;
    eventually("the removal", || async { unseat("three").await.ok() }).await;
    unseat("three").await.unwrap();
    let left = listed().await;
    assert!(left.len() == 2 && !left.concat().contains("three"), "{left:?}");
}
