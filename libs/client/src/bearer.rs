//! Whom a client calls as.

use std::{fmt, sync::Arc};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use mesh::retry::Login;
use secrecy::SecretString;

use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) enum Bearer {
    None,
    Fixed(SecretString),
    Renewing(Arc<Source>),
}

pub(crate) struct Source {
    fetch: Box<dyn Fn() -> BoxFuture<'static, Result<SecretString>> + Send + Sync>,
    login: Login<SecretString>,
}

impl Bearer {
    pub(crate) fn renewing<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let fetch =
            move || fetch().map_ok(Into::into).map_err(|error| Error::Token(error.into())).boxed();
        let login = Login::new("the source of tokens");
        Self::Renewing(Arc::new(Source { fetch: Box::new(fetch), login }))
    }

    /// A request whose token was refused has done nothing, so any may be sent again.
    pub(crate) async fn authorize<T, F>(
        &self,
        send: impl Fn(Option<SecretString>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        match self {
            Self::None => send(None).await,
            Self::Fixed(token) => send(Some(token.clone())).await,
            Self::Renewing(source) => {
                let send = |token| send(Some(Arc::unwrap_or_clone(token)));
                source.login.call(|| source.fetch(), send).await
            }
        }
    }
}

impl Source {
    async fn fetch(&self) -> Result<SecretString> {
        (self.fetch)().await
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
