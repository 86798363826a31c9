//! The handlers, on a real PostgreSQL.

#![allow(clippy::unwrap_used, clippy::panic)]

mod activity;
mod april;
mod bill;
mod books;
mod budgets;
mod clusters;
mod commitments;
mod exports;
mod ledger;
mod measurements;
mod properties;
mod quota;
mod quota_parts;
mod rates;
mod statements;
mod storage;
mod support;
mod usage;
