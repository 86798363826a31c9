//! The agent against a scripted control plane.
#![allow(clippy::unwrap_used, reason = "a helper's failure is the test's failure")]

mod server;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use agent::task::{Signer, Task};
use agent::{Error, Gpu, Host};
use chrono::{TimeDelta, Utc};
use domain::{Identity, NodeId};
use parking_lot::Mutex;
use proto::agent::v1::attach_request::Report;
use tonic::Status;

use crate::server::ControlPlane;

#[derive(Clone, Default)]
struct Machine {
    state: Arc<Mutex<Option<String>>>,
    drains: Arc<AtomicU32>,
    stuck: bool,
}

impl Host for Machine {
    async fn mac_addresses(&self) -> io::Result<Vec<String>> {
        Ok(vec!["02:00:00:00:00:01".into()])
    }

    async fn gpus(&self) -> io::Result<Vec<Gpu>> {
        Ok(vec![Gpu { uuid: "GPU-1".into(), model: "H100".into() }])
    }

    async fn drain(&self) -> io::Result<()> {
        self.drains.fetch_add(1, SeqCst);
        if self.stuck { Err(io::Error::other("a job will not stop")) } else { Ok(()) }
    }

    async fn load_state(&self) -> io::Result<Option<String>> {
        Ok(self.state.lock().clone())
    }

    async fn save_state(&self, state: &str) -> io::Result<()> {
        *self.state.lock() = Some(state.into());
        Ok(())
    }
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.unwrap()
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
    assert!(matches!(soon(stream.report()).await, Report::Heartbeat(_)));
    let enrolment = plane.enrolments.lock()[0].clone();
    assert_eq!(enrolment.token, plane.bootstrap.token);
    assert_eq!(enrolment.inventory.unwrap().gpus[0].model, "H100");

    stream.end(Status::unavailable("restarting"));
    soon(streams.recv()).await.unwrap().end(Status::permission_denied("released"));
    soon(agent).await.unwrap().unwrap();
}

#[tokio::test]
async fn repeats_the_same_request_across_lost_replies_and_restarts() {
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
    assert!(enrolments.iter().all(|enrolment| *enrolment == enrolments[0]));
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
