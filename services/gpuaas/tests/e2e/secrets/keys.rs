//! Private keys that lie in no file of ours.

use base64::{Engine, engine::general_purpose::STANDARD};
use loadtest::audit::{secrets::Secrets, stores::Stores};
use serde_json::{Value, json};
use store::Sealer;

use crate::{
    harness::{Stack, text},
    sites::suite::client::Holder,
};

/// One line of the key's PEM, and the same part of its DER.
pub fn needles(name: &str, key: &str) -> Secrets {
    // The first line of base64 is mostly a header that all keys of a kind share.
    let line = key.lines().nth(2).unwrap();
    let der = hex::encode(STANDARD.decode(line).unwrap());
    [line.to_owned(), der].map(|needle| (name.to_owned(), needle)).into()
}

pub async fn on_the_node(stack: &Stack, node: &Value) -> Secrets {
    needles("a node's key", &Holder::on_the_machine(stack, node).await.key)
}

/// Those of the first root, and of every root and intermediate that site-manager then makes.
pub async fn of_the_ca_through_rotations(stack: &Stack) -> Secrets {
    let mut keys = vec![Holder::stored(stack, "ca").key];
    keys.extend(unsealed(stack).await);
    let operator = stack.operator().await.with("idempotency-key", "rotation");
    for path in ["/api/pki/issuer/rotate", "/api/pki/roots/rotate"] {
        let rotated = operator.post(path, &json!({})).await.expect(200);
        assert!(!rotated.to_string().contains("PRIVATE KEY"), "{path}");
        keys.extend(unsealed(stack).await);
    }
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 6, "two roots, three intermediates, and the next one");
    keys.iter().flat_map(|key| needles("a key of the CA", key)).collect()
}

async fn unsealed(stack: &Stack) -> Vec<String> {
    let settings = stack.settings("site-manager")["database"].take();
    let sealer = Sealer::new(&serde_json::from_value(settings).unwrap()).unwrap();
    let stores = Stores::locate(&stack.inner).await.unwrap();
    let mut database = stores.postgres("site-manager").await.unwrap();
    let row = sqlx::query_scalar("SELECT hierarchy FROM authority");
    let ca: Value = row.fetch_one(&mut database).await.unwrap();

    let sealed = [&ca["key"], &ca["next_key"], &ca["roots"][0]["key"]];
    let open = |sealed| {
        let sealed = serde_json::from_value(text(sealed).into()).unwrap();
        String::from_utf8(sealer.open("the certificate authority", &sealed).unwrap()).unwrap()
    };
    sealed.into_iter().filter(|it| !it.is_null()).map(open).collect()
}
