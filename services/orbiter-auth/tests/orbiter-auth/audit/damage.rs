//! Each kind of damage, done by the database's owner.

use domain::Identity;
use mesh::audit::{ENDED, event};
use orbiter_auth::audit::{Damage, Evidence};
use serde_json::json;

use super::{Keeper, SENDER, change};

/// Nine records, with checkpoints at the third and the sixth.
async fn nine() -> Keeper {
    let keeper = Keeper::start().await;
    for _ in 0..2 {
        keeper.fill(3).await;
        keeper.log.checkpoint().await.unwrap();
    }
    keeper.fill(3).await;
    assert_eq!(keeper.records().await, 1..=9);
    keeper
}

async fn back_up(keeper: &Keeper, tables: &[&str]) {
    for table in tables {
        keeper.tamper(&format!("CREATE TABLE old_{table} AS TABLE audit_{table}")).await;
    }
}

async fn restore(keeper: &Keeper, tables: &[&str]) {
    for table in tables {
        let sql = format!("TRUNCATE audit_{table}; INSERT INTO audit_{table} TABLE old_{table}");
        keeper.tamper(&sql).await;
    }
}

#[tokio::test]
async fn triggers_refuse_all_but_appending() {
    let keeper = nine().await;
    for sql in [
        "UPDATE audit_records SET result = 'OK'",
        "DELETE FROM audit_records WHERE seq = 1",
        "TRUNCATE audit_records",
        "UPDATE audit_checkpoints SET signed_at = now()",
        "DELETE FROM audit_checkpoints",
        "TRUNCATE audit_checkpoints",
        "DELETE FROM audit_head",
        "TRUNCATE audit_head",
        "DELETE FROM audit_keys",
        "TRUNCATE audit_keys",
    ] {
        let refusal = domain::chain(&keeper.run(sql).await.expect_err(sql));
        assert!(refusal.contains("append-only"), "{sql}: {refusal}");
    }
}

