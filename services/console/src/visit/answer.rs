//! From an HTTP request to a [`Visit`], and from a [`Reply`] back.

use std::{collections::HashMap, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    body::Bytes,
    extract::{FromRequestParts, Path, State},
    http::{
        HeaderMap, Method, StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFRESH},
        request::Parts,
    },
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use domain::TenantId;
use futures::{FutureExt, future::BoxFuture};
use maud::html;
use proto::auth::v1::GetCallerRequest;

use super::{Details, Visit};
use crate::{
    Shared,
    fields::Fields,
    guard, login,
    reply::{Notice, Page, Reply},
    session::Session,
    trouble::{Result, Trouble},
    ui::layout,
};

/// Our script sets it when it brings a page up to date.
const LIVE: &str = "x-live";
const NOTICE_LIFE: Duration = Duration::from_secs(60);

type Show = Arc<dyn Fn(Visit) -> BoxFuture<'static, Result<Reply>> + Send + Sync>;

/// A function from a visit to a reply.
pub trait Handler: Fn(Visit) -> Self::Work + Send + Sync + 'static {
    type Work: Future<Output = Result<Reply>> + Send + 'static;
}

impl<H, W> Handler for H
where
    H: Fn(Visit) -> W + Send + Sync + 'static,
    W: Future<Output = Result<Reply>> + Send + 'static,
{
    type Work = W;
}

/// It only reads.
pub fn page(handler: impl Handler) -> MethodRouter<Shared> {
    route(MethodFilter::GET, boxed(handler))
}

/// It shows a form, and takes it.
pub fn form(handler: impl Handler) -> MethodRouter<Shared> {
    route(MethodFilter::GET.or(MethodFilter::POST), boxed(handler))
}

/// It is a button on another page.
pub fn action(handler: impl Handler) -> MethodRouter<Shared> {
    route(MethodFilter::POST, boxed(handler))
}

fn boxed(handler: impl Handler) -> Show {
    Arc::new(move |visit| handler(visit).boxed())
}

fn route(methods: MethodFilter, show: Show) -> MethodRouter<Shared> {
    on(methods, move |State(console): State<Shared>, mut request: Parts, body: Bytes| async move {
        let mut cookies = HeaderMap::new();
        let response = match arrive(console, &mut request, &body, &mut cookies).await {
            Ok(visit) => {
                let reply = show(visit.clone()).await;
                render(&visit, reply, &request, &mut cookies)
            }
            Err(trouble) => turn_away(&trouble, &request),
        };
        (cookies, response)
    })
}

async fn arrive(
    console: Shared,
    request: &mut Parts,
    body: &[u8],
    cookies: &mut HeaderMap,
) -> Result<Visit> {
    let session = Session::resume(&console, &request.headers, cookies).await?;
    let is_post = request.method == Method::POST;
    let query = request.uri.query().unwrap_or_default();
    let fields = Fields::parse(if is_post { body } else { query.as_bytes() });
    if is_post {
        guard::check_form(&console, &request.headers, &session, &fields)?;
    }
    let params = Path::<HashMap<String, String>>::from_request_parts(request, &()).await;
    let Path(params) = params.map_err(|_| Trouble::NotFound)?;
    // It becomes part of every link.
    if params.get("tenant").is_some_and(|id| id.parse::<TenantId>().is_err()) {
        return Err(Trouble::NotFound);
    }
    let api = console.api.as_bearer_of(&session.access_token);
    let caller = api.call(&GetCallerRequest {}).await?;
    let (csrf, path) = (session.csrf, request.uri.path().to_owned());
    Ok(Visit(Arc::new(Details { console, api, caller, csrf, path, fields, is_post, params })))
}

fn turn_away(trouble: &Trouble, request: &Parts) -> Response {
    if trouble.status() == StatusCode::UNAUTHORIZED && !request.headers.contains_key(LIVE) {
        let here = request.uri.path_and_query().filter(|_| request.method == Method::GET);
        return login::ask(here.map_or("/", |here| here.as_str())).into_response();
    }
    let body = html! { (trouble.view()) a.button href="/" { "Go to the start page" } };
    // What is down may come back, and the page with it.
    let may_pass = trouble.status().is_server_error() && request.method == Method::GET;
    (
        trouble.status(),
        may_pass.then_some([(REFRESH, "5")]),
        Html(layout::bare(trouble.title(), None, &body)),
    )
        .into_response()
}

fn render(
    visit: &Visit,
    reply: Result<Reply>,
    request: &Parts,
    cookies: &mut HeaderMap,
) -> Response {
    let jar = &visit.console.jar;
    let page = match reply {
        Ok(Reply::Page(page)) => *page,
        Ok(Reply::Go(path, notice)) => {
            // The change is made, whether or not its notice fits.
            notice.and_then(|notice| jar.put(cookies, &notice, NOTICE_LIFE).ok());
            return Redirect::to(&path).into_response();
        }
        Ok(Reply::Csv { name, body }) => {
            let (kind, save) = ("text/csv".to_owned(), format!("attachment; filename=\"{name}\""));
            return ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, save)], body).into_response();
        }
        Err(trouble) if trouble.status() == StatusCode::UNAUTHORIZED => {
            return turn_away(&trouble, request);
        }
        Err(trouble) => {
            let (status, body) = (trouble.status(), trouble.view());
            // What is down may come back, and the page with it.
            let refresh = (status.is_server_error() && !visit.is_post).then_some(5);
            Page { status, body, refresh, ..Page::new("This page cannot be shown") }
        }
    };

    let is_live = request.headers.contains_key(LIVE);
    let notice = jar.get::<Notice>(&request.headers).filter(|_| !is_live);
    if notice.is_some() {
        jar.remove::<Notice>(cookies);
    }
    let html = layout::full(visit, &page, notice);
    let tag = format!("\"{}\"", hex::encode(digest(&SHA256, html.as_bytes())));
    if is_live && request.headers.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    (page.status, [(ETAG, tag)], Html(html)).into_response()
}
