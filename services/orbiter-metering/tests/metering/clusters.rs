//! The quota of clusters, their intake and that of Slurm jobs, and of usage that belongs to nobody.

use domain::{EventId, time::Tz};
use prost::{Message, Name};
use prost_types::Any;
use proto::{
    common::v1::QuotaLimits,
    events::v1::{ClusterUsage, Event, SlurmJob},
    metering::v1::{quota_service_server::QuotaService, *},
};

use tonic::Request;

use crate::{books::*, support::*};

fn time(hour: u32) -> String {
    format!("2025-03-10T{hour:02}:00:00Z")
}

pub fn orchestrated(kind: &str, data: &impl Name) -> Event {
    Event {
        event_id: EventId::generate().into(),
        r#type: kind.into(),
        source: "compass-orchestrator".into(),
        tenant_id: TENANT.into(),
        project_id: "vision".into(),
        resource_version: 1,
        data: Some(Any::from_msg(data).unwrap()),
        ..Event::default()
    }
}

pub fn cluster(from: &str, until: Option<&str>) -> Event {
    let cluster = ClusterUsage {
        cluster_id: "hpc".into(),
        kind: "SLURM".into(),
        labels: [("team".into(), "red".into())].into(),
        active_at: at(from),
        billed_until: until.and_then(at),
    };
    Event {
        resource_version: 1 + u64::from(until.is_some()),
        ..orchestrated("usage.cluster", &cluster)
    }
}

/// Runs from 10 to 12.
pub fn job(job_id: &str, alloc_tres: &str) -> SlurmJob {
    SlurmJob {
        cluster_id: "hpc".into(),
        job_id: job_id.into(),
        submitted_at: at(&time(9)),
        started_at: at(&time(10)),
        ended_at: at(&time(12)),
        elapsed_seconds: 7200,
        alloc_tres: alloc_tres.into(),
        account: "physics".into(),
        user: "u1".into(),
    }
}

pub fn reported(job: &SlurmJob) -> Event {
    orchestrated("usage.slurm_job", job)
}

/// Cluster-hours and Slurm GPU-hours of what has these labels.
async fn hours(books: &Books, labels: &[&str]) -> [String; 2] {
    let label = labels.iter().map(|&it| it.into()).collect();
    let request = GetUsageRequest { from: time(0), to: time(23), label, ..Default::default() };
    let totals = books.usage(request).await.unwrap().totals.unwrap();
    [totals.cluster_hours, totals.slurm_gpu_hours].map(|it| decimal(&it).normalize().to_string())
}

#[tokio::test]
async fn a_cluster_is_charged_by_its_kind_and_its_jobs_are_only_reported() {
    let books = Books::open(Tz::UTC, "USD").await;
    let mut list = card("list", "2020-01-01", Meter::ClusterHours, "0.25");
    list.rates[0].flavor = "slurm".into();
    put(&books, list).await.unwrap();
    let (start, end) = (cluster(&time(8), None), cluster(&time(8), Some(&time(20))));
    deliver(&books, [end, start, reported(&job("7", "cpu=96,gres/gpu=8,node=1"))]).await;

    assert_eq!(hours(&books, &["team=red"]).await, ["12", "16"]);
    assert_eq!(hours(&books, &["slurm/account=physics"]).await, ["0", "16"]);
    assert_eq!(
        lines(&books.close("2025-03").await.unwrap()),
        ["USAGE 12 CLUSTER_HOURS x 0.25 = 3.00"]
    );
}

#[tokio::test]
async fn each_run_of_a_job_counts_once_for_the_gpus_it_had() {
    let books = Books::open(Tz::UTC, "USD").await;
    deliver(&books, [cluster(&time(8), Some(&time(20)))]).await;
    let eight = |id| job(id, "gres/gpu=8");
    let requeued = SlurmJob { started_at: at(&time(13)), ended_at: at(&time(15)), ..eight("1") };

    let mut total = 0;
    for (job, gpu_hours) in [
        (eight("1"), 16),
        (eight("1"), 0),
        (eight("1.batch"), 0),
        (requeued, 16),
        (job("2", "gres/gpu:h100=4,gres/gpu=4,gres/gpumem=80G"), 8),
        (job("3", "gres/gpu:h100=1,gres/gpu:a100=2"), 6),
        (job("4", "cpu=4,mem=8G"), 0),
        (SlurmJob { started_at: None, ..eight("5") }, 0),
        // It was suspended for an hour.
        (SlurmJob { elapsed_seconds: 3600, ..eight("6") }, 8),
        (SlurmJob { elapsed_seconds: u64::MAX, ..eight("7") }, 16),
    ] {
        deliver(&books, [reported(&job)]).await;
        total += gpu_hours;
        assert_eq!(hours(&books, &[]).await[1], total.to_string(), "{job:?}");
    }
    assert_eq!(books.unattributed().await, []);
}

#[tokio::test]
async fn a_job_of_an_unknown_cluster_stays_in_sight_until_its_owner_is_known() {
    let books = Books::open(Tz::UTC, "USD").await;
    // Whatever tenant a job names, it is its cluster's.
    let job = Event { tenant_id: "globex".into(), ..reported(&job("7", "gres/gpu=8")) };
    deliver(&books, [job.clone(), job]).await;

    let [kept] = &books.unattributed().await[..] else { panic!("it is not kept once") };
    assert_eq!((&*kept.resource_id, kept.meter()), ("hpc", Meter::SlurmGpuHours));
    assert_eq!(decimal(&kept.quantity), 16.into());
    assert_eq!(hours(&books, &[]).await, ["0", "0"]);

    deliver(&books, [cluster(&time(8), Some(&time(20)))]).await;
    assert_eq!(hours(&books, &[]).await, ["12", "16"]);
    assert_eq!(books.unattributed().await, []);
}

#[tokio::test]
async fn an_unreadable_event_is_kept_whole_with_its_cause() {
    for (event, cause) in [
        (reported(&job("7", "gres/gpu=many")), "alloc_tres"),
        (reported(&SlurmJob { ended_at: None, ..job("7", "gres/gpu=8") }), "ended_at"),
        (Event { project_id: String::new(), ..cluster(&time(8), None) }, "project_id"),
        (Event { source: "storage-plugin".into(), ..cluster(&time(8), None) }, "source"),
    ] {
        let books = Books::open(Tz::UTC, "USD").await;
        deliver(&books, [event.clone(), event.clone()]).await;
        let [kept] = &books.unattributed().await[..] else { panic!("{cause} is not kept once") };
        assert!(kept.reason.contains(cause), "{}", kept.reason);
        assert_eq!(Event::decode(&*kept.event).unwrap(), event);
    }
}

#[tokio::test]
async fn racing_clusters_fill_the_quota_and_a_late_reservation_takes_none() {
    let api = with_account(QuotaLimits { clusters: Some(3), ..Default::default() }).await;
    let reserve = async |id: &str| {
        let request = ReserveClusterRequest {
            cluster_id: id.into(),
            tenant_id: TENANT.into(),
            project_id: "vision".into(),
        };
        answer(api.reserve_cluster(Request::new(request)).await).is_ok()
    };
    let late = ReturnClusterRequest { cluster_id: "late".into(), tenant_id: TENANT.into() };
    api.return_cluster(Request::new(late)).await.unwrap();
    reserve("late").await;
    assert!(reserve("repeated").await && reserve("repeated").await);

    let ids = Vec::from_iter((0..20).map(|number| format!("c{number}")));
    let accepted = futures::future::join_all(ids.iter().map(|id| reserve(id))).await;
    assert_eq!(accepted.into_iter().filter(|&it| it).count(), 2);
}
