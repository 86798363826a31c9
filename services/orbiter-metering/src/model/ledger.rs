//! Entries, and the books that hold them.

use domain::{
    EntryId, PrincipalId, ProjectId, TenantId,
    money::{Currency, Decimal},
    time::{self, Time, Tz},
};

use super::{bill::Item, calendar::Month, meter::Count};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum EntryKind {
    Usage,
    UnusedCommitment,
    OutageCredit,
    Correction,
    TopUp,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Account {
    Receivable,
    Revenue,
    Credits,
    Cash,
}

/// Where a tenant's accounting stands.
#[derive(Clone, Debug)]
pub struct Books {
    pub tenant_id: TenantId,
    pub zone: Tz,
    pub currency: Currency,
    /// The month of the latest statement.
    pub closed_through: Option<Month>,
}

impl Books {
    pub fn month_of(&self, time: Time) -> Month {
        Month::of(time, self.zone)
    }

    pub fn is_closed(&self, month: Month) -> bool {
        self.closed_through.is_some_and(|last| month <= last)
    }

    /// `month`, or if that is closed the first open one.
    pub fn open_from(&self, month: Month) -> Month {
        self.closed_through.map_or(month, |last| month.max(last.next()))
    }

    /// Where an entry goes that is posted now, and amends none.
    pub fn present_month(&self) -> Month {
        self.open_from(self.month_of(time::now()))
    }

    pub fn statement_id(&self, month: Month) -> String {
        format!("{}-{month}", self.tenant_id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amends {
    pub period: Month,
    /// `None` where that month has no line for the same item.
    pub entry_id: Option<EntryId>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: EntryId,
    pub period: Month,
    pub kind: EntryKind,
    pub project_id: Option<ProjectId>,
    /// What it adds to the tenant's debt.
    pub amount: Decimal,
    /// The account that takes the other side.
    pub against: Account,
    /// What was priced. `None` for a top-up or a correction.
    pub basis: Option<(Item, Count)>,
    pub amends: Option<Amends>,
    /// The caller's own name for it, which no other entry of its kind has.
    pub reference: Option<String>,
    pub reason: String,
    /// `None` in a draft.
    pub posted_at: Option<Time>,
    pub posted_by: Option<PrincipalId>,
}

impl Entry {
    pub fn new(period: Month, kind: EntryKind, amount: Decimal) -> Self {
        let against = match kind {
            EntryKind::Usage | EntryKind::UnusedCommitment | EntryKind::Correction => {
                Account::Revenue
            }
            EntryKind::OutageCredit => Account::Credits,
            EntryKind::TopUp => Account::Cash,
        };
        Self {
            id: EntryId::generate(),
            period,
            kind,
            project_id: None,
            amount,
            against,
            basis: None,
            amends: None,
            reference: None,
            reason: String::new(),
            posted_at: Some(time::now()),
            posted_by: None,
        }
    }

    pub fn line(period: Month, item: Item, count: Count, amount: Decimal) -> Self {
        let entry =
            Self { project_id: item.project_id.clone(), ..Self::new(period, item.kind, amount) };
        Self { basis: Some((item, count)), ..entry }
    }

    /// Moves the same two accounts as this entry, in the first month that can take it.
    pub fn correction(&self, books: &Books, amount: Decimal) -> Self {
        Self {
            project_id: self.project_id.clone(),
            against: self.against,
            amends: Some(Amends { period: self.period, entry_id: Some(self.id.clone()) }),
            ..Self::new(books.open_from(self.period), EntryKind::Correction, amount)
        }
    }

    /// A debit is positive.
    pub fn postings(&self) -> [(Account, Decimal); 2] {
        [(Account::Receivable, self.amount), (self.against, -self.amount)]
    }

    /// Payments settle an invoice, and are no part of it.
    pub fn is_invoiced(&self) -> bool {
        self.against != Account::Cash
    }

    /// Whether it is one of the lines that closing its month posts.
    pub fn is_months_own_usage(&self) -> bool {
        self.basis.is_some() && self.amends.is_none()
    }
}

/// A month's lines. Every sum is derived from them.
pub struct Statement {
    pub period: Month,
    /// `None` while the month is open.
    pub closed_at: Option<Time>,
    pub opening_balance: Decimal,
    pub lines: Vec<Entry>,
}

impl Statement {
    pub fn total(&self) -> Decimal {
        self.lines.iter().filter(|line| line.is_invoiced()).map(|line| line.amount).sum()
    }

    /// What one project, or without one the tenant, ran up in this very month. An earlier month's
    /// amendments are left out, since our own delay must not use up a budget.
    pub fn spent(&self, project_id: Option<&ProjectId>) -> Decimal {
        let counts = |line: &&Entry| {
            line.is_invoiced()
                && line.amends.as_ref().is_none_or(|amends| amends.period == self.period)
                && (project_id.is_none() || line.project_id.as_ref() == project_id)
        };
        self.lines.iter().filter(counts).map(|line| line.amount).sum()
    }

    pub fn has_unpriced(&self) -> bool {
        self.lines.iter().filter_map(|line| line.basis.as_ref()).any(|(it, _)| it.tariff.is_none())
    }

    pub fn paid(&self) -> Decimal {
        self.lines.iter().filter(|line| !line.is_invoiced()).map(|line| -line.amount).sum()
    }

    /// The part of the total that the ledger does not have yet.
    pub fn unposted(&self) -> Decimal {
        self.lines.iter().filter(|line| line.posted_at.is_none()).map(|line| line.amount).sum()
    }

    pub fn closing_balance(&self) -> Decimal {
        self.opening_balance + self.paid() - self.total()
    }
}
