//! A token that expires, and is then fetched again.

use std::sync::Arc;

use domain::Code;
use tokio::sync::Mutex;

use super::{Breaker, Failure, Policy};

/// Keeps one token for all callers. Logins that keep being refused are spaced out, since an account
/// may be locked for them.
#[derive(Debug)]
pub struct Login<Token> {
    /// Locked throughout a login, so that there is one at a time.
    held: Mutex<Option<Arc<Token>>>,
    refusals: Breaker,
}

impl<Token> Login<Token> {
    pub fn new(name: &'static str) -> Self {
        Self { held: Mutex::default(), refusals: Breaker::new(name, Policy::TOKEN_REFRESH) }
    }

    /// Makes `call` with the token, and at once with a new one if that is refused. Both `call` and
    /// `log_in` report a refusal as [`Code::Unauthenticated`].
    pub async fn call<T, E: Failure, L, C>(
        &self,
        log_in: impl Fn() -> L,
        call: impl Fn(Arc<Token>) -> C,
    ) -> Result<T, E>
    where
        L: Future<Output = Result<Token, E>>,
        C: Future<Output = Result<T, E>>,
    {
        let mut retries = 0..Policy::TOKEN_REFRESH.retries;
        loop {
            let token = self.token(&log_in).await?;
            let result = call(Arc::clone(&token)).await;
            if !is_refused(&result) {
                // Only a token that works proves a login good.
                if result.is_ok() {
                    self.refusals.record(false);
                }
                return result;
            }
            // Of the callers who learn this together, the first speaks for all.
            if self.held.lock().await.take_if(|held| Arc::ptr_eq(held, &token)).is_some() {
                tracing::info!("a token has expired");
                self.refusals.record(true);
            }
            if retries.next().is_none() {
                return result;
            }
        }
    }

    /// Like [`Self::call`], for a driver. An operator can put a refusal right, so the work waits.
    pub async fn call_patiently<T, L, C>(
        &self,
        log_in: impl Fn() -> L,
        call: impl Fn(Arc<Token>) -> C,
    ) -> domain::Result<T>
    where
        L: Future<Output = domain::Result<Token>>,
        C: Future<Output = domain::Result<T>>,
    {
        self.call(log_in, call).await.map_err(|mut error| {
            if error.code == Code::Unauthenticated {
                error.code = Code::Unavailable;
            }
            error
        })
    }

    async fn token<E: Failure, L>(&self, log_in: impl Fn() -> L) -> Result<Arc<Token>, E>
    where
        L: Future<Output = Result<Token, E>>,
    {
        let mut held = self.held.lock().await;
        if let Some(token) = &*held {
            return Ok(Arc::clone(token));
        }
        self.refusals.admit()?;
        let token = log_in().await;
        if is_refused(&token) {
            self.refusals.record(true);
        }
        Ok(Arc::clone(held.insert(Arc::new(token?))))
    }
}

fn is_refused<T>(result: &Result<T, impl Failure>) -> bool {
    result.as_ref().is_err_and(|error| error.class() == Code::Unauthenticated)
}
