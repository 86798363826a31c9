//! One login to a BMC, and the reads made under it.

use domain::{Error, Result};
use reqwest::{Method, RequestBuilder, StatusCode, header::HeaderValue};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{
    RedfishConfig,
    service::{ROOT, Reply, Service},
};

const TOKEN: &str = "X-Auth-Token";
const USUAL_SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
/// Of a collection's members, and of its pages.
const MAX_MEMBERS: usize = 512;

pub struct Session<'a> {
    service: Service<'a>,
    account: &'a RedfishConfig,
    login: Login,
    /// Where to log in, until the one new login has been used.
    renewal: Option<String>,
}

enum Login {
    Basic,
    Token { token: HeaderValue, session: Option<String> },
}

/// The target of a `{"@odata.id": ...}`.
pub fn link(value: &Value) -> Option<&str> {
    value["@odata.id"].as_str()
}

impl<'a> Session<'a> {
    /// Also returns the service root.
    pub async fn open(service: Service<'a>, account: &'a RedfishConfig) -> Result<(Self, Value)> {
        let mut session = Self { service, account, login: Login::Basic, renewal: None };
        let mut reply = session.service.send(Method::GET, ROOT, |request| request).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            // The root should be public, but a proxy may guard everything.
            reply = session.send(Method::GET, ROOT).await?;
        }
        let root = reply.resource(ROOT)?;
        let usual = link(&root["SessionService"]).map(|_| USUAL_SESSIONS);
        if let Some(sessions) = link(&root["Links"]["Sessions"]).or(usual) {
            session.login = session.log_in(sessions).await?;
            if matches!(session.login, Login::Token { .. }) {
                session.renewal = Some(sessions.to_owned());
            }
        }
        Ok((session, root))
    }

    async fn log_in(&self, sessions: &str) -> Result<Login> {
        let RedfishConfig { username, password, .. } = self.account;
        let body = json!({"UserName": username, "Password": password.expose_secret()});
        let reply = self.service.send(Method::POST, sessions, |it| it.json(&body)).await?;
        if reply.is_absent() {
            return Ok(Login::Basic);
        }
        let reply = reply.accepted("open a session")?;
        let Some(mut token) = reply.headers.get(TOKEN).cloned() else { return Ok(Login::Basic) };
        token.set_sensitive(true);
        // `Location` may be missing, or name the BMC as it knows itself and not as we reach it.
        let mut names = reply.location().into_iter().chain(link(&reply.body));
        let session = names.find(|name| self.service.resolve(name).is_ok()).map(str::to_owned);
        Ok(Login::Token { token, session })
    }

    /// A BMC has few sessions. One that cannot be ended here expires.
    pub async fn close(self) {
        if let Login::Token { session: Some(session), .. } = &self.login {
            let reply = self.send(Method::DELETE, session).await;
            if let Err(error) = reply.and_then(|reply| reply.accepted("end the session")) {
                tracing::info!(%error, "cannot log out of a BMC");
            }
        }
    }

    /// `None` if the BMC does not have it.
    pub async fn get(&mut self, link: &str) -> Result<Option<Value>> {
        let mut reply = self.send(Method::GET, link).await?;
        if reply.status == StatusCode::UNAUTHORIZED
            && let Some(sessions) = self.renewal.take()
        {
            self.login = self.log_in(&sessions).await?;
            reply = self.send(Method::GET, link).await?;
        }
        if reply.is_absent() { Ok(None) } else { reply.resource(link).map(Some) }
    }

    /// The resource that `reference` links to, or null.
    pub async fn follow(&mut self, reference: &Value) -> Result<Value> {
        match link(reference) {
            Some(link) => Ok(self.get(link).await?.unwrap_or_default()),
            None => Ok(Value::Null),
        }
    }

    /// Each member of the collection that `reference` links to, through all its pages.
    pub async fn members(&mut self, reference: &Value) -> Result<Vec<Value>> {
        let (mut page, mut members) = (self.follow(reference).await?, Vec::new());
        let mut budget = 0..MAX_MEMBERS;
        let endless = || Error::conflict("one of the BMC's collections has no end");
        loop {
            for member in page["Members"].as_array().into_iter().flatten() {
                budget.next().ok_or_else(endless)?;
                members.extend(Some(self.follow(member).await?).filter(Value::is_object));
            }
            let Some(next) = page["Members@odata.nextLink"].as_str() else { return Ok(members) };
            budget.next().ok_or_else(endless)?;
            let lost = || Error::unavailable("the BMC lost a page of a collection");
            page = self.get(next).await?.ok_or_else(lost)?;
        }
    }

    async fn send(&self, method: Method, link: &str) -> Result<Reply> {
        let RedfishConfig { username, password, .. } = self.account;
        let authorize = |request: RequestBuilder| match &self.login {
            Login::Basic => request.basic_auth(username, Some(password.expose_secret())),
            Login::Token { token, .. } => request.header(TOKEN, token),
        };
        self.service.send(method, link, authorize).await
    }
}
