use std::collections::BTreeSet;

use domain::{BudgetName, Error, Grant, Result, Scope, money::Currency, page::Page, parse};
use mesh::{Reply, UserCall};
use proto::{
    metering::v1::{self as api, DepletionAction, budget_service_server::BudgetService},
    time::encode,
};
use store::{Database, Transaction};
use tonic::{Request, Response};

use super::{Api, view::text};
use crate::{
    accounting::budgets::{Review, enforce, review, stored},
    model::{
        budget::{Action, Budget, Limit, Terms},
        money::{parse_amount, parse_positive, show},
    },
    store::{books, budgets},
};

/// Each is looked at on every order.
const MAX_BUDGETS: usize = 1000;
const DAY: u32 = 86_400;

#[tonic::async_trait]
impl BudgetService for Api {
    async fn put_budget(&self, request: Request<api::PutBudgetRequest>) -> Reply<api::Budget> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.in_tenant(&request.tenant_id)?;
        let project = (!request.project_id.is_empty())
            .then(|| grant.project(&request.tenant_id, &request.project_id))
            .transpose()?;
        let name: BudgetName = parse("name", &request.name)?;
        let terms = |currency| {
            let limit = Limit::Monthly {
                name: name.clone(),
                project_id: project.map(|owner| owner.project_id),
                amount: parse_positive("amount", &request.amount, currency)?,
                thresholds: thresholds(&request.thresholds)?,
            };
            let action = action(request.action(), request.grace_seconds, Action::Notify)?;
            Ok(Some(Terms { limit, action }))
        };
        let all = self.change_budget(&grant, &scope, Some(&name), terms).await?;
        Ok(Response::new(
            all.items.into_iter().find(|it| it.name == name.as_str()).unwrap_or_default(),
        ))
    }

    async fn list_budgets(
        &self,
        request: Request<api::ListBudgetsRequest>,
    ) -> Reply<api::ListBudgetsResponse> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let mut all = view(stored(&mut tx, &books).await?, books.currency);
        all.items.retain(|budget| budget.name > page.after);
        (all.items, all.next_page_token) = page.finish(all.items, |budget| budget.name.clone());
        Ok(Response::new(all))
    }

    async fn delete_budget(
        &self,
        request: Request<api::DeleteBudgetRequest>,
    ) -> Reply<api::DeleteBudgetResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let (scope, name) = (grant.in_tenant(&request.tenant_id)?, parse("name", &request.name)?);
        self.change_budget(&grant, &scope, Some(&name), |_| Ok(None)).await?;
        Ok(Response::new(api::DeleteBudgetResponse {}))
    }

    async fn put_prepaid(&self, request: Request<api::PutPrepaidRequest>) -> Reply<api::Prepaid> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let terms = |currency| {
            let given = Some(request.low_balance.as_str()).filter(|text| !text.is_empty());
            let low_balance = parse_amount("low_balance", given.unwrap_or("0"), currency)?;
            if low_balance.is_sign_negative() {
                return Err(Error::invalid("low_balance", "must be 0 or more"));
            }
            let action = action(request.action(), request.grace_seconds, Action::Block)?;
            Ok(Some(Terms { limit: Limit::Prepaid { low_balance }, action }))
        };
        let all =
            self.change_budget(&grant, &grant.in_tenant(&request.tenant_id)?, None, terms).await?;
        Ok(Response::new(all.prepaid.unwrap_or_default()))
    }

    async fn delete_prepaid(
        &self,
        request: Request<api::DeletePrepaidRequest>,
    ) -> Reply<api::DeletePrepaidResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        self.change_budget(&grant, &grant.in_tenant(&request.tenant_id)?, None, |_| Ok(None))
            .await?;
        Ok(Response::new(api::DeletePrepaidResponse {}))
    }

    async fn list_overdue(
        &self,
        request: Request<api::ListOverdueRequest>,
    ) -> Reply<api::ListOverdueResponse> {
        let scope = Scope::Tenant(parse("tenant_id", &request.get_ref().tenant_id)?);
        let (mut tx, books) = self.read_books(&scope).await?;
        let mut items = Vec::new();
        if let Some(Review { budgets, funds }) = review(&mut tx, &books).await? {
            let overdue = budgets.iter().filter(|budget| budget.is_overdue(funds.at));
            items.extend(overdue.map(|budget| &budget.terms.limit).map(|limit| api::Overdue {
                project_id: text(limit.project_id()),
                spares_protected: limit.name().is_some(),
            }));
        }
        Ok(Response::new(api::ListOverdueResponse { items }))
    }
}

