//! A browser's login. A page that holds the person's token posts it here, and gets a cookie for it.

use axum::{
    extract::Request,
    response::{Html, IntoResponse, Redirect, Response},
};
use domain::{Error, Result};
use http::{
    HeaderMap, Method, StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, COOKIE, SET_COOKIE},
    request::Parts,
};
use mesh::headers::get;

use super::{Address, Proxy, application, check_host, host, source_address};
use crate::{problem::Problem, upload};

pub(super) const LOGIN: &str = "/.gpuaas/login";
pub(super) const LOGOUT: &str = "/.gpuaas/logout";
/// With this prefix, a browser lets no other host set it.
pub(super) const COOKIE_NAME: &str = "__Host-gpuaas";
const ATTRIBUTES: &str = "Path=/; Secure; HttpOnly; SameSite=Lax";

impl Proxy {
    pub(super) fn ask_to_log_in(&self, head: &Parts, target: &str) -> Response {
        let return_to = format!("{}{target}", origin(head));
        if let Some(mut url) = self.login_url.clone() {
            url.query_pairs_mut().append_pair("return_to", &return_to);
            return Redirect::to(url.as_str()).into_response();
        }
        let return_to: String = form_urlencoded::byte_serialize(return_to.as_bytes()).collect();
        let page = format!(
            "<!doctype html><title>Log in</title><form method=post action=\"{LOGIN}?return_to={return_to}\">\
             <label>Your access token <input type=password name=access_token required autofocus></label> \
             <button>Log in</button></form>"
        );
        let policy = "default-src 'none'; form-action 'self'; frame-ancestors 'none'";
        (
            StatusCode::UNAUTHORIZED,
            [(CONTENT_SECURITY_POLICY, policy), (CACHE_CONTROL, "no-store")],
            Html(page),
        )
            .into_response()
    }

    pub(super) async fn log_in(&self, request: Request) -> Result<Response, Problem> {
        let (head, mut body) = request.into_parts();
        check_post(&head, self.login_url.as_ref().map(|url| url.origin().ascii_serialization()))?;
        self.limiter.admit(&source_address(&head), None)?;
        let (form, query) = (upload::read(&mut body).await?, head.uri.query().unwrap_or_default());
        let field = |text: &[u8], name: &str| {
            let found = form_urlencoded::parse(text).find(|(key, _)| key == name);
            found
                .map(|(_, value)| value.trim().to_owned())
                .ok_or_else(|| Error::invalid(name, "is required in the form"))
        };
        let return_to =
            field(query.as_bytes(), "return_to").or_else(|_| field(&form, "return_to"))?;
        let target = return_to
            .strip_prefix(&origin(&head))
            .filter(|it| it.parse::<http::uri::PathAndQuery>().is_ok());
        let address = target.and_then(|it| Address::read(it).ok());
        let address = address
            .ok_or_else(|| Error::invalid("return_to", "must be an app's URL on this host"))?;

        // Whoever cannot use the app gets no cookie.
        let token = field(&form, "access_token")?;
        check_host(
            &head,
            &self.route(&application(token.clone(), &head), &address.route).await?.0,
        )?;
        let token = self.passports.for_browser(token, source_address(&head)).await?;
        let headers = [
            (SET_COOKIE, format!("{COOKIE_NAME}={token}; {ATTRIBUTES}")),
            (CACHE_CONTROL, "no-store".into()),
        ];
        Ok((headers, Redirect::to(&return_to)).into_response())
    }
}

pub(super) fn log_out(request: Request) -> Result<Response, Problem> {
    check_post(&request.into_parts().0, None)?;
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, format!("{COOKIE_NAME}=; Max-Age=0; {ATTRIBUTES}"))])
        .into_response())
}

/// The cookie's token. Another site's page, which includes every other app, can only link to this one.
pub(super) fn token(head: &Parts) -> Result<Option<String>> {
    let Some(token) =
        cookies(&head.headers).find_map(|it| it.strip_prefix(COOKIE_NAME)?.strip_prefix('='))
    else {
        return Ok(None);
    };
    let is_own = get(&head.headers, "origin").is_none_or(|it| it == origin(head))
        && get(&head.headers, "sec-fetch-site")
            .is_none_or(|it| ["same-origin", "none"].contains(&it));
    if is_own || is_navigation(head) {
        return Ok(Some(token.to_owned()));
    }
    Err(Error::forbidden("a page of another origin may not use this login"))
}

pub(super) fn is_navigation(head: &Parts) -> bool {
    head.method == Method::GET && get(&head.headers, "sec-fetch-dest") == Some("document")
}

pub(super) fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines =
        headers.get_all(COOKIE).into_iter().filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    lines.flat_map(|line| line.split(';')).map(str::trim).filter(|it| !it.is_empty())
}

fn check_post(head: &Parts, trusted: Option<String>) -> Result<(), Problem> {
    if head.method != Method::POST {
        return Err(Problem::wrong_method(&["POST"]));
    }
    let is_trusted = |it: &str| it == origin(head) || trusted.as_deref() == Some(it);
    if get(&head.headers, "origin").is_none_or(is_trusted) {
        return Ok(());
    }
    Err(Error::forbidden("only the login page may post here").into())
}

fn origin(head: &Parts) -> String {
    format!("https://{}", host(head))
}
