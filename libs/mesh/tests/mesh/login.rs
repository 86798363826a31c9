use std::{cell::Cell, sync::Arc};

use domain::{Code, Error, Result};
use futures::future::try_join_all;
use mesh::retry::{Login, Policy};

/// Numbers its tokens from one.
#[derive(Default)]
struct Server {
    logins: Cell<u32>,
    calls: Cell<u32>,
    expired_up_to: Cell<u32>,
    login_fails_with: Cell<Option<Code>>,
}

impl Server {
    async fn call(&self, login: &Login<u32>) -> Result<()> {
        let log_in = || async {
            self.logins.update(|count| count + 1);
            let failure = self.login_fails_with.get();
            failure.map_or(Ok(self.logins.get()), |code| Err(Error::new(code, "no")))
        };
        let call = |token: Arc<u32>| async move {
            self.calls.update(|count| count + 1);
            // Lets the other callers set out with the same token.
            tokio::task::yield_now().await;
            let is_live = *token > self.expired_up_to.get();
            if is_live { Ok(()) } else { Err(Error::new(Code::Unauthenticated, "expired")) }
        };
        login.call(log_in, call).await
    }
}

#[tokio::test]
async fn each_expiry_costs_one_login_however_many_callers_meet_it() {
    let (server, login) = (Server::default(), Login::new("the login"));
    for logins in 1..=5 {
        try_join_all((0..16).map(|_| server.call(&login))).await.unwrap();
        assert_eq!(server.logins.get(), logins);
        server.expired_up_to.set(logins);
    }
}

#[tokio::test]
async fn a_refused_call_is_repeated_only_once() {
    let (server, login) = (Server::default(), Login::new("the login"));
    server.expired_up_to.set(u32::MAX);
    assert_eq!(server.call(&login).await.unwrap_err().code, Code::Unauthenticated);
    assert_eq!(server.calls.get(), 2);
}

#[tokio::test]
async fn three_refusals_pause_the_logins_but_an_outage_does_not() {
    for (failure, logins) in [(Code::Unauthenticated, 3), (Code::Unavailable, 10)] {
        let (server, login) = (Server::default(), Login::new("the login"));
        server.login_fails_with.set(Some(failure));
        for _ in 0..9 {
            server.call(&login).await.unwrap_err();
        }
        let error = server.call(&login).await.unwrap_err();
        assert_eq!((server.logins.get(), error.code), (logins, Code::Unavailable));
        let pause = error.retry_after.unwrap_or_default();
        assert_eq!(pause > Policy::TOKEN_REFRESH.first_backoff / 2, logins == 3);
    }
}
