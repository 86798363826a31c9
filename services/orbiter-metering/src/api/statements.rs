use std::time::Duration;

use domain::{Code, PrincipalId, Result, Scope, page::Page, parse, time};
use futures::{StreamExt, future::ready, stream};
use mesh::{Reply, UserCall};
use proto::metering::v1::{self as api, statement_service_server::StatementService};
use store::{Database, Transaction, idempotency};
use tokio::time::Instant;
use tonic::{Request, Response};

use super::{Api, view};
use crate::{
    accounting::{closing, statements},
    model::{calendar::Month, ledger::Books},
    store::books,
};

/// After this long one call begins no further tenant, so that it answers within its deadline.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const CLOSED_AT_ONCE: usize = 3;

#[tonic::async_trait]
impl StatementService for Api {
    async fn list_statements(
        &self,
        request: Request<api::ListStatementsRequest>,
    ) -> Reply<api::ListStatementsResponse> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let months = books::closed_months(&mut tx, &books, &page).await?;
        let (months, next_page_token) = page.finish(months, Month::to_string);
        let mut items = Vec::new();
        for month in months {
            items.push(view::summary(
                &books,
                &statements::read(&mut tx, &books, month, time::now()).await?,
            ));
        }
        Ok(Response::new(api::ListStatementsResponse { items, next_page_token }))
    }

    async fn get_statement(
        &self,
        request: Request<api::GetStatementRequest>,
    ) -> Reply<api::Statement> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let month = parse("period", &request.period)?;
        let statement = statements::read_in_sequence(&mut tx, &books, month, time::now()).await?;
        Ok(Response::new(view::statement(&books, &statement)?))
    }

    async fn close_month(&self, request: Request<api::CloseMonthRequest>) -> Reply<api::Statement> {
        let (UserCall { grant, repeat_key }, request) = &UserCall::split(request)?;
        let (scope, month) =
            (&grant.in_tenant(&request.tenant_id)?, parse("period", &request.period)?);
        let closed = idempotency::once(&self.db, repeat_key.as_ref(), |mut tx| async move {
            let (books, statement) =
                closing::close(&self.db, &mut tx, scope, month, Some(&grant.principal)).await?;
            Ok((tx, view::statement(&books, &statement)?))
        });
        Ok(closed.await?)
    }

    async fn close_month_for_all(
        &self,
        request: Request<api::CloseMonthForAllRequest>,
    ) -> Reply<api::CloseMonthForAllResponse> {
        let (call, request) = UserCall::split(request)?;
        // A repeat would find its months closed, so this record may follow their commits.
        let key = call.repeat_key.as_ref();
        if let Some(key) = key
            && let Some(first) = idempotency::Replay::find(&self.db, key).await?
        {
            return Ok(first.into_response());
        }
        let reply = &self.close_next_few(&request, &call.grant.principal).await?;
        Ok(idempotency::once(&self.db, key, |tx| async move { Ok((tx, reply.clone())) }).await?)
    }
}

impl Api {
    async fn close_next_few(
        &self,
        request: &api::CloseMonthForAllRequest,
        by: &PrincipalId,
    ) -> Result<api::CloseMonthForAllResponse> {
        let (month, page) =
            (parse("period", &request.period)?, Page::parse(0, &request.page_token)?);
        let tenants = books::list(self.db.pool(), &page).await?;
        let stop_at = Instant::now() + CLOSING_TIME;
        let outcomes: Vec<_> = stream::iter(tenants.clone())
            .take_while(|_| ready(Instant::now() < stop_at))
            .map(|books| self.close_if_due(books, month, by))
            .buffered(CLOSED_AT_ONCE)
            .collect()
            .await;

        let mut reply = api::CloseMonthForAllResponse::default();
        let done = page.at_most(outcomes.len());
        let (tenants, next_page_token) = done.finish(tenants, |books| books.tenant_id.to_string());
        for (books, outcome) in tenants.into_iter().zip(outcomes) {
            match outcome {
                Ok(statement) => reply.items.extend(statement),
                Err(refusal) if refusal.code == Code::Conflict => {
                    reply.refusals.insert(books.tenant_id.into(), refusal.detail);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(api::CloseMonthForAllResponse { next_page_token, ..reply })
    }

    /// `None` for a tenant that came after the month, or left before it.
    async fn close_if_due(
        &self,
        books: Books,
        month: Month,
        by: &PrincipalId,
    ) -> Result<Option<api::Statement>> {
        let (scope, mut tx) = (Scope::Tenant(books.tenant_id.clone()), self.db.begin().await?);
        let books = books::lock(&mut tx, &scope).await?;
        if books::closed_at(&mut tx, &books, month).await?.is_none()
            && books::next_month(&mut tx, &books).await?.is_none_or(|next| next > month)
        {
            return Ok(None);
        }
        let (books, statement) = closing::close(&self.db, &mut tx, &scope, month, Some(by)).await?;
        tx.commit().await?;
        Ok(Some(view::summary(&books, &statement)))
    }
}
