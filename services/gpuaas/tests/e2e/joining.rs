//! `gpuaas site join`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use pki::{Leaf, files::Pair};
use serde_json::{Value, json};

use crate::{
    certificates::replace_root,
    harness::{
        Api, Site, Stack,
        command::{Running, failure, gpuaas, success},
        eventually, text,
    },
};

/// A site that an administrator has created, and the machine that will run it.
struct Remote<'a> {
    stack: &'a Site,
    uuid: String,
    machine: tempfile::TempDir,
}

impl<'a> Remote<'a> {
    async fn invited(stack: &'a Site) -> Self {
        let (uuid, machine) = (uuid::Uuid::new_v4().to_string(), tempfile::tempdir().unwrap());
        let remote = Self { stack, uuid, machine };
        let body = json!({"site_id": remote.uuid});
        remote.hand_over(&stack.operator().await.post("/api/sites", &body).await.expect(201));
        remote
    }

    fn hand_over(&self, site: &Value) {
        fs::write(self.dir().join("otp.txt"), format!("{}\n", text(&site["otp"]))).unwrap();
        fs::copy(self.stack.file("ca"), self.dir().join("given.pem")).unwrap();
    }

    fn dir(&self) -> &Path {
        self.machine.path()
    }

    fn args(&self) -> Vec<&str> {
        let mut args: Vec<_> = "site join --ca given.pem --otp-file otp.txt".split(' ').collect();
        args.extend(["--url", text(&self.stack.manifest["sites"]), "--uuid", &self.uuid]);
        args
    }

    fn start(&self) -> Running {
        Running::start(self.dir(), &self.args(), &[])
    }

    async fn once(&self) -> std::process::Output {
        gpuaas(self.dir(), &[self.args(), vec!["--once"]].concat(), &[]).await
    }

    fn certificate(&self) -> Leaf {
        Leaf::from_pem(&Pair::named(&self.dir().join("site"), "site").read().unwrap().0).unwrap()
    }

    fn path(&self) -> String {
        format!("/api/sites/{}", self.uuid)
    }

    async fn admin(&self) -> Api {
        self.stack.operator().await
    }

