//! Vault on loopback, with TLS and storage on disk, set up as the docs say.

use std::fs;

use serde_json::{Value, json};
use tokio::process::Command;
use x509_parser::pem::parse_x509_pem;

use crate::{
    daemon::{Daemon, Scratch},
    harness::{Api, eventually, text},
    suite::client::Holder,
    tools,
};

pub struct Vault {
    pub daemon: Daemon,
    /// Has the root token.
    pub admin: Api,
    /// Above the intermediate in the mount `pki`, in PEM.
    pub root: String,
    url: String,
    /// The unseal key and the root token.
    secrets: Value,
    scratch: Scratch,
}

impl Vault {
    pub async fn start() -> Self {
        let mut scratch = Scratch::new();
        let address = format!("127.0.0.1:{}", scratch.port());
        let url = format!("https://{address}");
        let listener =
            json!({"address": address, "tls_cert_file": "api.pem", "tls_key_file": "api.key"});
        let config = json!({
            "storage": {"file": {"path": "data"}},
            "listener": {"tcp": listener},
            "api_addr": url,
            "disable_clustering": true,
            "disable_mlock": true,
        });
        scratch.write("vault.json", &config.to_string());
        let daemon = Daemon::start("vault", &scratch, "server -config=vault.json").await;

        let anyone = Api::new(scratch.https(), &url);
        await_listening(&daemon, &anyone).await;
        let shares = json!({"secret_shares": 1, "secret_threshold": 1});
        let secrets = anyone.post("/v1/sys/init", &shares).await.expect(200);
        let admin = anyone.bearing(text(&secrets["root_token"]));
        let mut vault = Self { daemon, admin, root: String::new(), url, secrets, scratch };
        vault.unseal().await;
        vault.write("sys/mounts/pki", json!({"type": "pki"})).await;
        vault.root = vault.new_hierarchy("first").await;
        vault.issue_under("first").await;
        vault.follow_the_docs().await;
        vault.new_token().await;
        vault
    }

    pub fn settings(&self) -> String {
        let [token_file, ca_file] = ["token", "ca.pem"].map(|name| self.scratch.path(name));
        format!(
            "[site-manager.vault]\nurl = '{}'\ntoken_file = '{}'\nca_file = '{}'\n",
            self.url,
            token_file.display(),
            ca_file.display()
        )
    }

    /// It is sealed then.
    pub async fn resume(&mut self) {
        self.daemon.resume().await;
        await_listening(&self.daemon, &self.admin).await;
    }

    pub async fn unseal(&self) {
        self.write("sys/unseal", json!({"key": self.secrets["keys"][0]})).await;
    }

    /// Asserts success, and gives the reply if there is one.
    pub async fn write(&self, path: &str, body: Value) -> Value {
        let answer = self.admin.post(&format!("/v1/{path}"), &body).await;
        assert!(answer.is_success(), "{path}: {}", answer.text);
        answer.text.parse().unwrap_or_default()
    }

    /// Makes a root in a mount of its own, and an intermediate under it in `pki`. Returns the root.
    pub async fn new_hierarchy(&self, name: &str) -> String {
        let mount = json!({"type": "pki", "config": {"max_lease_ttl": "3650d"}});
        self.write(&format!("sys/mounts/{name}"), mount).await;
        let wish = json!({"common_name": format!("{name} root"), "key_type": "ec", "ttl": "3650d"});
        let root = self.write(&format!("{name}/root/generate/internal"), wish).await;
        let root = format!("{}\n", text(&root["data"]["certificate"]));

        let wish = json!({"common_name": format!("{name} issuer"), "key_type": "ec"});
        let request = self.write("pki/intermediate/generate/internal", wish).await;
        let wish = json!({"csr": request["data"]["csr"], "use_csr_values": true, "ttl": "1825d"});
        let signed = self.write(&format!("{name}/root/sign-intermediate"), wish).await;
        let import = |pem: &str| self.write("pki/issuers/import/cert", json!({"pem_bundle": pem}));
        import(&root).await;
        let issuer = import(text(&signed["data"]["certificate"])).await;
        let path = format!("pki/issuer/{}", text(&issuer["data"]["imported_issuers"][0]));
        self.write(&path, json!({"issuer_name": name})).await;
        root
    }

    pub async fn issue_under(&self, hierarchy: &str) {
        self.write("pki/config/issuers", json!({"default": hierarchy})).await;
    }

    /// Writes the roles and the policy, by running the commands that the docs show.
    pub async fn follow_the_docs(&self) {
        let page = tools::in_repository("docs/configuration/site-manager.md");
        let page = fs::read_to_string(page).unwrap();
        let commands = page.split_once("## `vault`").unwrap().1.split_once("```sh\n").unwrap().1;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-ec", commands.split_once("```").unwrap().0]).env_clear();
        shell.env("PATH", tools::path("vault").parent().unwrap());
        shell.env("HOME", self.scratch.path("home")).env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        shell.env("VAULT_ADDR", &self.url).env("VAULT_CACERT", self.scratch.path("ca.pem"));
        tools::run(shell.env("VAULT_TOKEN", text(&self.secrets["root_token"]))).await.succeeded();
    }

    /// Gives site-manager a token with only the documented policy, as an agent would.
    pub async fn new_token(&self) {
        let wish = json!({"policies": ["site-manager"], "no_default_policy": true});
        let created = self.write("auth/token/create", wish).await;
        self.scratch.write("token", &format!("{}\n", text(&created["auth"]["client_token"])));
    }

    pub async fn revoke_token(&self) {
        let token = fs::read_to_string(self.scratch.path("token")).unwrap();
        self.write("auth/token/revoke", json!({"token": token.trim()})).await;
    }

    /// The serial numbers of all that `pki` has revoked.
    pub async fn revoked(&self) -> Vec<String> {
        let answer = self.admin.get("/v1/pki/certs/revoked?list=true").await;
        // Which is how Vault says that a list is empty.
        if answer.status == 404 {
            return Vec::new();
        }
        serde_json::from_value(answer.expect(200)["data"]["keys"].take()).unwrap()
    }

    pub async fn has_revoked(&self, holder: &Holder) -> bool {
        let (_, pem) = parse_x509_pem(holder.chain.as_bytes()).unwrap();
        let bytes = pem.parse_x509().unwrap().serial.to_bytes_be();
        let serial: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let record = self.admin.get(&format!("/v1/pki/cert/{}", serial.join(":"))).await;
        record.expect(200)["data"]["revocation_time"].as_u64().unwrap() != 0
    }

    pub async fn await_revoked(&self, holder: &Holder) {
        let revoked = || async { self.has_revoked(holder).await.then_some(()) };
        eventually("Vault to hear of a revocation", revoked).await;
    }
}

async fn await_listening(daemon: &Daemon, api: &Api) {
    let probe = || async {
        api.try_send(reqwest::Method::GET, "/v1/sys/seal-status", "").await?;
        Ok(())
    };
    daemon.ready(probe).await;
}
