use std::sync::Arc;

use russh::ChannelMsg;
use russh::keys::{PrivateKeyWithHashAlg, load_secret_key};
use serde_json::json;
use simulator::LustreVersion::{V2_14, V2_15, V2_16, V2_17};
use simulator::SshKeys;

use crate::client::{GPU, Site, until};

struct KnownHost(String);

impl russh::client::Handler for KnownHost {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        key: &russh::keys::PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        Ok(key.public_key().to_openssh()? == self.0)
    }
}

async fn log_in(site: &Site, user: &str) -> Option<russh::client::Handle<KnownHost>> {
    let keys = SshKeys::ensure(&site.config.dir).unwrap();
    let key = Arc::new(load_secret_key(keys.client_key, None).unwrap());
    let connecting =
        russh::client::connect(Arc::default(), site.at.lustre, KnownHost(keys.host_key));
    let mut session = connecting.await.ok()?;
    let login = session.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key, None));
    login.await.ok()?.success().then_some(session)
}

/// The exit status and stdout of a command, if the login works and a reply comes.
async fn ssh(site: &Site, user: &str, command: &str) -> Option<(u32, String)> {
    let session = log_in(site, user).await?;
    let mut channel = session.channel_open_session().await.unwrap();
    channel.exec(true, command).await.unwrap();
    let mut stdout = String::new();
    loop {
        match channel.wait().await? {
            ChannelMsg::Data { data } => stdout += &String::from_utf8_lossy(&data),
            ChannelMsg::ExitStatus { exit_status } => return Some((exit_status, stdout)),
            _ => {}
        }
    }
}

#[tokio::test]
async fn serves_commands_over_ssh_and_can_lose_their_replies() {
    let site = Site::start().await;
    assert_eq!(
        ssh(&site, "root", "lctl get_param -n nodemap.active").await,
        Some((0, "1\n".into()))
    );
    assert_eq!(ssh(&site, "guest", "test -d /lustre").await, None);
    for (fault, exit) in [("down", 1), ("lose_replies", 0)] {
        site.fault("devices/lustre", fault).await;
        assert_eq!(ssh(&site, "root", "mkdir /lustre/t1").await, None);
        site.fault("devices/lustre", "none").await;
        assert_eq!(site.sh("test -d /lustre/t1").await.0, exit);
    }
}

#[tokio::test]
async fn an_expired_login_closes_open_sessions_only() {
    let site = Site::start().await;
    let session = log_in(&site, "root").await.unwrap();
    site.fault("devices/lustre", "expire_login").await;
    until("the session to close", async || session.is_closed()).await;
    assert_eq!(ssh(&site, "root", "test -d /lustre").await, Some((0, String::new())));
}

#[tokio::test]
async fn a_clashing_range_fails_in_each_release_s_own_way() {
    let dialects = [
        (V2_14, 1, "errno: 17"),
        (V2_15, 17, "File exists"),
        (V2_16, 17, "File exists"),
        (V2_17, 1, "File exists"),
    ];
    for (version, exit, words) in dialects {
        let site = Site::start_with(|config| config.lustre_version = version).await;
        let setup = "lctl nodemap_add a && lctl nodemap_add b && \
                     lctl nodemap_add_range --name a --range '10.251.0.[1-8]@o2ib'";
        assert_eq!(site.sh(setup).await.0, 0);
        assert_eq!(site.machine(GPU).await["nodemap"], "a");
        let clash = site.sh("lctl nodemap_add_range --name b --range 10.251.0.8@o2ib").await;
        assert!(clash.0 == exit && clash.1.contains(words), "{version:?}: {clash:?}");
        assert_eq!(site.sh("lctl nodemap_del_range --name b --range 10.251.0.8@o2ib").await.0, 22);
        site.sh("lctl nodemap_del a").await;
        assert_eq!(site.machine(GPU).await["nodemap"], json!(null));
    }
}

#[tokio::test]
async fn refuses_what_a_shell_or_lustre_would_misread() {
    let site = Site::start().await;
    site.sh("lctl nodemap_add a").await;
    for (command, words) in [
        ("lctl nodemap_add_range --name a --range 10.0.0.[1-4]@o2ib", "not quoted"),
        ("mkdir \"/lustre/$HOME\"", "expansion"),
        ("lctl nodemap_add_range --name a --range '10.0.[1-2].5@o2ib'", "contiguous"),
        ("lctl nodemap_add with-hyphen", "invalid nodemap name"),
        ("lfs setquota -p 5 -b 2G -B 1G /lustre", "Invalid argument"),
    ] {
        let (exit, text) = site.sh(command).await;
        assert!(exit != 0 && text.contains(words), "{command}: {text}");
    }
    assert_eq!(site.sh("mkdir '/lustre/a && b' && stat -c %a '/lustre/a && b'").await.1, "755\n");
}

#[tokio::test]
async fn only_a_saved_fileset_lasts_and_it_outlives_its_nodemap() {
    let site = Site::start().await;
    site.sh("lctl nodemap_add a && lctl nodemap_set_fileset --name a --fileset /a").await;
    let site = site.restart_with(|_| {}).await;
    assert_eq!(site.sh("lctl get_param -n nodemap.a.fileset").await.1, "\n");
    site.sh("lctl set_param -P nodemap.a.fileset=/a && lctl nodemap_del a && lctl nodemap_add a")
        .await;
    assert_eq!(site.sh("lctl get_param -n nodemap.a.fileset").await.1, "/a\n");
}

#[tokio::test]
async fn a_long_path_wraps_the_quota_report_before_2_16() {
    for (version, lines) in [(V2_15, 2), (V2_16, 1)] {
        let site = Site::start_with(|config| config.lustre_version = version).await;
        let path = "/lustre/a-long-tenant-name";
        site.sh(&format!(
            "mkdir {path} && lfs project -s -p 7 {path} && lfs setquota -p 7 -B 1G /lustre"
        ))
        .await;
        let (_, report) = site.sh(&format!("lfs quota -q -p 7 {path}")).await;
        assert_eq!(report.lines().count(), lines);
        let fields: Vec<_> = report.split_whitespace().collect();
        assert_eq!(fields, [path, "4", "0", "1048576", "-", "1", "0", "0", "-"]);
    }
}

#[tokio::test]
async fn rejecting_still_allows_a_teardown() {
    let site = Site::start().await;
    let empty = site.get("/devices/lustre").await;
    site.sh("mkdir -p /lustre/a/b && lctl nodemap_add a && lfs setquota -p 7 -B 1G /lustre").await;
    site.fault("devices/lustre", "reject").await;
    assert_eq!(site.sh("mkdir /lustre/c").await.0, 1);
    let teardown = "lctl set_param -P nodemap.a.fileset=clear && lctl nodemap_del a && \
                    lfs setquota -p 7 -b 0 -B 0 /lustre && rm -rf -- /lustre/a";
    assert_eq!(site.sh(teardown).await.0, 0);
    assert_eq!(site.get("/devices/lustre").await, empty);
}
