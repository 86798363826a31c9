use std::collections::BTreeMap;

use chrono::SubsecRound;
use domain::{
    Error, FlavorName, Result,
    page::Page,
    parse,
    time::{self, Tz},
};
use mesh::Reply;
use proto::metering::v1::{self as api, rate_service_server::RateService};
use tonic::{Request, Response};

use super::Api;
use crate::{
    model::rates::{Meter, Rate, RateCard},
    store::rate_cards,
};

/// Cards have no owner, so the permission that the mesh has checked is all that these need.
#[tonic::async_trait]
impl RateService for Api {
    async fn put_rate_card(
        &self,
        request: Request<api::PutRateCardRequest>,
    ) -> Reply<api::RateCard> {
        let card = card(request.get_ref())?;
        rate_cards::put(&self.db, &card).await?;
        Ok(Response::new(view(card)))
    }

    async fn list_rate_cards(
        &self,
        request: Request<api::ListRateCardsRequest>,
    ) -> Reply<api::ListRateCardsResponse> {
        let page = Page::parse(request.get_ref().page_size, &request.get_ref().page_token)?;
        let cards = rate_cards::list(self.db.pool(), &page).await?;
        let (cards, next_page_token) = page.finish(cards, |card| card.name.to_string());
        let items = cards.into_iter().map(view).collect();
        Ok(Response::new(api::ListRateCardsResponse { items, next_page_token }))
    }
}

fn card(request: &api::PutRateCardRequest) -> Result<RateCard> {
    let effective_from = time::parse("effective_from", &request.effective_from, Tz::UTC)?;
    Ok(RateCard {
        name: parse("name", &request.name)?,
        currency: parse("currency", &request.currency)?,
        effective_from: effective_from.trunc_subsecs(3),
        rates: rates(&request.rates)?,
    })
}

fn rates(requested: &[api::Rate]) -> Result<BTreeMap<FlavorName, Rate>> {
    if requested.is_empty() {
        return Err(Error::invalid("rates", "must price at least one flavor"));
    }
    let mut rates = BTreeMap::new();
    for (index, rate) in requested.iter().enumerate() {
        let field = |name| format!("rates[{index}].{name}");
        let meter = match rate.meter() {
            api::Meter::GpuHours => Meter::GpuHours,
            api::Meter::CpuHours => Meter::CpuHours,
            api::Meter::NodeHours => Meter::NodeHours,
            api::Meter::Unspecified => {
                let allowed = "must be GPU_HOURS, CPU_HOURS or NODE_HOURS";
                return Err(Error::invalid(&field("meter"), allowed));
            }
        };
        let price = parse(&field("price"), &rate.price)?;
        if rates.insert(parse(&field("flavor"), &rate.flavor)?, Rate { meter, price }).is_some() {
            let problem = format!("{} has two rates, and a node is charged once", rate.flavor);
            return Err(Error::invalid(&field("flavor"), problem));
        }
    }
    Ok(rates)
}

fn view(card: RateCard) -> api::RateCard {
    let rates = card.rates.into_iter().map(|(flavor, Rate { meter, price })| {
        let meter = match meter {
            Meter::GpuHours => api::Meter::GpuHours,
            Meter::CpuHours => api::Meter::CpuHours,
            Meter::NodeHours => api::Meter::NodeHours,
        };
        api::Rate { flavor: flavor.into(), meter: meter.into(), price: price.to_string() }
    });
    api::RateCard {
        name: card.name.into(),
        currency: card.currency.into(),
        effective_from: Some(proto::time::encode(card.effective_from)),
        rates: rates.collect(),
    }
}