    async fn await_status(&self, status: &str) {
        eventually(status, || async {
            let site = self.admin().await.get(&self.path()).await;
            let site = Some(site).filter(|it| it.status != 503)?.expect(200);
            let found = [&site["state"], &site["control_plane_status"]];
            (found == ["REGISTRATION_COMPLETE", status]).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_site_lives_through_renewals_a_new_root_and_its_own_expiry_until_it_is_deleted() {
    let overrides = "[site-manager]\nlifetimes.site = '10s'\nsites.heartbeat = '1s'";
    let stack = Stack::start(1, overrides).await;
    let remote = Remote::invited(&stack).await;
    let otp = fs::read_to_string(remote.dir().join("otp.txt")).unwrap();

    let outage = stack.take_down("site-manager");
    let mut running = remote.start();
    running.await_log("waiting for the listener", 1).await;
    assert!(failure(&remote.once().await).contains("in use by another run"));
    outage.end().await;
    remote.await_status("HEALTHY").await;
    let key = fs::metadata(remote.dir().join("site/site.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);

    running.await_log("renewed the certificate", 1).await;
    replace_root(&stack).await;
    let bundle = || fs::read_to_string(remote.dir().join("site/ca.pem")).unwrap();
    let has_followed =
        || async { (bundle() == stack.inner.read("pki/ca.pem").unwrap()).then_some(()) };
    eventually("the site to drop the old root", has_followed).await;
    running.stop().await;
    assert!(!running.log().contains(otp.trim()));

    remote.await_status("UNREACHABLE").await;
    eventually("the expiry", || async { remote.certificate().has_expired().then_some(()) }).await;
    fs::remove_file(remote.dir().join("otp.txt")).unwrap();
    let mut running = remote.start();
    remote.await_status("HEALTHY").await;

    remote.admin().await.delete(&remote.path()).await.expect(200);
    assert_eq!(running.await_exit().await.code(), Some(1));
    assert!(running.log().contains("needs a roll"), "{}", running.log());
}

#[tokio::test]
async fn mistakes_are_named_and_leave_the_otp_usable() {
    let stack = Site::shared().await;
    let mut remote = Remote::invited(&stack).await;
    let file = |name| remote.machine.path().join(name);
    let [otp, roots] = ["otp.txt", "given.pem"].map(|it| fs::read_to_string(file(it)).unwrap());
    let strangers = pki::Root::generate(std::time::Duration::from_hours(1)).unwrap();
    for (name, wrong, right, cause) in [
        ("otp.txt", "A".repeat(20), &otp, "Bad OTP"),
        ("otp.txt", "\n".into(), &otp, "otp.txt is empty"),
        ("given.pem", otp.clone(), &roots, "cannot use given.pem"),
        ("given.pem", strangers.certificate().to_pem(), &roots, "check --url and --ca"),
    ] {
        fs::write(file(name), wrong).unwrap();
        let error = failure(&remote.once().await);
        assert!(error.contains(cause) && !error.contains(otp.trim()), "{cause}: {error}");
        fs::write(file(name), right).unwrap();
    }

    // As PowerShell saves them.
    for (name, text) in [("otp.txt", otp), ("given.pem", roots)] {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        fs::write(file(name), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)))
            .unwrap();
    }
    let other = uuid::Uuid::new_v4().to_string();
    let own = std::mem::replace(&mut remote.uuid, other.clone());
    assert!(failure(&remote.once().await).contains("site UUID not found"));
    remote.uuid = own.to_uppercase();
    success(&remote.once().await);
    remote.await_status("HEALTHY").await;

    remote.uuid = other;
    assert!(failure(&remote.once().await).contains(&format!("belongs to the site {own}")));
}

#[tokio::test]
async fn the_same_command_resumes_and_after_a_roll_takes_the_new_otp() {
    let stack = Site::shared().await;
    let remote = Remote::invited(&stack).await;
    success(&remote.once().await);
    let first = remote.certificate();

    let roll = format!("{}/roll", remote.path());
    let rolled = remote.admin().await.post(&roll, &json!({})).await.expect(200);
    success(&remote.once().await);
    assert_eq!(remote.certificate().fingerprint, first.fingerprint);

    remote.hand_over(&rolled);
    success(&remote.once().await);
    assert_ne!(remote.certificate().key, first.key);
    remote.await_status("HEALTHY").await;
}

#[tokio::test]
async fn a_reply_that_could_not_be_saved_is_asked_for_again() {
    let stack = Site::shared().await;
    let remote = Remote::invited(&stack).await;
    let obstacle = remote.dir().join("site/ca.pem");
    fs::create_dir_all(&obstacle).unwrap();
    assert!(failure(&remote.once().await).contains("ca.pem"));
    let site = remote.admin().await.get(&remote.path()).await.expect(200);
    assert_eq!(site["state"], "HANDSHAKE_COMPLETE");

    fs::remove_dir(obstacle).unwrap();
    success(&remote.once().await);
    remote.await_status("HEALTHY").await;
}

#[tokio::test]
async fn a_listener_under_another_ca_stays_trusted() {
    let public = tempfile::tempdir().unwrap();
    pki::init(public.path(), &["127.0.0.1".into()]).unwrap();
    let Pair { certificate, key } = Pair::named(public.path(), "api");
    let overrides = format!("[site-manager.sites]\ncertificate = {certificate:?}\nkey = {key:?}");
    let stack = Stack::start(1, &overrides).await;
    let remote = Remote::invited(&stack).await;
    fs::copy(public.path().join("ca.pem"), remote.dir().join("given.pem")).unwrap();
    success(&remote.once().await);
    fs::remove_file(remote.dir().join("given.pem")).unwrap();
    success(&remote.once().await);
    remote.await_status("HEALTHY").await;
}

#[tokio::test]
async fn a_single_visit_follows_a_new_root_and_one_that_comes_too_late_says_what_to_do() {
    let stack = Stack::start(1, "").await;
    let (early, late) = (Remote::invited(&stack).await, Remote::invited(&stack).await);
    for remote in [&early, &late] {
        success(&remote.once().await);
    }
    let rotated = early.admin().await.post("/api/pki/roots/rotate", &json!({})).await.expect(200);
    success(&early.once().await);
    assert_eq!(early.certificate().issuer, text(&rotated["issuer"]["name"]));

    // As soon as it is allowed, which must leave the mesh whole.
    let retire = format!("/api/pki/roots/{}/retire", text(&rotated["roots"][1]["root_id"]));
    eventually("the services to move", || async {
        let answer = early.admin().await.post(&retire, &json!({"force": true})).await;
        (answer.status != 409).then(|| answer.expect(200))
    })
    .await;
    success(&early.once().await);
    assert!(failure(&late.once().await).contains("root was retired"));
    late.hand_over(
        &late.admin().await.post(&format!("{}/roll", late.path()), &json!({})).await.expect(200),
    );
    success(&late.once().await);
    stack.onboard("afterwards", json!({})).await.active_node(json!({})).await;
}
