//! What an order will cost, told before it is placed.

use anyhow::Result;
pub use client::Basket;
use domain::Code;

use crate::{
    output::{self, Tone},
    session::{Risk, Session},
};

#[derive(Clone, Copy, clap::Args)]
pub struct Quote {
    /// Show the price, and order nothing
    #[arg(long)]
    dry_run: bool,
}

impl Quote {
    /// Shows the price, and says whether to go on.
    pub async fn accepted(self, session: &Session, tenant: &str, basket: &Basket) -> Result<bool> {
        tell(session, tenant, basket).await?;
        if !self.dry_run && !basket.is_empty() {
            session.confirm(Risk::Cost, "Place the order?")?;
        }
        Ok(!self.dry_run)
    }
}

/// A price that cannot be told is no reason to refuse what the API would accept.
pub async fn tell(session: &Session, tenant: &str, basket: &Basket) -> Result<()> {
    if basket.is_empty() {
        return Ok(());
    }
    let words = match basket.price(&session.api, tenant).await {
        Ok(price) => {
            let remark = match (price.is_partial, price.is_discounted) {
                (true, _) => ". Some of it has no rate yet, and will cost more",
                (_, true) => ", beyond what is committed",
                _ => "",
            };
            let (hourly, daily, parts) = (price.hourly(), price.daily(), price.parts.join(", "));
            format!("{hourly} {} an hour, {daily} a day, for {parts}{remark}.", price.currency)
        }
        Err(error) => match (error.code(), error.problem()) {
            (Some(Code::Forbidden), _) => "not known, since you may not read it".to_owned(),
            (Some(Code::Conflict), Some(problem)) => format!("not known, since {}", problem.detail),
            _ => return Err(error.into()),
        },
    };
    output::tell(Tone::Strong, "Price:", words);
    Ok(())
}
