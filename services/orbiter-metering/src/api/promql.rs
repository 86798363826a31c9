//! Prometheus' query API, on one tenant's series alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use domain::{Code, Error, Grant, Result, TenantId, quoted, time};
use mesh::{Places, Reply, UserCall, retry::Policy};
use proto::{
    HttpBody,
    metering::v1::{self as api, promql_service_server::PromqlService},
};
use serde::Deserialize;
use serde_json::json;
use store::Postgres;
use tokio::sync::oneshot;
use tonic::{Request, Response};

use super::Api;
use crate::{
    PrometheusConfig,
    drivers::prometheus::Prometheus,
    model::promql::{Fence, STACK_BYTES},
    store::overruns,
};

/// Of one tenant on one replica. A dashboard sends all its panels' queries together.
const MAX_AT_ONCE: usize = 24;
const MAX_SELECTORS: usize = 16;
/// Below what the edge takes.
const MAX_ANSWER: usize = 15 << 20;
const WATCH_EVERY: Duration = Duration::from_secs(15);

/// Implements `PromqlService`.
#[derive(Clone)]
pub struct PromqlApi {
    db: Postgres,
    prometheus: Option<Arc<Prometheus>>,
    places: Places<TenantId>,
}

/// A request to Prometheus, before it is confined.
struct Question {
    endpoint: &'static str,
    /// The parameter that holds the PromQL, and its values.
    queries: (&'static str, Vec<String>),
    /// Times and steps, which the server checks itself.
    others: Vec<(&'static str, String)>,
}

#[derive(Deserialize)]
struct Series {
    data: Vec<BTreeMap<String, String>>,
}

#[tonic::async_trait]
impl PromqlService for PromqlApi {
    async fn query_metrics(&self, request: Request<api::QueryMetricsRequest>) -> Reply<HttpBody> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let api::QueryMetricsRequest {
            tenant_id,
            endpoint,
            query,
            time,
            start,
            end,
            step,
            r#match,
        } = request;
        let queries = ("query", vec![query]);
        let question = match &*endpoint {
            "query" => Question { endpoint: "query", queries, others: vec![("time", time)] },
            "query_range" => {
                let others = vec![("start", start), ("end", end), ("step", step)];
                Question { endpoint: "query_range", queries, others }
            }
            "series" | "labels" => Question::of_series(r#match, start, end),
            other => return Err(Error::not_found("endpoint", quoted(other)).into()),
        };
        let answer = self.ask(&grant, &tenant_id, question).await?;
        reply(if endpoint == "labels" {
            gather(&answer, |series| series.into_keys().collect())?
        } else {
            answer
        })
    }

    async fn list_label_values(
        &self,
        request: Request<api::ListLabelValuesRequest>,
    ) -> Reply<HttpBody> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let api::ListLabelValuesRequest { tenant_id, label, start, end, r#match } = request;
        let answer = self.ask(&grant, &tenant_id, Question::of_series(r#match, start, end)).await?;
        reply(gather(&answer, |mut series| Vec::from_iter(series.remove(&label)))?)
    }
}

impl Question {
    /// Labels are gathered from these, since not every server heeds a selector on its own label routes.
    fn of_series(mut selectors: Vec<String>, mut start: String, end: String) -> Self {
        if selectors.is_empty() {
            selectors.push(r#"{__name__=~".+"}"#.into());
        }
        if start.is_empty() {
            start = (time::now() - Duration::from_hours(24)).timestamp().to_string();
        }
        Self {
            endpoint: "series",
            queries: ("match[]", selectors),
            others: vec![("start", start), ("end", end)],
        }
    }
}

impl PromqlApi {
    pub fn new(api: &Api, config: Option<&PrometheusConfig>) -> anyhow::Result<Self> {
        let prometheus =
            config.map(|config| Prometheus::under(Policy::TENANT_QUERIES, config)).transpose()?;
        Ok(Self {
            db: api.db.clone(),
            prometheus: prometheus.map(Arc::new),
            places: Places::new(MAX_AT_ONCE),
        })
    }

    /// Looks out for leases that are scraped beyond their end, for ever.
    pub async fn watch(self) -> Infallible {
        loop {
            if let Err(error) = self.note_overruns().await {
                tracing::warn!(
                    error = domain::chain(&error),
                    "cannot see which leases are scraped"
                );
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    pub async fn note_overruns(&self) -> Result<()> {
        let Some(prometheus) = &self.prometheus else { return Ok(()) };
        Ok(overruns::note(self.db.pool(), &prometheus.latest_scrapes().await?).await?)
    }

    async fn ask(&self, grant: &Grant, tenant_id: &str, question: Question) -> Result<String> {
        let Question { endpoint, queries: (field, queries), mut others } = question;
        let scope = grant.in_tenant(tenant_id)?;
        if queries.len() > MAX_SELECTORS {
            return Err(Error::invalid(field, format!("at most {MAX_SELECTORS} are allowed")));
        }
        let place = self.places.take(&grant.tenant(tenant_id)?.tenant_id);
        let place =
            place.ok_or_else(|| Error::new(Code::RateLimited, "too many queries at once"))?;
        let overrun = overruns::list(self.db.pool(), &scope).await?;

        let (done, confined) = oneshot::channel();
        let confine = move || {
            let all = |fence: Fence| {
                queries.iter().map(|it| Ok((field, fence.confine(field, it)?))).collect()
            };
            let form: Result<Vec<_>> = Fence::new(&scope, &overrun).and_then(all);
            drop(done.send((form, place)));
        };
        std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(confine)
            .map_err(Error::internal)?;
        let (form, _place) =
            confined.await.map_err(|_| Error::invalid(field, "cannot be parsed"))?;
        let mut form = form?;
        others.retain(|(_, value)| !value.is_empty());
        form.extend(others.into_iter().chain([("timeout", "20s".to_owned())]));

        let off = || Error::conflict("measuring is off: this site has no Prometheus");
        self.prometheus.as_ref().ok_or_else(off)?.pass_on(endpoint, &form).await
    }
}

fn gather(answer: &str, take: impl Fn(BTreeMap<String, String>) -> Vec<String>) -> Result<String> {
    let Series { data } = serde_json::from_str(answer).map_err(Error::internal)?;
    Ok(json!({"status": "success", "data": BTreeSet::from_iter(data.into_iter().flat_map(take))})
        .to_string())
}

fn reply(json: String) -> Reply<HttpBody> {
    if json.len() > MAX_ANSWER {
        return Err(Error::invalid(
            "query",
            "its answer is over 15 MiB; select less, or take a longer step",
        )
        .into());
    }
    Ok(Response::new(HttpBody { content_type: "application/json".into(), data: json.into() }))
}
