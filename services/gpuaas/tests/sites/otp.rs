//! The one-time password.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use domain::time::{self, Time};
use serde_json::json;

use super::{
    Cloud,
    client::{Applicant, Invitation, Listener, new_uuid},
};
use crate::harness::{Answer, Api, eventually, text};

pub async fn it_is_twenty_random_characters_for_a_day(Cloud { first, .. }: Cloud) {
    let (before, mut otps) = (time::now(), BTreeSet::new());
    for _ in 0..8 {
        let invitation = first.invite(json!({})).await;
        let site = first.site(&invitation.uuid).await;
        let expiry = text(&site["otpexpiry"]).parse::<Time>().unwrap();
        let made = expiry - Duration::from_hours(24);
        assert!((before.timestamp()..=time::now().timestamp()).contains(&made.timestamp()));
        assert_eq!(invitation.otp.len(), 20);
        assert!(otps.insert(invitation.otp));
    }
    let all: String = otps.into_iter().collect();
    assert!(all.chars().all(|it| it.is_ascii_alphanumeric()), "{all}");
    for class in [char::is_lowercase, char::is_uppercase, char::is_numeric] {
        assert!(all.contains(class), "{all}");
    }
}

pub async fn it_works_once_and_is_then_hidden(Cloud { first, second, .. }: Cloud) {
    for csr in [None, Some(Applicant::new().csr)] {
        let invitation = first.invite(json!({})).await;
        first.redeem(&invitation, csr.as_deref()).await.expect(200);
        for replica in [&first, &second] {
            assert_eq!(replica.site(&invitation.uuid).await["otp"], "");
            for again in [None, Some(Applicant::new().csr)] {
                let answer = replica.redeem(&invitation, again.as_deref()).await;
                answer.refused(409, "CONFLICT", "OTP already used");
            }
        }
    }
}

pub async fn an_expired_one_is_hidden_and_refused_until_a_roll(cloud: Cloud) {
    let Cloud { first, second, .. } = cloud;
    let uuid = new_uuid();
    let created = second.admin.post("/v1/site", &json!({"siteuuid": uuid})).await.expect(201);
    eventually("the OTP to expire", || async {
        (first.site(&uuid).await["otp"] == "").then_some(())
    })
    .await;
    assert!(text(&created["otpexpiry"]).parse::<Time>().unwrap() <= time::now());

    let expired = Invitation::of(&created);
    first.redeem(&expired, None).await.refused(401, "UNAUTHENTICATED", "OTP expired");
    first.redeem(&expired.guessed(), None).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    assert_eq!(first.state(&uuid).await, "AwaitHandshake");
    first.join(&first.roll(&uuid).await).await;
}

pub async fn guessing_locks_out_one_address_from_one_site(Cloud { first, second, .. }: Cloud) {
    let (target, other) = (first.invite(json!({})).await, first.invite(json!({})).await);
    let guesser = from(&first, [127, 0, 0, 2]);
    for _ in 0..10 {
        redeem(&guesser, &target.guessed()).await.refused(401, "UNAUTHENTICATED", "Bad OTP");
    }
    // The right one too, or the limit would not slow a guesser down.
    for attempt in [&target.guessed(), &target] {
        let answer = redeem(&guesser, attempt).await;
        answer.refused(429, "RATE_LIMITED", "failed attempts");
        assert!((1..=61).contains(&answer.header("retry-after").unwrap().parse::<u32>().unwrap()));
    }

    redeem(&guesser, &other).await.expect(200);
    redeem(&from(&second, [127, 0, 0, 2]), &target.guessed()).await.expect(401);
    first.join(&target).await;
}

pub async fn guesses_at_unknown_sites_share_one_count(Cloud { first, .. }: Cloud) {
    let real = first.invite(json!({})).await;
    let unknown = || Invitation { uuid: new_uuid(), ..real.clone() };
    let guesser = from(&first, [127, 0, 0, 3]);
    for _ in 0..10 {
        redeem(&guesser, &unknown()).await.refused(404, "NOT_FOUND", "site UUID not found");
    }
    redeem(&guesser, &unknown()).await.refused(429, "RATE_LIMITED", "failed attempts");
    redeem(&first.anyone, &unknown()).await.expect(404);
    redeem(&guesser, &real).await.expect(200);
}

/// A caller with a loopback address of its own, so that it locks out no other case.
fn from(listener: &Listener, address: [u8; 4]) -> Api {
    listener.connect(|https| https.local_address(IpAddr::from(address)))
}

async fn redeem(caller: &Api, invitation: &Invitation) -> Answer {
    caller.post("/v1/sitecreds", &invitation.body(None)).await
}
