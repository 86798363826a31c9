//! OpenSSL's client, against the REST API's listener.

use crate::{
    harness::{Site, text},
    tools::{self, Outcome},
};

/// Connects as the portal, and fails unless the server's certificate verifies.
async fn handshake(options: &[&str]) -> Outcome {
    let site = Site::shared().await;
    let address = text(&site.manifest["api"]).strip_prefix("https://").unwrap();
    let mut openssl = tools::command("openssl");
    openssl.args(["s_client", "-connect", address]).args(options);
    openssl.args(["-verify_return_error", "-verify_hostname", "localhost"]);
    // `-cert` reads only the first certificate of its file, and the server needs the issuer's too.
    let files = [("-CAfile", "ca"), ("-cert", "cert"), ("-cert_chain", "cert"), ("-key", "key")];
    for (option, file) in files {
        openssl.arg(option).arg(site.file(file));
    }
    tools::run(&mut openssl).await
}

#[tokio::test]
async fn it_negotiates_tls_13() {
    let session = handshake(&[]).await.succeeded();
    assert!(session.contains("New, TLSv1.3, Cipher is TLS_"), "{session}");
}

#[tokio::test]
async fn it_negotiates_tls_12_with_the_portals_cipher_only() {
    let session = handshake(&["-tls1_2"]).await.succeeded();
    assert!(session.contains("New, TLSv1.2, Cipher is ECDHE-RSA-AES256-GCM-SHA384"), "{session}");
    let others = ["-tls1_2", "-cipher", "DEFAULT:!ECDHE-RSA-AES256-GCM-SHA384"];
    handshake(&others).await.failed("alert handshake failure");
}

#[tokio::test]
async fn tls_11_is_refused() {
    // At its usual security level OpenSSL would not even ask. An alert number is the server's answer.
    handshake(&["-tls1_1", "-cipher", "DEFAULT:@SECLEVEL=0"]).await.failed("SSL alert number");
}
