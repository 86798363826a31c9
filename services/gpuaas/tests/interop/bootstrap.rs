//! A site joins with curl, OpenSSL and jq, by the very commands of the manual.

use serde_json::Value;
use tokio::process::Command;

use crate::{
    harness::{Site, text},
    tools,
};

const MANUAL: &str = include_str!("../../../../docs/sites.md");

/// The `sh` blocks, in order. Those marked `console` do not end.
fn script() -> String {
    MANUAL.split("\n```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

#[tokio::test]
async fn the_manuals_commands_join_and_register_a_site() {
    let stack = Site::shared().await;
    let [programs, ..] = ["curl", "openssl", "jq"].map(tools::path);
    let mut shell = Command::new("/bin/sh");
    // With this path the script can run no other build of them, and no proxy setting reaches it.
    shell.env_clear().env("PATH", programs.parent().unwrap()).current_dir(&stack.dir);
    let printed = tools::run(shell.args(["-euc", &script()])).await.succeeded();
    assert_eq!(printed, "site.pem: OK\nRegistrationComplete\n");

    let read = |file| stack.inner.read(file).unwrap();
    let reply: Value = read("creds.json").parse().unwrap();
    assert_eq!(reply.get("key"), None, "the key never travels");
    assert_eq!(reply["cacertificate"], read("pki/ca.pem"));

    let openssl = async |arguments: &str| {
        tools::run(tools::command("openssl").current_dir(&stack.dir).args(arguments.split(' ')))
            .await
    };
    let certified = openssl("x509 -in site.pem -noout -pubkey").await.succeeded();
    assert_eq!(certified, openssl("pkey -in site.key -pubout").await.succeeded());
    let verify = |how| format!("verify {how} -CAfile site-ca.pem -untrusted site.pem site.pem");
    openssl(&verify("-x509_strict")).await.succeeded();
    openssl(&verify("-purpose sslserver")).await.failed("unsuitable certificate purpose");

    let sites = stack.operator().await.items("/api/sites?provider=acme").await;
    let [site] = &sites[..] else { panic!("{sites:?}") };
    assert_eq!([&site["name"], &site["state"]], ["pune-1", "REGISTRATION_COMPLETE"]);
    let names = openssl("x509 -in site.pem -noout -subject -ext subjectAltName").await.succeeded();
    let names: Vec<_> = names.lines().map(str::trim).collect();
    let id = format!("URI:spiffe://gpuaas/site/{}", text(&site["site_id"]));
    assert_eq!(names, ["subject=CN=client", "X509v3 Subject Alternative Name:", &id]);
}
