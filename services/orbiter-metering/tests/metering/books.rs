//! One tenant's books, as an operator handles them.

use std::{collections::BTreeMap, ops::Deref, time::Duration};

use devstack::testing::{self, eventually};
use domain::{Code, Result, money::Decimal, time::Tz};
use futures::TryStreamExt;
use orbiter_metering::{Api, BillingConfig};
use prost::Message;
use proto::{
    baremetal::v1::Node,
    events::v1::{Alert, Event},
    metering::v1::{
        ledger_service_server::LedgerService, quota_service_server::QuotaService,
        statement_service_server::StatementService, usage_service_server::UsageService, *,
    },
};
use sqlx::PgPool;
use tonic::Request;

use super::support::*;

pub struct Books {
    api: Api,
    pub sql: PgPool,
    config: store::Config,
    zone: Tz,
}

impl Deref for Books {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Books {
    pub async fn open(zone: Tz, currency: &str) -> Self {
        let url = testing::postgres().await;
        let sql = PgPool::connect_lazy(&url).unwrap();
        let mut config = store::Config::new(url, store::Sealer::generate_key().unwrap());
        config.max_connections = 8.try_into().unwrap();
        let books = Self { api: Api::connect(&config).await.unwrap(), sql, config, zone };
        books.open_account(TENANT, currency).await;
        books
    }

    pub async fn open_account(&self, tenant_id: &str, currency: &str) {
        let (tenant_id, timezone) = (tenant_id.into(), self.zone.name().into());
        let request =
            OpenAccountRequest { tenant_id, timezone, currency: currency.into(), limits: None };
        self.api.open_account(Request::new(request)).await.unwrap();
    }

    /// In UTC and USD, with the card "list".
    pub async fn priced(meter: Meter, price: &str) -> Self {
        let books = Self::open(Tz::UTC, "USD").await;
        put(&books, card("list", "2020-01-01", meter, price)).await.unwrap();
        books
    }

    /// Another process on the same database.
    pub async fn replica(&self) -> Self {
        let api = Api::connect(&self.config).await.unwrap();
        Self { api, sql: self.sql.clone(), config: self.config.clone(), zone: self.zone }
    }

    pub fn ask<M>(&self, message: M) -> Request<M> {
        operator(self.zone).join(message)
    }

    pub async fn hold(&self, from: &str, until: &str) -> Node {
        let node = held(from, until);
        deliver(self, [event(&node)]).await;
        node
    }

    /// Makes it the tenant's first month, at no cost.
    pub async fn begin(&self, period: &str) {
        let instant = format!("{period}-15T00:00:00Z");
        self.hold(&instant, &instant).await;
    }

    pub async fn close(&self, period: &str) -> Result<Statement> {
        let request = CloseMonthRequest { tenant_id: TENANT.into(), period: period.into() };
        answer(self.close_month(self.ask(request)).await)
    }

    pub async fn statement(&self, period: &str) -> Statement {
        let request = GetStatementRequest { tenant_id: TENANT.into(), period: period.into() };
        answer(self.get_statement(self.ask(request)).await).unwrap()
    }

    pub async fn statements(&self) -> Vec<Statement> {
        let request = ListStatementsRequest { tenant_id: TENANT.into(), ..Default::default() };
        answer(self.list_statements(self.ask(request)).await).unwrap().items
    }

    pub async fn balance(&self) -> Balance {
        let request = GetBalanceRequest { tenant_id: TENANT.into() };
        answer(self.get_balance(self.ask(request)).await).unwrap()
    }

    pub async fn charges(&self, entry: &Entry) -> Vec<Charge> {
        let (mut charges, mut page_token) = (Vec::new(), String::new());
        loop {
            let (tenant_id, entry_id) = (TENANT.into(), entry.entry_id.clone());
            let request = ListChargesRequest { tenant_id, entry_id, page_size: 2, page_token };
            let page = answer(self.list_charges(self.ask(request)).await).unwrap();
            charges.extend(page.items);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return charges;
            }
        }
    }

    pub async fn pay(&self, amount: &str, reference: &str) -> Result<Entry> {
        let (tenant_id, amount, reference) = (TENANT.into(), amount.into(), reference.into());
        let request = TopUpRequest { tenant_id, amount, reference, ..Default::default() };
        answer(self.top_up(self.ask(request)).await)
    }

    pub async fn amend(&self, entry: &Entry, amount: &str, reason: &str) -> Result<Entry> {
        let request = CorrectRequest {
            tenant_id: TENANT.into(),
            amends_entry_id: entry.entry_id.clone(),
            amount: amount.into(),
            reference: format!("ticket about {}", entry.entry_id),
            reason: reason.into(),
            project_id: String::new(),
        };
        answer(self.correct(self.ask(request)).await)
    }