#[tokio::test]
async fn a_change_to_any_column_is_found() {
    let keeper = nine().await;
    back_up(&keeper, &["records"]).await;
    let columns = keeper
        .texts(
            "SELECT column_name || ' ' || udt_name FROM information_schema.columns
             WHERE table_name = 'audit_records' AND column_name <> 'seq'",
        )
        .await;
    assert!(columns.len() > 20, "{columns:?}");
    for (column, kind) in columns.iter().map(|it| it.split_once(' ').unwrap()) {
        let values = match kind {
            "text" => vec![format!("{column} || 'x'")],
            "int2" => vec![format!("{column} + 1")],
            "bool" => vec![format!("NOT {column}")],
            "uuid" => vec!["gen_random_uuid()".into(), "NULL".into()],
            "bytea" => vec![format!("sha256({column})"), "''".into()],
            "jsonb" => vec![format!(r#"{column} || '{{"a": ""}}'"#), "'[1]'".into()],
            _ => vec![format!("{column} + interval '1 microsecond'"), "'infinity'".into()],
        };
        for value in values {
            keeper
                .tamper(&format!("UPDATE audit_records SET {column} = {value} WHERE seq = 5"))
                .await;
            assert_eq!(keeper.damage().await, Damage::Altered(5), "{column} = {value}");
            restore(&keeper, &["records"]).await;
        }
    }
    assert_eq!(keeper.records().await, 1..=9);
}

#[tokio::test]
async fn each_kind_of_damage_is_named_with_its_place() {
    let keeper = nine().await;
    let tables = ["records", "checkpoints", "head", "keys"];
    back_up(&keeper, &tables).await;
    let copy_as = |seq| {
        format!(
            "UPDATE audit_records SET seq = {seq}, entry_id = 'forged' WHERE seq = 1;
             INSERT INTO audit_records SELECT * FROM old_records WHERE seq = 1"
        )
    };
    let cut =
        "DELETE FROM audit_records WHERE seq > 3; DELETE FROM audit_checkpoints WHERE seq > 3";
    for (sql, damage) in [
        ("DELETE FROM audit_records WHERE seq = 1", Damage::Removed(1..=1)),
        ("DELETE FROM audit_records WHERE seq IN (4, 5)", Damage::Removed(4..=5)),
        ("DELETE FROM audit_records WHERE seq = 9", Damage::Truncated(9..=9)),
        (cut, Damage::Truncated(4..=9)),
        ("TRUNCATE audit_records, audit_checkpoints", Damage::Truncated(1..=9)),
        ("TRUNCATE audit_records, audit_checkpoints, audit_keys, audit_head", Damage::Head),
        (
            &format!(
                "{cut}; UPDATE audit_head SET (last_seq, last_hash, signature) =
                     (SELECT seq, hash, signature FROM audit_checkpoints)"
            ),
            Damage::Head,
        ),
        (
            "UPDATE audit_head SET (pruned_seq, pruned_hash) =
                 (SELECT seq, hash FROM audit_records WHERE seq = 3);
             DELETE FROM audit_records WHERE seq <= 3",
            Damage::Head,
        ),
        ("UPDATE audit_head SET exported_seq = 9", Damage::Head),
        ("UPDATE audit_head SET signing_key = (SELECT secret FROM audit_keys)", Damage::SigningKey),
        (&copy_as(0), Damage::Inserted(0)),
        (&copy_as(10), Damage::Inserted(10)),
        ("UPDATE audit_checkpoints SET signed_at = 'epoch' WHERE seq = 6", Damage::Checkpoint(6)),
        ("DELETE FROM audit_keys", Damage::Key(1)),
        ("UPDATE audit_keys SET erased_at = now()", Damage::Key(1)),
        ("UPDATE audit_keys SET holder = 'person/acme/bob'", Damage::Key(1)),
    ] {
        keeper.tamper(sql).await;
        assert_eq!(keeper.damage().await, damage, "{sql}");
        restore(&keeper, &tables).await;
    }
    assert_eq!(keeper.records().await, 1..=9);
}

#[tokio::test]
async fn records_with_hashes_of_their_own_are_found_by_the_next_signature() {
    let keeper = Keeper::start().await;
    keeper.fill(3).await;
    keeper.log.checkpoint().await.unwrap();
    back_up(&keeper, &["head"]).await;
    // The service makes a sound chain for us, which then stands in for the real one.
    keeper.fill(3).await;
    back_up(&keeper, &["records"]).await;
    restore(&keeper, &["head"]).await;
    keeper.tamper("DELETE FROM audit_records WHERE seq > 3").await;
    keeper.fill(3).await;
    assert_eq!(keeper.records().await, 1..=6);

    restore(&keeper, &["records"]).await;
    assert_eq!(keeper.damage().await, Damage::Rewritten(4..=6));
}

#[tokio::test]
async fn the_service_does_not_sign_over_damage() {
    let keeper = nine().await;
    keeper.tamper("DELETE FROM audit_records WHERE seq = 9").await;
    keeper.fill(1).await;
    assert_eq!(keeper.damage().await, Damage::Removed(9..=9));

    for sql in ["UPDATE audit_head SET last_seq = 8", "TRUNCATE audit_head, audit_records"] {
        keeper.tamper(sql).await;
        let restarted = keeper.with(json!({})).await;
        let events = vec![event(ENDED, &change("acme", "ada"))];
        restarted.deliver_as(Identity::Service(SENDER), events).await.unwrap_err();
        assert_eq!(keeper.damage().await, Damage::Head);
    }
}

#[tokio::test]
async fn only_a_kept_checkpoint_shows_that_the_database_was_put_back() {
    let keeper = nine().await;
    let tables = ["records", "checkpoints", "head"];
    back_up(&keeper, &tables).await;
    keeper.fill(2).await;
    let kept = keeper.summary().await.checkpoint.to_string().parse().unwrap();
    let evidence = Evidence { public_key: None, checkpoints: vec![kept] };
    keeper.verify(&evidence).await.unwrap();

    restore(&keeper, &tables).await;
    assert_eq!(keeper.records().await, 1..=9);
    assert_eq!(keeper.verify(&evidence).await.unwrap_err(), Damage::Truncated(10..=11));
    keeper.fill(5).await;
    assert_eq!(keeper.verify(&evidence).await.unwrap_err(), Damage::Rewritten(7..=11));
}

#[tokio::test]
async fn a_log_that_was_started_anew_has_another_key() {
    let keeper = nine().await;
    let summary = keeper.summary().await;
    keeper.tamper("TRUNCATE audit_records, audit_checkpoints").await;
    keeper.tamper("UPDATE audit_head SET signing_key = NULL").await;
    keeper.with(json!({})).await.fill(1).await;
    assert_eq!(keeper.records().await, 1..=1);

    let by_key = Evidence { public_key: Some(summary.public_key), checkpoints: Vec::new() };
    assert_eq!(keeper.verify(&by_key).await.unwrap_err(), Damage::Replaced);
    let by_checkpoint = Evidence { public_key: None, checkpoints: vec![summary.checkpoint] };
    assert_eq!(keeper.verify(&by_checkpoint).await.unwrap_err(), Damage::Checkpoint(9));
}

#[tokio::test]
async fn verifying_needs_no_right_to_write() {
    let keeper = nine().await;
    let name = keeper.texts("SELECT current_database()::text").await.concat();
    keeper.tamper(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await;
    assert_eq!(keeper.records().await, 1..=9);
}
