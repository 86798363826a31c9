//! A tenant's quota, divided among its projects.

use domain::{Code, Result, Role, time::Tz};
use futures::future::join_all;
use proto::metering::v1::{quota_service_server::QuotaService, *};

use crate::{
    books::{Books, assert_refused},
    quota::{close, order, read, reserve, set_gpus},
    support::*,
};

/// Ten nodes' worth.
async fn eighty_gpus() -> Books {
    let books = Books::open(Tz::UTC, "USD").await;
    set_gpus(&books, operator(Tz::UTC), 80).await.unwrap();
    books
}

/// Without a number, takes the project's part away.
async fn give(books: &Books, project_id: &str, gpus: Option<i64>) -> Result<Quota> {
    let request = SetProjectQuotaRequest {
        tenant_id: TENANT.into(),
        project_id: project_id.into(),
        gpus,
        unlimited: Vec::from_iter(gpus.is_none().then(|| "gpus".into())),
        ..Default::default()
    };
    let admin = member_naming(Role::TenantAdministrator, project_id);
    answer(books.set_project_quota(admin.join(request)).await)
}

async fn take(books: &Books, project_id: &str, nodes: usize) -> Result<()> {
    reserve(books, &ReserveRequest { project_id: project_id.into(), ..order(nodes) }).await
}

#[tokio::test]
async fn a_part_is_a_projects_limit_and_is_kept_for_it() {
    let books = eighty_gpus().await;
    give(&books, "vision", Some(24)).await.unwrap();

    assert_refused(
        take(&books, "speech", 8).await,
        Code::QuotaExceeded,
        "24 of those in use are kept",
    );
    take(&books, "speech", 7).await.unwrap();
    assert_refused(take(&books, "vision", 4).await, Code::QuotaExceeded, "in project vision");
    take(&books, "vision", 2).await.unwrap();

    give(&books, "vision", None).await.unwrap();
    take(&books, "speech", 1).await.unwrap();
    assert_refused(take(&books, "vision", 1).await, Code::QuotaExceeded, "gpus");
}

#[tokio::test]
async fn racing_projects_keep_within_their_parts_and_the_whole() {
    let books = eighty_gpus().await;
    give(&books, "vision", Some(24)).await.unwrap();
    let projects = ["vision", "speech", "text"];
    join_all((0..30).map(|turn| take(&books, projects[turn % 3], 1))).await;

    let quota = read(&books, operator(Tz::UTC)).await.unwrap();
    assert_eq!([quota.resources["gpus"].used, quota.projects[0].resources["gpus"].used], [80, 24]);
}

#[tokio::test]
async fn the_parts_fit_into_the_whole() {
    let books = eighty_gpus().await;
    give(&books, "vision", Some(56)).await.unwrap();
    assert_refused(
        give(&books, "speech", Some(32)).await,
        Code::Conflict,
        "other projects have 56",
    );
    assert_refused(give(&books, "speech", Some(-1)).await, Code::InvalidArgument, "gpus");
    give(&books, "speech", Some(24)).await.unwrap();

    // The platform may lower the whole beneath them. It then binds, and a part can still shrink.
    set_gpus(&books, operator(Tz::UTC), 16).await.unwrap();
    assert_refused(take(&books, "vision", 3).await, Code::QuotaExceeded, "gpus");
    give(&books, "vision", Some(48)).await.unwrap();
}

#[tokio::test]
async fn a_lowered_part_takes_nothing_away_and_its_levels_name_the_project() {
    let books = eighty_gpus().await;
    take(&books, "vision", 2).await.unwrap();
    let gpus = give(&books, "vision", Some(8)).await.unwrap().projects[0].resources["gpus"];

    assert_eq!((gpus.used, gpus.level()), (16, QuotaLevel::Critical));
    let expected = ["alert.firing QuotaWarning vision", "alert.firing QuotaCritical vision"];
    assert_eq!(books.alerts(&[]).await, expected);
    assert_refused(take(&books, "vision", 1).await, Code::QuotaExceeded, "in project vision");
}

#[tokio::test]
async fn a_project_sees_only_its_own_part_and_a_deleted_one_gives_it_back() {
    let books = eighty_gpus().await;
    give(&books, "vision", Some(40)).await.unwrap();
    give(&books, "speech", Some(40)).await.unwrap();
    let seen = read(&books, member(Role::CellViewer, TENANT, "speech")).await.unwrap().projects;
    assert_eq!(Vec::from_iter(seen.iter().map(|it| &it.project_id)), ["speech"]);

    close(&books, "speech", Closing::Always).await;
    assert_refused(give(&books, "speech", Some(8)).await, Code::Conflict, "closed");
    give(&books, "vision", Some(80)).await.unwrap();
}
