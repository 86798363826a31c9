use domain::{Code, time};
use mesh::audit::{BEGUN, ENDED};
use proto::auth::v1::{AuditEntry, AuditKind, ListAuditRecordsRequest as Query};
use store::{Database, Transaction};

use super::{Keeper, by_operator, change, in_days, without_details};

fn query(set: impl FnOnce(&mut Query)) -> Query {
    let mut query = Query::default();
    set(&mut query);
    query
}

#[tokio::test]
async fn a_tenant_sees_its_own_log_and_cannot_identify_the_platforms_people() {
    let keeper = Keeper::start().await;
    let own = [change("acme", "ada"), change("acme", ""), by_operator("acme")];
    keeper.deliver(ENDED, &own).await;
    keeper.deliver(ENDED, &[change("globex", "bob"), by_operator("")]).await;

    let of = |tenant_id: &str| query(|it| it.tenant_id = tenant_id.into());
    assert_eq!(keeper.entries().await.len(), 5);
    assert_eq!(keeper.find(None, of("acme")).await, own);
    let [ada, stranger, operator] = own;
    let seen = [ada, stranger, without_details(operator)];
    assert_eq!(keeper.find(Some("acme"), of("")).await, seen);
    assert_eq!(keeper.find(Some("acme"), of("acme")).await, seen);
    assert_eq!(keeper.list(Some("acme"), of("globex")).await.unwrap_err().code, Code::Forbidden);
}

#[tokio::test]
async fn row_level_security_walls_a_query_without_a_filter() {
    let keeper = Keeper::start().await;
    for kind in [BEGUN, ENDED] {
        keeper.deliver(kind, &["acme", "globex", ""].map(|it| change(it, "ada"))).await;
    }
    let sql = "SELECT tenant_id FROM audit_records UNION ALL SELECT tenant_id FROM audit_pending
               UNION ALL SELECT tenant_id FROM audit_keys";
    let tenants = || sqlx::query_scalar::<_, String>(sql);
    let mut tx = keeper.begin("acme").await;
    assert_eq!(tenants().fetch_all(&mut *tx).await.unwrap(), ["acme"; 3]);
    // A setting that has lapsed reads as empty, like the platform's tenant id.
    sqlx::query("RESET gpuaas.tenant").execute(&mut *tx).await.unwrap();
    assert_eq!(tenants().fetch_all(&mut *tx).await.unwrap(), [""; 0]);
    tx.commit().await.unwrap();
    let mut tx = keeper.db.begin().await.unwrap();
    assert_eq!(tenants().fetch_all(&mut *tx).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn each_filter_narrows_the_list() {
    let keeper = Keeper::start().await;
    let at = |text| Some(proto::time::encode(time::parse("", text, time::Tz::UTC).unwrap()));
    // Midnight in Kolkata lies between the two.
    let first = AuditEntry { time: at("2026-03-01T18:29:59Z"), ..change("acme", "ada") };
    let second = AuditEntry {
        time: at("2026-03-01T18:30:00Z"),
        kind: AuditKind::Denial.into(),
        action: "Release".into(),
        correlation_id: "c2".into(),
        ..change("acme", "bob")
    };
    keeper.deliver(ENDED, &[second.clone(), first.clone()]).await;
    for (query, expected) in [
        (query(|it| it.from = "2026-03-02".into()), &second),
        (query(|it| it.to = "2026-03-02".into()), &first),
        (query(|it| it.set_kind(AuditKind::Denial)), &second),
        (query(|it| it.action = "Allocate".into()), &first),
        (query(|it| it.actor_id = "bob".into()), &second),
        (query(|it| it.correlation_id = "c2".into()), &second),
    ] {
        let query = Query { tenant_id: "acme".into(), ..query };
        let found = keeper.find(Some("acme"), query.clone()).await;
        assert_eq!(found, std::slice::from_ref(expected), "{query:?}");
    }
}

#[tokio::test]
async fn a_bad_filter_is_named() {
    let keeper = Keeper::start().await;
    for (field, query) in [
        ("from", query(|it| it.from = "yesterday".into())),
        ("to", query(|it| (it.from, it.to) = ("2".into(), "1".into()))),
        ("kind", query(|it| it.kind = 99)),
        ("action", query(|it| it.action = "\0".into())),
        ("actor_id", query(|it| it.actor_id = "a b".into())),
        ("correlation_id", query(|it| it.correlation_id = "\0".into())),
        ("page_token", query(|it| it.page_token = "MTIz".into())),
    ] {
        let error = keeper.list(None, query).await.unwrap_err();
        assert_eq!(error.code, Code::InvalidArgument);
        assert!(error.detail.starts_with(field), "{error}");
    }
}

#[tokio::test]
async fn pages_miss_nothing_and_do_not_depend_on_other_tenants() {
    let time = Some(proto::time::encode(time::now()));
    let entries = [(); 3].map(|()| AuditEntry { time, ..change("acme", "ada") });
    let pages = async |noise: usize| {
        let keeper = Keeper::start().await;
        keeper.deliver(ENDED, &Vec::from_iter((0..noise).map(|_| change("globex", "bob")))).await;
        keeper.deliver(BEGUN, &entries[..1]).await;
        keeper.log.record_overdue(in_days(1)).await.unwrap();
        keeper.deliver(ENDED, &entries).await;

        let (mut pages, mut query) = (Vec::new(), query(|it| it.page_size = 1));
        while pages.is_empty() || !query.page_token.is_empty() {
            let mut page = keeper.list(Some("acme"), query.clone()).await.unwrap();
            query.page_token.clone_from(&page.next_page_token);
            pages.push((page.items.remove(0).entry.unwrap(), page.next_page_token));
        }
        pages
    };
    let quiet = pages(0).await;
    assert_eq!(quiet[0].0.result, "UNKNOWN");
    assert_eq!(Vec::from_iter(quiet[1..].iter().map(|(entry, _)| entry.clone())), entries);
    assert_eq!(pages(7).await, quiet);
}
