use std::time::Duration;

use domain::{Code, TenantId, time};
use mesh::audit::{BEGUN, ENDED};
use proto::auth::v1::{AuditEntry, ListAuditRecordsRequest};
use serde_json::json;
use store::Transaction;

use super::{Keeper, by_operator, change, in_days, without_details};

async fn erase(keeper: &Keeper, home: Option<&str>, principal: &str) -> domain::Result<()> {
    let wall = home.unwrap_or("*");
    let mut tx = keeper.begin(wall).await;
    let tenant_id = home.map(|id| id.parse::<TenantId>().unwrap());
    let erased = keeper.log.erase(&mut tx, tenant_id.as_ref(), &principal.parse().unwrap()).await;
    let query = sqlx::query_scalar::<_, String>("SELECT current_setting('gpuaas.tenant')");
    assert_eq!(query.fetch_one(&mut *tx).await.unwrap(), wall);
    tx.commit().await.unwrap();
    Ok(erased?)
}

async fn erased(keeper: &Keeper) -> Vec<bool> {
    let records = keeper.list(None, ListAuditRecordsRequest::default()).await.unwrap().items;
    records.iter().map(|record| record.erased).collect()
}

#[tokio::test]
async fn erasure_reaches_recorded_pending_and_late_entries_and_keeps_the_chain() {
    let keeper = Keeper::start().await;
    let [recorded, pending, late] = [(); 3].map(|()| change("acme", "ada"));
    let others = [change("acme", "bob"), change("globex", "ada")];
    keeper.deliver(ENDED, std::slice::from_ref(&recorded)).await;
    keeper.deliver(BEGUN, std::slice::from_ref(&pending)).await;
    keeper.deliver(ENDED, &others).await;

    erase(&keeper, Some("acme"), "ada").await.unwrap();
    let soon = Some(proto::time::encode(time::now() + Duration::from_secs(1)));
    let afterwards = AuditEntry { time: soon, ..change("acme", "ada") };
    keeper.deliver(ENDED, &[late.clone(), afterwards.clone()]).await;
    keeper.log.record_overdue(in_days(1)).await.unwrap();

    let gone = [recorded, AuditEntry { result: "UNKNOWN".into(), ..pending }, late];
    let expected = [&gone.map(without_details)[..], &others, &[afterwards]].concat();
    assert_eq!(keeper.entries().await, expected);
    assert_eq!(erased(&keeper).await, [true, true, true, false, false, false]);
    assert_eq!(keeper.summary().await.erased, 3);
}

#[tokio::test]
async fn an_erasure_may_come_before_the_first_entry() {
    let keeper = Keeper::start().await;
    let entry = by_operator("acme");
    erase(&keeper, None, "operator").await.unwrap();
    keeper.deliver(ENDED, std::slice::from_ref(&entry)).await;
    assert_eq!(keeper.entries().await, [without_details(entry)]);
}

#[tokio::test]
async fn no_table_holds_personal_details_in_plain() {
    let keeper = Keeper::start().await;
    keeper.deliver(BEGUN, &[change("acme", "ada")]).await;
    keeper.deliver(ENDED, &[change("acme", "ada"), change("acme", "")]).await;
    for table in ["audit_records", "audit_pending", "audit_keys"] {
        let dump = keeper.texts(&format!("SELECT t::text FROM {table} AS t")).await.concat();
        assert!(dump.contains("acme"), "{table} is empty");
        for detail in ["@example.com", "192.0.2.7"] {
            assert!(!dump.contains(detail) && !dump.contains(&hex::encode(detail)), "{dump}");
        }
    }
}

#[tokio::test]
async fn a_hold_stops_the_erasure_of_whoever_appears_in_that_log() {
    let keeper = Keeper::start().await;
    let entries = [
        change("acme", "ada"),
        by_operator("acme"),
        by_operator("globex"),
        change("globex", "bob"),
    ];
    keeper.deliver(ENDED, &entries).await;

    let all = keeper.with(json!({"legal_hold": {"all": true}})).await;
    let acme = keeper.with(json!({"legal_hold": {"tenants": ["acme"]}})).await;
    for (held, home, principal) in
        [(&all, Some("globex"), "bob"), (&acme, Some("acme"), "ada"), (&acme, None, "operator")]
    {
        assert_eq!(erase(held, home, principal).await.unwrap_err().code, Code::Conflict);
    }
    erase(&acme, Some("globex"), "bob").await.unwrap();
    assert_eq!(erased(&keeper).await, [false, false, false, true]);
    erase(&keeper, None, "operator").await.unwrap();
    assert_eq!(erased(&keeper).await, [false, true, true, true]);
}

#[tokio::test]
async fn the_details_of_strangers_expire_unless_held() {
    let keeper = Keeper::start().await.with(json!({"legal_hold": {"tenants": ["acme"]}})).await;
    keeper.deliver(ENDED, &[change("", ""), change("acme", ""), change("globex", "bob")]).await;
    keeper.log.apply_retention(in_days(89)).await.unwrap();
    assert_eq!(erased(&keeper).await, [false, false, false]);
    keeper.log.apply_retention(in_days(91)).await.unwrap();
    assert_eq!(erased(&keeper).await, [true, false, false]);
    assert_eq!(keeper.records().await, 1..=3);
}
