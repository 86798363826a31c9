//! The agent against a scripted control plane.
#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's failure")]

mod machine;
mod server;

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use agent::Error;
use agent::task::{Signer, Task};
use aws_lc_rs::digest::{SHA256, digest};
use chrono::{TimeDelta, Utc};
use domain::{Identity, NodeId};
use pki::{Root, SigningRequest};
use proto::agent::v1::EnrollRequest;
use proto::agent::v1::attach_request::Report;
use tonic::Status;

use crate::machine::Machine;
use crate::server::{ControlPlane, RELEASE};

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.unwrap()
}

async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

fn drain(signer: &Signer, node_id: &NodeId, task_id: &str, minutes_left: i64) -> String {
    signer
        .sign(node_id, task_id, Task::Drain, Utc::now() + TimeDelta::minutes(minutes_left))
        .unwrap()
}

#[tokio::test]
async fn enrols_attaches_as_its_node_and_leaves_when_the_lease_is_over() {
    let (plane, mut streams) = ControlPlane::start().await;
    let agent = tokio::spawn(agent::run(plane.bootstrap.clone(), Machine::default()));

    let mut stream = soon(streams.recv()).await.unwrap();
    assert_eq!(stream.peer, Some(Identity::Node(plane.bootstrap.node_id.clone())));
    assert!(matches!(soon(stream.report()).await, Report::Status(_)));
    assert!(matches!(soon(stream.report()).await, Report::Heartbeat(_)));
    let enrolment = plane.enrolments.lock()[0].clone();
    assert_eq!(enrolment.token, plane.bootstrap.token);
    assert_eq!(enrolment.inventory.unwrap().gpus[0].model, "H100");

    stream.end(Status::unavailable("restarting"));
    soon(streams.recv()).await.unwrap().end(Status::permission_denied("released"));
    soon(agent).await.unwrap().unwrap();
}

#[tokio::test]
async fn keeps_its_key_across_lost_replies_and_restarts() {
    let (plane, mut streams) = ControlPlane::start().await;
    plane.refusals.lock().extend([Status::unavailable("lost"), Status::unauthenticated("no")]);
    let machine = Machine::default();
    let refused = soon(agent::run(plane.bootstrap.clone(), machine.clone())).await;
    assert!(matches!(refused, Err(Error::Refused(_))));

    for _restart in 0..2 {
        let agent = tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
        soon(streams.recv()).await.unwrap().end(Status::permission_denied("released"));
        soon(agent).await.unwrap().unwrap();
    }
    let enrolments = plane.enrolments.lock();
    assert_eq!(enrolments.len(), 3, "an enrolled agent must not enrol again");
    let key = |it: &EnrollRequest| SigningRequest::from_pem(&it.signing_request).unwrap().key();
    assert!(enrolments.iter().all(|enrolment| key(enrolment) == key(&enrolments[0])));
}

#[tokio::test]
async fn runs_only_signed_unexpired_tasks_for_its_own_node() {
    let (plane, mut streams) = ControlPlane::start().await;
    let machine = Machine::default();
    tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
    let mut stream = soon(streams.recv()).await.unwrap();

    let node = &plane.bootstrap.node_id;
    let stranger = Signer::from_pkcs8(&Signer::generate_pkcs8().unwrap()).unwrap();
    stream.send(drain(&stranger, node, "forged", 5));
    stream.send(drain(&plane.signer, node, "expired", -5));
    stream.send(drain(&plane.signer, &NodeId::generate(), "misaddressed", 5));
    stream.send("not a task".into());
    stream.send(drain(&plane.signer, node, "genuine", 5));

    let result = soon(stream.result()).await;
    assert_eq!((result.task_id.as_str(), result.error.as_str()), ("genuine", ""));
    assert_eq!(machine.drains.load(SeqCst), 1);
}

#[tokio::test]
async fn reports_why_a_task_failed() {
    let (plane, mut streams) = ControlPlane::start().await;
    tokio::spawn(agent::run(
        plane.bootstrap.clone(),
        Machine { stuck: true, ..Machine::default() },
    ));
    let mut stream = soon(streams.recv()).await.unwrap();
    stream.send(drain(&plane.signer, &plane.bootstrap.node_id, "drain", 5));
    assert!(soon(stream.result()).await.error.contains("a job will not stop"));
}

#[tokio::test]
async fn renews_its_certificate_and_stores_it_with_the_roots_that_it_is_told() {
    let ((plane, mut streams), machine) = (ControlPlane::start().await, Machine::default());
    *plane.lifetime.lock() = Duration::from_secs(6);
    tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
    let (stream, first) = (soon(streams.recv()).await.unwrap(), machine.certificate());
    *plane.lifetime.lock() = Duration::from_hours(1);

    until(|| machine.certificate().not_after > first.not_after).await;
    assert_eq!(machine.certificate().key, first.key);
    assert_eq!(
        (&*plane.renewals.lock(), plane.enrolments.lock().len()),
        (&vec![first.identity], 1)
    );

    let another = Root::generate(Duration::from_hours(1)).unwrap().certificate().to_pem();
    stream.tell_roots("no PEM".into());
    stream.tell_roots(plane.bootstrap.ca.clone() + &another);
    until(|| machine.stored("roots").contains(&another)).await;
}

#[tokio::test]
async fn enrols_again_when_it_was_off_past_its_certificates_expiry() {
    let ((plane, mut streams), machine) = (ControlPlane::start().await, Machine::default());
    *plane.lifetime.lock() = Duration::from_secs(3);
    let agent = tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
    soon(streams.recv()).await.unwrap().end(Status::permission_denied("switched off"));
    soon(agent).await.unwrap().unwrap();
    until(|| machine.certificate().has_expired()).await;

    *plane.lifetime.lock() = Duration::from_hours(1);
    tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
    assert_eq!(soon(streams.recv()).await.unwrap().peer, machine.certificate().identity);
    assert_eq!(plane.enrolments.lock().len(), 2);
}

#[tokio::test]
async fn answers_a_finished_task_again_after_a_restart_without_running_it() {
    let ((plane, mut streams), machine) = (ControlPlane::start().await, Machine::default());
    for _restart in 0..2 {
        let agent = tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
        let mut stream = soon(streams.recv()).await.unwrap();
        stream.send(drain(&plane.signer, &plane.bootstrap.node_id, "once", 5));
        assert_eq!(soon(stream.result()).await.task_id, "once");
        agent.abort();
    }
    assert_eq!(machine.drains.load(SeqCst), 1);
}

#[tokio::test]
async fn installs_only_the_release_that_the_signed_task_names() {
    let ((plane, mut streams), machine) = (ControlPlane::start().await, Machine::default());
    tokio::spawn(agent::run(plane.bootstrap.clone(), machine.clone()));
    let mut stream = soon(streams.recv()).await.unwrap();
    let upgrade = |id, program: &[u8]| {
        let task =
            Task::Upgrade { version: "2".into(), sha256: hex::encode(digest(&SHA256, program)) };
        plane
            .signer
            .sign(&plane.bootstrap.node_id, id, task, Utc::now() + TimeDelta::minutes(5))
            .unwrap()
    };

    stream.send(upgrade("tampered", b"another program"));
    assert!(soon(stream.result()).await.error.contains("SHA-256"));
    assert_eq!(*machine.installed.lock(), None);

    stream.send(upgrade("genuine", RELEASE));
    let report = soon(soon(streams.recv()).await.unwrap().report()).await;
    assert!(matches!(report, Report::Status(status) if status.agent_version == "2"));
    assert_eq!(machine.installed.lock().as_ref().unwrap().1, RELEASE);
}
