//! What is counted, and the arithmetic on it. No I/O.

pub mod activity;
pub mod alert;
pub mod amendment;
pub mod bill;
pub mod budget;
pub mod calendar;
pub mod closure;
pub mod commitment;
pub mod intake;
pub mod ledger;
pub mod meter;
pub mod money;
pub mod outage;
pub mod promql;
pub mod quota;
pub mod rates;
pub mod record;
pub mod report;
pub mod schedule;
pub mod slurm;
pub mod window;