impl Api {
    /// Stores the terms, or without any removes them, and returns all budgets as they then stand.
    /// No name means prepaid credit.
    async fn change_budget(
        &self,
        grant: &Grant,
        scope: &Scope,
        name: Option<&BudgetName>,
        terms: impl FnOnce(Currency) -> Result<Option<Terms>>,
    ) -> Result<api::ListBudgetsResponse> {
        let mut tx = self.db.begin().await?;
        let books = books::lock(&mut tx, scope).await?;
        let (new, stored) =
            (terms(books.currency)?, budgets::list(&mut *tx, &books.tenant_id).await?);
        let old =
            stored.iter().map(|budget| &budget.terms).find(|terms| terms.limit.name() == name);
        // Whoever looks after the money may have no right to release a node.
        let releases = |terms: &Terms| matches!(terms.action, Action::Release { .. });
        if !grant.owner && old.into_iter().chain(&new).any(releases) {
            return Err(Error::forbidden("a budget that releases nodes needs owners.manage"));
        }
        match (old, new, name) {
            (None, None, Some(name)) => return Err(Error::not_found("budget", name)),
            (None, Some(_), Some(_)) if stored.len() >= MAX_BUDGETS => {
                return Err(Error::conflict(format!("a tenant has at most {MAX_BUDGETS} budgets")));
            }
            (Some(old), Some(new), _) if *old == new => {}
            // New terms begin their grace period anew.
            (_, Some(terms), _) => {
                budgets::put(&mut tx, &books, &Budget { terms, depleted_at: None }).await?
            }
            (_, None, _) => budgets::delete(&mut tx, &books, name).await?,
        }
        let review = enforce(&self.db, &mut tx, &books).await?;
        tx.commit().await?;
        Ok(view(review, books.currency))
    }
}

fn thresholds(given: &[u32]) -> Result<BTreeSet<u32>> {
    if given.len() > 10 || given.iter().any(|percent| !(1..=99).contains(percent)) {
        return Err(Error::invalid("thresholds", "must be up to ten percentages from 1 to 99"));
    }
    Ok(if given.is_empty() { [80, 90].into() } else { given.iter().copied().collect() })
}

fn action(asked: DepletionAction, grace_seconds: Option<u32>, default: Action) -> Result<Action> {
    match (asked, grace_seconds) {
        (DepletionAction::Release, grace) if grace.is_none_or(|it| it <= 90 * DAY) => {
            Ok(Action::Release { grace_seconds: grace.unwrap_or(DAY) })
        }
        (DepletionAction::Unspecified, None) => Ok(default),
        (DepletionAction::Notify, None) => Ok(Action::Notify),
        (DepletionAction::Block, None) => Ok(Action::Block),
        _ => Err(Error::invalid("grace_seconds", "is only for RELEASE, and at most 90 days")),
    }
}

fn view(review: Option<Review>, currency: Currency) -> api::ListBudgetsResponse {
    let mut all = api::ListBudgetsResponse::default();
    let Some(Review { budgets, funds }) = review else { return all };
    for budget in budgets {
        let depletion = Some(depletion(&budget));
        match budget.terms.limit {
            Limit::Monthly { name, project_id, amount, thresholds } => {
                all.items.push(api::Budget {
                    name: name.into(),
                    spent: show(funds.present_month.spent(project_id.as_ref()), currency),
                    project_id: text(project_id),
                    amount: show(amount, currency),
                    currency: currency.into(),
                    thresholds: thresholds.into_iter().collect(),
                    depletion,
                })
            }
            Limit::Prepaid { low_balance } => {
                let [low_balance, available] =
                    [low_balance, funds.available()].map(|it| show(it, currency));
                all.prepaid = Some(api::Prepaid {
                    low_balance,
                    currency: currency.into(),
                    available,
                    depletion,
                });
            }
        }
    }
    all
}

fn depletion(budget: &Budget) -> api::Depletion {
    let (action, grace_seconds) = match budget.terms.action {
        Action::Notify => (DepletionAction::Notify, 0),
        Action::Block => (DepletionAction::Block, 0),
        Action::Release { grace_seconds } => (DepletionAction::Release, grace_seconds),
    };
    api::Depletion {
        action: action.into(),
        grace_seconds,
        depleted_at: budget.depleted_at.map(encode),
        release_at: budget.release_at().map(encode),
    }
}
