//! Holds a tenant's budgets and prepaid credit against its spending.

use domain::Service;
use sqlx::PgConnection;
use store::{Postgres, Result, postgres::Tx};

use super::statements;
use crate::{
    model::{
        alert::Topic,
        budget::{Budget, Funds},
        ledger::Books,
    },
    store::{budgets, events, reservations},
};

/// A tenant's budgets, and its money just now.
pub struct Review {
    pub budgets: Vec<Budget>,
    pub funds: Funds,
}

/// The budgets as they are in force. `None` for a tenant without any.
pub async fn stored(db: &mut PgConnection, books: &Books) -> Result<Option<Review>> {
    let budgets = budgets::list(&mut *db, &books.tenant_id).await?;
    if budgets.is_empty() {
        return Ok(None);
    }
    Ok(Some(Review { budgets, funds: statements::funds(db, books).await? }))
}

/// The budgets as they stand now, which may be ahead of what is stored.
pub async fn review(db: &mut PgConnection, books: &Books) -> Result<Option<Review>> {
    let mut review = stored(db, books).await?;
    if let Some(Review { budgets, funds }) = &mut review {
        budgets.iter_mut().for_each(|budget| budget.review(books, funds));
    }
    Ok(review)
}

/// Stores a review and acts on it. The caller holds the books, so no top-up comes in between.
pub async fn enforce(db: &Postgres, tx: &mut Tx, books: &Books) -> Result<Option<Review>> {
    let (tenant_id, review) = (&books.tenant_id, review(tx, books).await?);
    let mut conditions = Vec::new();
    if let Some(Review { budgets, funds }) = &review {
        for budget in budgets {
            budgets::put(tx, books, budget).await?;
            conditions.extend(budget.conditions(books, funds));
        }
        // Sent again at each review, which also catches an order that was already under way.
        if budgets.iter().any(|budget| budget.is_overdue(funds.at))
            && reservations::holds_nodes(tx, tenant_id).await?
        {
            for holder in [Service::BaremetalManager, Service::CompassOrchestrator] {
                events::nudge(db, tx, tenant_id, holder, "budget.depleted").await?;
            }
        }
    }
    events::announce(db, tx, tenant_id, Topic::Billing, conditions).await?;
    Ok(review)
}
