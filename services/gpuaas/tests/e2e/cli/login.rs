use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::{User, after, assert_holds, finish, lines};
use crate::harness::{Site, text};

const CONTEXTS: &str = "config/gpuaas/contexts.json";

impl User {
    fn login(&self, context: &str) -> Value {
        let saved: Value = fs::read_to_string(self.path(CONTEXTS)).unwrap().parse().unwrap();
        saved["contexts"][context]["login"].clone()
    }

    /// As if its access token had been ended early.
    fn spoil_token(&self, context: &str) {
        let saved = fs::read_to_string(self.path(CONTEXTS)).unwrap();
        self.write(CONTEXTS, saved.replace(text(&self.login(context)["access_token"]), "spoilt"));
    }
}

fn at(site: &Site) -> String {
    format!("--api {} --ca '{}'", text(&site.manifest["token_api"]), site.file("ca").display())
}

#[tokio::test]
async fn a_person_logs_in_with_a_code_stays_logged_in_and_logs_out() {
    let (site, user) = (Site::shared().await, User::new());
    site.onboard("cli-people", json!({})).await;
    let issuer = format!("{}/realms/cli-people", text(&site.manifest["idp"]));
    let mut login = user.start(&format!("login {} --issuer {issuer} --context work", at(&site)));
    let mut told = lines(&mut login.stderr);
    let (page, code) = (after(&mut told, "Open: ").await, after(&mut told, "Code: ").await);
    let form = [("user_code", &*code), ("username", "ann"), ("role", "Tenant Viewer")];
    let approval = site.https().build().unwrap().post(page.split('?').next().unwrap()).form(&form);
    approval.send().await.unwrap().error_for_status().unwrap();
    assert_eq!(after(&mut told, "Logged in as ").await, "ann. The current context is work.");
    assert_eq!(finish(login).await.code, Some(0));

    let mode = |path| fs::metadata(user.path(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(CONTEXTS), mode("config/gpuaas")), (0o600, 0o700));
    user.sees("whoami", &["ann", "Tenant Viewer", "context work"]).await;
    user.fails("node order h100-8", 2, "the project could be main or other").await;
    user.ok("context use work -p other").await;
    user.fails("node order h100-8", 4, "nodes.order").await;
    user.fails("node list --as cell-viewer", 2, "only with `gpuaas dev`").await;

    // Commands that run together must not spend one refresh token twice.
    user.spoil_token("work");
    futures::future::join_all([(); 3].map(|()| user.sees("project list", &["main"]))).await;
    let login = user.login("work");
    let listed = user.ok("context list -o yaml").await;
    assert_holds(&listed, &["cli-people", "other", "person"]);
    assert!(!listed.contains(text(&login["access_token"])));

    let before = fs::read(user.path(CONTEXTS)).unwrap();
    user.ok("logout").await;
    user.fails("project list", 4, "gpuaas login --context work").await;
    assert!(!user.login("work").to_string().contains(text(&login["method"]["refresh_token"])));
    user.write(CONTEXTS, before);
    user.spoil_token("work");
    user.fails("project list", 4, "the identity provider refused").await;
}

#[tokio::test]
async fn a_service_account_works_within_its_allowlist_by_secret_or_by_key() {
    let (site, user) = (Site::shared().await, User::new());
    let tenant = site.onboard("cli-robots", json!({})).await;
    let routes = [
        "POST /api/baremetal-manager/allocate",
        "GET /api/baremetal-manager/{node_id}/status",
        "POST /api/baremetal-manager/{node_id}/release",
    ];
    let key = tenant.account("main", "ci", "CLIENT_SECRET", &routes).await;
    let account = format!("-t cli-robots -p main --account {}", text(&key["account_id"]));
    let login = format!("login {} --context ci {account} --secret-file -", at(&site));
    assert_eq!(user.feed(&login, "gpk_wrong").await.code, Some(4));
    assert!(!user.path(CONTEXTS).exists());
    let accepted = user.feed(&login, &format!("{}\r\n", text(&key["secret"]))).await;
    assert_eq!(accepted.code, Some(0), "{accepted:?}");

    user.spoil_token("ci");
    let ordered = user.run("node order h100-8 --image ubuntu-24.04 -o id").await;
    assert_holds(&ordered.err, &["Price: not known", "ACTIVE"]);
    user.sees(&format!("node release {} --yes", ordered.out), &["RELEASED"]).await;
    user.sees("whoami", &["context ci"]).await;

    let key =
        tenant.account("main", "reader", "API_KEY", &["GET /api/baremetal-manager/nodes"]).await;
    user.write("key", text(&key["secret"]));
    user.ok(&format!("login {} --context reader --token-file key", at(&site))).await;
    assert_eq!(user.ok("node list --all -o id").await, ordered.out);
    user.fails("node list --context ci", 4, "FORBIDDEN").await;
    user.ok("context delete reader").await;
    assert_eq!(user.ok("context list -o id").await, "ci\n");
    user.fails("node list", 4, "not logged in").await;
}
