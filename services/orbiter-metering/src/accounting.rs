//! Keeping the books: what joins the model's arithmetic to the store's transactions.

pub mod billing;
pub mod budgets;
pub mod closing;
pub mod credits;
pub mod intake;
pub mod statements;
pub mod sweep;
