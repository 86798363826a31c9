//! Budgets and prepaid credit: when to warn, and what follows once the money is gone.

use std::collections::BTreeSet;

use chrono::{SecondsFormat, TimeDelta};
use domain::{BudgetName, Error, ProjectId, money::Decimal, time::Time};
use proto::events::v1::Severity;
use serde::{Deserialize, Serialize};

use super::{
    alert::{Condition, alert},
    ledger::{Books, Statement},
    money::show,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    Notify,
    Block,
    Release { grace_seconds: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Monthly {
        name: BudgetName,
        project_id: Option<ProjectId>,
        amount: Decimal,
        /// In percent.
        thresholds: BTreeSet<u32>,
    },
    Prepaid {
        low_balance: Decimal,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub limit: Limit,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub terms: Terms,
    pub depleted_at: Option<Time>,
}

/// A tenant's money at one moment.
pub struct Funds {
    pub at: Time,
    /// By the ledger.
    pub balance: Decimal,
    /// The usage of every open month.
    pub unbilled: Decimal,
    /// Whether some of that usage has no rate, and so counts for nothing.
    pub has_unpriced: bool,
    pub present_month: Statement,
}

impl Funds {
    pub fn available(&self) -> Decimal {
        self.balance - self.unbilled
    }
}

impl Limit {
    /// `None` for prepaid credit.
    pub fn name(&self) -> Option<&BudgetName> {
        if let Self::Monthly { name, .. } = self { Some(name) } else { None }
    }

    pub fn project_id(&self) -> Option<&ProjectId> {
        if let Self::Monthly { project_id, .. } = self { project_id.as_ref() } else { None }
    }

    fn left(&self, funds: &Funds) -> Decimal {
        match self {
            Self::Monthly { amount, .. } => amount - funds.present_month.spent(self.project_id()),
            Self::Prepaid { .. } => funds.available(),
        }
    }

    fn title(&self) -> String {
        self.name().map_or("the prepaid credit".into(), |name| format!("budget {name}"))
    }
}

impl Budget {
    /// Notes whether the money is gone. A new month gives a budget a new grace period too.
    pub fn review(&mut self, books: &Books, funds: &Funds) {
        let limit = &self.terms.limit;
        let still_counts =
            |at: &Time| limit.name().is_none() || books.month_of(*at) == funds.present_month.period;
        let since = self.depleted_at.filter(still_counts).unwrap_or(funds.at);
        self.depleted_at = (limit.left(funds) <= Decimal::ZERO).then_some(since);
    }

    pub fn release_at(&self) -> Option<Time> {
        let Action::Release { grace_seconds } = self.terms.action else { return None };
        Some(self.depleted_at? + TimeDelta::seconds(grace_seconds.into()))
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        self.release_at().is_some_and(|due| due <= now)
    }

    /// Whether it can block an order for the project, or without one for the tenant itself.
    pub fn guards(&self, project_id: Option<&ProjectId>) -> bool {
        let Terms { limit, action } = &self.terms;
        *action != Action::Notify && limit.project_id().is_none_or(|own| Some(own) == project_id)
    }

    pub fn refusal(&self) -> Option<Error> {
        self.depleted_at.map(|_| {
            let detail =
                format!("{} is used up, which blocks new orders", self.terms.limit.title());
            Error::conflict(detail).because("BUDGET_DEPLETED")
        })
    }

    pub fn conditions(&self, books: &Books, funds: &Funds) -> Vec<Condition> {
        let (limit, currency, period) =
            (&self.terms.limit, books.currency, funds.present_month.period);
        let (title, left) = (limit.title(), limit.left(funds));
        let mut details = vec![("currency", currency.to_string()), ("left", show(left, currency))];
        details.extend(limit.name().map(|name| ("budget", name.to_string())));
        details.extend(limit.name().map(|_| ("period", period.to_string())));
        details.extend(
            self.release_at()
                .map(|at| ("release_at", at.to_rfc3339_opts(SecondsFormat::Millis, true))),
        );
        let owner = limit.name().map_or(String::new(), |name| format!("{name}/{period}"));
        let condition = |name: &str, severity, what: &str, percent: Option<u32>| {
            let details =
                details.iter().cloned().chain(percent.map(|it| ("threshold", it.to_string())));
            let alert =
                alert(name, severity, limit.project_id(), format!("{title} {what}"), details);
            Condition { key: format!("{owner}/{name}/{}", percent.unwrap_or(100)), alert }
        };

        let mut conditions = Vec::new();
        let depleted = match limit {
            Limit::Monthly { amount, thresholds, .. } => {
                let spent = (amount - left) * Decimal::ONE_HUNDRED;
                for &percent in thresholds.iter().filter(|&&it| spent >= amount * Decimal::from(it))
                {
                    let what = format!("is {percent}% spent");
                    conditions.push(condition(
                        "BudgetThreshold",
                        Severity::Warning,
                        &what,
                        Some(percent),
                    ));
                }
                "BudgetDepleted"
            }
            Limit::Prepaid { low_balance } => {
                if left <= *low_balance {
                    conditions.push(condition("LowBalance", Severity::Warning, "is low", None));
                }
                "BalanceDepleted"
            }
        };
        if self.depleted_at.is_some() {
            conditions.push(condition(depleted, Severity::Critical, "is used up", None));
        }
        if self.is_overdue(funds.at) {
            let what = "is past its grace period, so nodes are being released";
            conditions.push(condition("NodesReleasing", Severity::Critical, what, None));
        }
        conditions
    }
}
