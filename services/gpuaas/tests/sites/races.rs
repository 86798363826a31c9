//! Fifty redemptions of one OTP at once, half of them at each replica.

use futures::future::join_all;
use serde_json::{Value, json};

use super::{
    Cloud,
    certificates::inventory,
    client::{Applicant, Holder, done},
};
use crate::harness::Answer;

const RIVALS: usize = 50;
/// The replicas do not collide every time.
const ROUNDS: usize = 3;

pub async fn of_fifty_keys_one_wins(cloud: Cloud) {
    let rivals: Vec<_> = (0..RIVALS).map(|_| Applicant::new()).collect();
    for _ in 0..ROUNDS {
        let (uuid, answers) = race(&cloud, |rival| Some(&rivals[rival].csr)).await;
        let (winner, reply) = only_winner(&answers);
        assert_alone_valid(&cloud, &uuid, &rivals[winner].holding(&reply)).await;
    }
}

pub async fn of_fifty_requests_without_a_key_one_wins(cloud: Cloud) {
    for _ in 0..ROUNDS {
        let (uuid, answers) = race(&cloud, |_| None).await;
        assert_alone_valid(&cloud, &uuid, &Holder::of(&only_winner(&answers).1)).await;
    }
}

pub async fn fifty_repeats_of_one_request_get_one_certificate(cloud: Cloud) {
    let applicant = Applicant::new();
    for _ in 0..ROUNDS {
        let (uuid, answers) = race(&cloud, |_| Some(&applicant.csr)).await;
        let reply = answers[0].expect(200);
        for answer in &answers {
            assert_eq!(answer.expect(200), reply);
        }
        assert_alone_valid(&cloud, &uuid, &applicant.holding(&reply)).await;
    }
}

async fn race<'a>(cloud: &Cloud, csr: impl Fn(usize) -> Option<&'a str>) -> (String, Vec<Answer>) {
    let replicas = [&cloud.first, &cloud.second];
    let invitation = cloud.first.invite(json!({})).await;
    // With both connections open, neither replica has a head start.
    join_all(replicas.map(|replica| replica.anyone.get("/healthz"))).await;
    let attempts = (0..RIVALS).map(|rival| replicas[rival % 2].redeem(&invitation, csr(rival)));
    (invitation.uuid.clone(), join_all(attempts).await)
}

#[track_caller]
fn only_winner(answers: &[Answer]) -> (usize, Value) {
    let winner = answers.iter().position(|it| it.is_success()).expect("one rival wins");
    for (_, loser) in answers.iter().enumerate().filter(|&(rival, _)| rival != winner) {
        loser.refused(409, "CONFLICT", "OTP already used");
    }
    (winner, answers[winner].expect(200))
}

/// A loser may have had a certificate made before it lost.
async fn assert_alone_valid(cloud: &Cloud, uuid: &str, winner: &Holder) {
    assert_eq!(inventory(&cloud.stack, uuid, "VALID").await, [winner.id()]);
    done(&cloud.second.call(winner, "register", uuid).await);
}
