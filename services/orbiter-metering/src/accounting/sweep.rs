//! What time alone brings about. Every replica sweeps, and the locks on the books keep them apart.

use std::{convert::Infallible, time::Duration};

use domain::{
    Scope,
    page::Page,
    time::{self, Time},
};
use store::{Database, Postgres, Result, Transaction};

use super::{budgets::enforce, closing};
use crate::{
    config::BillingConfig,
    model::ledger::Books,
    store::{books, budgets},
};

/// A month that cannot be closed is priced in full at each attempt, so those are rarer.
const SWEEPS_PER_CLOSING: u32 = 15;

/// Each job has a loop of its own, so that a long closing delays no budget.
pub async fn run(db: &Postgres, config: &BillingConfig) -> Infallible {
    let BillingConfig { interval, close_automatically, close_after, .. } = *config;
    let closing = repeat("look for months to close", interval * SWEEPS_PER_CLOSING, || {
        close_months(db, close_after)
    });
    tokio::select! {
        never = closing, if close_automatically => never,
        never = repeat("look for late usage", interval, || amend_all(db)) => never,
        never = repeat("look for budgets", interval, || review_all(db)) => never,
    }
}

async fn repeat<F: Future<Output = Result<()>>>(
    task: &'static str,
    pause: Duration,
    work: impl Fn() -> F,
) -> Infallible {
    loop {
        report(task, None, work().await);
        tokio::time::sleep(pause).await;
    }
}

async fn amend_all(db: &Postgres) -> Result<()> {
    for scope in books::with_late_news(db.pool()).await? {
        report("amend a closed month", Some(&scope), amend(db, &scope).await);
    }
    Ok(())
}

async fn review_all(db: &Postgres) -> Result<()> {
    for scope in budgets::tenants(db.pool()).await? {
        report("review the budgets", Some(&scope), review(db, &scope).await);
    }
    Ok(())
}

async fn amend(db: &Postgres, scope: &Scope) -> Result<()> {
    let mut tx = db.begin().await?;
    let books = books::lock(&mut tx, scope).await?;
    closing::amend(&mut tx, &books).await?;
    tx.commit().await
}

async fn review(db: &Postgres, scope: &Scope) -> Result<()> {
    let mut tx = db.begin().await?;
    books::hold_open(&mut tx, scope.tenant_id().map(AsRef::as_ref).as_slice()).await?;
    let books = books::load(&mut *tx, scope).await?;
    if budgets::claim(&mut tx, &books).await? {
        enforce(db, &mut tx, &books).await?;
    }
    tx.commit().await
}

async fn close_months(db: &Postgres, delay: Duration) -> Result<()> {
    let mut page = Page::parse(0, "")?;
    while let batch = books::list(db.pool(), &page).await?
        && let Some(last) = batch.last()
    {
        page.after = last.tenant_id.to_string();
        for books in batch {
            let scope = Scope::Tenant(books.tenant_id.clone());
            report("close a month", Some(&scope), close_due(db, &scope, books, delay).await);
        }
    }
    Ok(())
}

async fn close_due(db: &Postgres, scope: &Scope, mut books: Books, delay: Duration) -> Result<()> {
    loop {
        let next = books::next_month(&mut *db.pool().acquire().await?, &books).await?;
        let is_due = |end: Time| (time::now() - end).to_std().is_ok_and(|since| since >= delay);
        let Some(month) = next.filter(|it| is_due(it.window(books.zone).to)) else { return Ok(()) };
        let mut tx = db.begin().await?;
        (books, _) = closing::close(db, &mut tx, scope, month, None).await?;
        tx.commit().await?;
    }
}

/// One tenant's trouble holds up no other.
fn report(task: &'static str, scope: Option<&Scope>, outcome: Result<()>) {
    if let Err(error) = outcome {
        let tenant_id = scope.and_then(Scope::tenant_id).map(tracing::field::display);
        tracing::warn!(tenant_id, error = domain::chain(&error), "cannot {task}");
        metrics::counter!("gpuaas_billing_failures_total", "task" => task).increment(1);
    }
}
