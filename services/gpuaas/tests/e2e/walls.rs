//! The negative matrix: every RPC, by REST and by direct gRPC, against every kind of caller.
//!
//! Only names, routes and message shapes come from the descriptors. Who may call what is written
//! out again in `cases`, `background` and `oauth`, so that a wrong rule cannot agree with itself.

mod background;
mod callers;
mod cases;
mod coverage;
mod expectation;
mod lapsed;
mod oauth;
mod peers;
mod ports;
mod probe;
mod report;
mod things;
mod users;
mod wire;
mod world;

use self::{probe::Probe, report::Report, users::Matrix, world::World};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nobody_gets_past_a_wall() {
    let world = World::build().await;
    let matrix = Matrix::new(&world).await;
    let mut report = Report::new(&matrix.callers);

    // First, because a passport that had expired would be refused for the wrong reason.
    report.run_together(&world, matrix.after_disabling().await).await;
    // Before any attempt, since an outsider's own audit log will quote the ids that it tried.
    report.run_together(&world, matrix.allowed_reads()).await;

    let others = oauth::probes(&world).await.into_iter().chain(background::probes(&world));
    let (admitted, mut refused): (Vec<_>, Vec<_>) = others.partition(Probe::is_allowed);
    refused.extend(matrix.refusals());
    let before = matrix.snapshot().await;
    report.run_together(&world, refused).await;
    report.expect_unchanged(&before, &matrix.snapshot().await);
    report.assert_clean();
    ports::assert_closed_to_outsiders(&world).await;
    lapsed::assert_only_a_service_recovers(&world).await;

    // The same requests from those who may make them, or the refusals would prove nothing.
    matrix.run_allowed_changes(&mut report, |case| !case.comes_last).await;
    assert_ne!(before, matrix.snapshot().await, "the snapshot shows no change at all");
    for probe in admitted {
        report.run(&world, probe).await;
    }
    matrix.run_allowed_changes(&mut report, |case| case.comes_last).await;

    report.assert_clean();
    println!("{report}");
}
