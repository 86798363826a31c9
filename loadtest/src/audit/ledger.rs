//! A tenant's books, as the API shows them.

use anyhow::Result;
use rust_decimal::Decimal;
use serde::Deserialize;

use super::ids::{TenantId, Time};
use crate::api::Api;

#[derive(Clone)]
pub struct Ledger {
    pub balance: Decimal,
    pub entries: Vec<Entry>,
    /// Oldest first.
    pub statements: Vec<Statement>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    pub entry_id: String,
    pub period: String,
    pub kind: String,
    pub amount: Decimal,
    pub reference: String,
    pub postings: Vec<Posting>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Posting {
    pub account: String,
    pub amount: Decimal,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Statement {
    pub tenant_id: TenantId,
    pub period: String,
    pub opening_balance: Decimal,
    pub closing_balance: Decimal,
    pub closed_at: Time,
}

impl Ledger {
    pub(super) async fn read(operator: &Api, tenant: &TenantId) -> Result<Self> {
        #[derive(Deserialize)]
        struct Balance {
            balance: Decimal,
        }
        let Balance { balance } = operator.read(&format!("/api/metering/balance/{tenant}")).await?;
        Ok(Self {
            balance,
            entries: operator.list(&format!("/api/metering/ledger/{tenant}")).await?,
            statements: operator.list(&format!("/api/metering/statements/{tenant}")).await?,
        })
    }
}
