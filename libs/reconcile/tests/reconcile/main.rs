//! The control loop and the store beneath it, on real MongoDB and real PostgreSQL.

#![cfg(test)]

/// Runs each generic case once on each store.
macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {
        mod mongodb {
            $(#[tokio::test] async fn $case() { super::$case::<store::Mongo>().await })*
        }
        mod postgres {
            $(#[tokio::test] async fn $case() { super::$case::<store::Postgres>().await })*
        }
    };
}

mod bench;
mod crowds;
mod idempotency;
mod outbox;
mod phases;
mod races;
mod secrets;
