//! Logging in and out, at the identity provider of a tenant's realm or of the platform's.

use std::time::Duration;

use axum::{
    Router,
    body::Bytes,
    extract::{RawQuery, State},
    http::{HeaderMap, StatusCode},
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use client::oidc::{self, Attempt};
use domain::{Error, TenantId};
use maud::html;
use proto::auth::v1::{Caller, GetCallerRequest};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Console, Shared,
    cookies::Kept,
    fields::{Fields, query},
    guard,
    session::Session,
    trouble::{Result, Trouble},
    ui::layout,
};

const ATTEMPT_LIFE: Duration = Duration::from_mins(15);
const REALM_LIFE: Duration = Duration::from_hours(24 * 365);

/// A login that is under way.
#[derive(Serialize, Deserialize)]
struct Pending {
    realm: String,
    next: String,
    attempt: Attempt,
}

impl Kept for Pending {
    const NAME: &'static str = "login";
}

/// Spares a tenant's people from typing it again.
#[derive(Serialize, Deserialize)]
struct LastRealm(String);

impl Kept for LastRealm {
    const NAME: &'static str = "realm";
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/login", get(log_in))
        .route("/login/callback", get(come_back))
        .route("/logout", post(log_out))
}

/// Sends the browser to log in, and then to `next`.
pub fn ask(next: &str) -> Redirect {
    Redirect::to(&format!("/login{}", query(&[("next", next)])))
}

async fn log_in(
    State(console): State<Shared>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    let query = Fields::parse(query.unwrap_or_default().as_bytes());
    let next = own_path(query.get("next"));
    if !query.has("realm") {
        let last = console.jar.get(&headers).map(|LastRealm(realm)| realm);
        return welcome(&console, &last.unwrap_or_default(), next, None);
    }
    let realm = query.get("realm");
    let left = leave(&console, realm, next).await;
    left.unwrap_or_else(|trouble| welcome(&console, realm, next, Some(&trouble)))
}

async fn leave(console: &Console, realm: &str, next: &str) -> Result<Response> {
    let unknown = || Trouble::Input(format!("There is no organization “{realm}”."));
    // A realm's name has the form of a tenant's id, and becomes part of a URL.
    realm.parse::<TenantId>().map_err(|_| unknown())?;
    let provider = match console.providers.of(realm).await {
        Err(oidc::Error::Status(404)) => return Err(unknown()),
        found => found?,
    };
    let callback = console.url.join("/login/callback").map_err(Error::internal)?;
    let (url, attempt) = provider.begin_login(callback)?;
    let (pending, mut cookies) =
        (Pending { realm: realm.into(), next: next.into(), attempt }, HeaderMap::new());
    console.jar.put(&mut cookies, &pending, ATTEMPT_LIFE)?;
    Ok((cookies, away(&url)).into_response())
}

async fn come_back(
    State(console): State<Shared>,
    headers: HeaderMap,
    RawQuery(query): RawQuery,
) -> Response {
    let query = Fields::parse(query.unwrap_or_default().as_bytes());
    let pending = console.jar.get::<Pending>(&headers);
    let Some(pending) = pending.filter(|it| it.attempt.state() == query.get("state")) else {
        let stale =
            Trouble::Input("This login took too long, or began elsewhere. Try again.".into());
        return welcome(&console, "", "/", Some(&stale));
    };
    let mut cookies = HeaderMap::new();
    console.jar.remove::<Pending>(&mut cookies);
    let response = match admit(&console, &pending, &query, &mut cookies).await {
        Ok(()) => Redirect::to(&pending.next).into_response(),
        Err(trouble) => welcome(&console, &pending.realm, &pending.next, Some(&trouble)),
    };
    (cookies, response).into_response()
}

async fn admit(
    console: &Console,
    pending: &Pending,
    query: &Fields,
    cookies: &mut HeaderMap,
) -> Result<()> {
    let Pending { realm, attempt, .. } = pending;
    if query.has("error") {
        let cause = query.or("error_description", query.get("error"));
        return Err(Trouble::Input(format!("The identity provider refused: {cause}")));
    }
    // RFC 9207: a code from one realm must never be shown to another.
    if query.has("iss") && query.get("iss") != console.providers.issuer(realm) {
        return Err(Trouble::Input("The answer came from another identity provider.".into()));
    }
    let tokens =
        console.providers.of(realm).await?.finish_login(attempt, query.get("code")).await?;
    let session = Session::begin(console, realm.clone(), tokens);
    let known =
        console.api.as_bearer_of(&session.access_token).call::<Caller>(&GetCallerRequest {}).await;
    match known.map_err(Trouble::from) {
        Err(refusal) if refusal.status() == StatusCode::UNAUTHORIZED => {
            Err(Trouble::Input(format!(
                "You logged in, but “{realm}” is no tenant of this cloud, or your access has ended."
            )))
        }
        other => other.map(drop),
    }?;
    if *realm != console.providers.platform_realm {
        console.jar.put(cookies, &LastRealm(realm.clone()), REALM_LIFE)?;
    }
    session.save(console, cookies)
}

/// It needs neither the API nor the provider to be up.
async fn log_out(State(console): State<Shared>, headers: HeaderMap, body: Bytes) -> Response {
    let Some(session) = console.jar.get::<Session>(&headers) else {
        return ask("/").into_response();
    };
    if let Err(trouble) = guard::check_form(&console, &headers, &session, &Fields::parse(&body)) {
        return welcome(&console, "", "/", Some(&trouble));
    }
    let mut cookies = HeaderMap::new();
    console.jar.remove::<Session>(&mut cookies);
    let provider = console.providers.of(&session.realm).await.ok();
    if let Some((provider, token)) = provider.as_ref().zip(session.refresh_token)
        && let Err(error) = provider.revoke(&token.into()).await
    {
        tracing::warn!(error = domain::chain(&error), "cannot revoke a refresh token");
    }
    match provider.and_then(|provider| provider.logout_url(&console.url)) {
        Some(url) => (cookies, away(&url)).into_response(),
        None => (cookies, ask("/")).into_response(),
    }
}

/// Browsers read `//host` and `/\host` as another site, and drop tabs before they look.
fn own_path(next: &str) -> &str {
    let is_ours = next.starts_with('/')
        && !next.starts_with("//")
        && next.len() <= 2000
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_ours { next } else { "/" }
}

/// A redirect would count as the form's target, and our policy lets no form leave the console.
fn away(url: &Url) -> Html<String> {
    let body = html! { p { "Taking you to " a href=(url) { "your identity provider" } "…" } };
    Html(layout::bare("One moment", Some(url), &body))
}

fn welcome(console: &Console, realm: &str, next: &str, trouble: Option<&Trouble>) -> Response {
    let platform = &console.providers.platform_realm;
    let as_operator = query(&[("realm", platform), ("next", next)]);
    let body = html! {
        h1 { "Log in" }
        @if let Some(trouble) = trouble { (trouble.view()) }
        form.stack action="/login" {
            input type="hidden" name="next" value=(next);
            .field {
                label for="realm" { "Organization" }
                input #realm name="realm" value=(if realm == platform { "" } else { realm }) required autofocus
                    autocapitalize="none" spellcheck="false" aria-describedby="realm-hint";
                small #realm-hint { "Its realm at the portal, which is usually your tenant's id." }
            }
            button.button.primary { "Continue" }
        }
        p.faint { "Do you run this cloud? " a href={ "/login" (as_operator) } { "Log in as an operator" } }
    };
    let status = trouble.map_or(StatusCode::OK, Trouble::status);
    (status, Html(layout::bare("Log in", None, &body))).into_response()
}