    pub async fn outage(&self, node: &Node, from: &str, to: &str) -> Result<Outage> {
        let request = CreditOutageRequest {
            tenant_id: TENANT.into(),
            node_id: node.node_id.clone(),
            from: from.into(),
            to: to.into(),
            reason: "a switch failed".into(),
        };
        answer(self.credit_outage(self.ask(request)).await)
    }

    pub async fn csv(&self, period: &str) -> String {
        export(self, operator(self.zone), period).await.unwrap()
    }

    pub async fn focus(&self, period: &str) -> String {
        let (tenant_id, period) = (TENANT.into(), period.into());
        let request = ExportFocusRequest { tenant_id, period, ..Default::default() };
        let download = answer(self.export_focus(self.ask(request)).await).unwrap();
        String::from_utf8(download.map_ok(|chunk| chunk.data).try_concat().await.unwrap()).unwrap()
    }

    pub async fn usage(&self, request: GetUsageRequest) -> Result<Usage> {
        let request = GetUsageRequest { tenant_id: TENANT.into(), ..request };
        answer(self.get_usage(self.ask(request)).await)
    }

    pub async fn unattributed(&self) -> Vec<UnattributedUsage> {
        let request = self.ask(ListUnattributedRequest::default());
        answer(self.list_unattributed(request).await).unwrap().items
    }

    /// Takes what waits for a service out of the outbox, as its relay would.
    pub async fn sent_to(&self, consumer: &str) -> Vec<Event> {
        let take = sqlx::query_scalar(
            "WITH taken AS (DELETE FROM outbox WHERE consumer = $1 RETURNING *)
             SELECT event FROM taken ORDER BY position",
        );
        let events: Vec<Vec<u8>> = take.bind(consumer).fetch_all(&self.sql).await.unwrap();
        events.iter().map(|bytes| Event::decode(&**bytes).unwrap()).collect()
    }

    /// The alerts since the last call: the event's type, the name, and the project and `details`
    /// where it has them.
    pub async fn alerts(&self, details: &[&str]) -> Vec<String> {
        let describe = |event: Event| {
            let alert: Alert = event.data.unwrap().to_msg().unwrap();
            assert_eq!((&*event.tenant_id, &*alert.tenant_id), (TENANT, TENANT));
            let details = details.iter().filter_map(|&key| alert.details.get(key));
            let words = [&event.r#type, &alert.name, &alert.project_id].into_iter().chain(details);
            words.filter(|word| !word.is_empty()).cloned().collect::<Vec<_>>().join(" ")
        };
        self.sent_to("alert-relay").await.into_iter().map(describe).collect()
    }

    /// Lets the service's own clock run until `done` gives a value.
    pub async fn sweep_until<T>(
        &self,
        close_after: Option<Duration>,
        done: impl AsyncFn() -> Option<T>,
    ) -> T {
        let config = BillingConfig {
            interval: Duration::from_millis(20),
            close_automatically: close_after.is_some(),
            close_after: close_after.unwrap_or_default(),
            ..Default::default()
        };
        tokio::select! {
            never = self.api.clone().with_billing(config).sweep() => match never {},
            value = eventually("the sweep", || done()) => value,
        }
    }
}

/// Each line's kind, meter, quantity, price, amount and the month that it amends.
pub fn lines(statement: &Statement) -> Vec<String> {
    let describe = |line: &Entry| {
        let mut words = vec![line.kind().as_str_name().replace("ENTRY_KIND_", "")];
        if let Some(pricing) = &line.pricing {
            let meter = pricing.meter().as_str_name().replace("METER_", "");
            let quantity = decimal(&pricing.quantity).normalize();
            words.push(format!("{quantity} {meter} x {}", pricing.unit_price));
        }
        words.push(format!("= {}", line.amount));
        words.extend(
            (!line.amends_period.is_empty()).then(|| format!("for {}", line.amends_period)),
        );
        words.join(" ")
    };
    statement.lines.iter().map(describe).collect()
}

pub fn decimal(text: &str) -> Decimal {
    text.parse().unwrap()
}

pub fn rows(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// The named columns of each row, joined by spaces.
pub fn columns(csv: &str, names: &[&str]) -> Vec<String> {
    let cells = |row: &BTreeMap<String, String>| {
        names.iter().map(|&name| &*row[name]).collect::<Vec<_>>().join(" ")
    };
    rows(csv).iter().map(cells).collect()
}

pub fn sum(csv: &str, column: &str) -> Decimal {
    rows(csv).iter().map(|row| decimal(&row[column])).sum()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, code: Code, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code == code && error.detail.contains(cause), "{error:?} is not about {cause}");
}
