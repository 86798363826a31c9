use chrono::Datelike;
use domain::{
    Error, Result, Scope, TenantFacts,
    page::Page,
    parse, parse_optional,
    time::{self, Tz},
};
use mesh::{Reply, UserCall};
use proto::{
    metering::v1::{self as api, rate_service_server::RateService},
    time::encode,
};
use tonic::{Request, Response};

use super::{Api, view::text};
use crate::{
    model::{
        meter::{Kind, Meter},
        rates::{Commitment, Rate, RateCard},
        window::parse_instant,
    },
    store::{books, rate_cards},
};

const MAX_RATES: usize = 1000;
const MAX_COMMITTED_NODES: u32 = 1_000_000;
/// Every month of a commitment gets a statement for good, so a mistyped year must not pass.
const FIRST_COMMITTED_YEAR: i32 = 2020;

/// Cards are the platform's, so the permission that the mesh has checked is all that they need.
#[tonic::async_trait]
impl RateService for Api {
    async fn put_rate_card(
        &self,
        request: Request<api::PutRateCardRequest>,
    ) -> Reply<api::RateCard> {
        let (call, request) = UserCall::split(request)?;
        let card = card(&request, named(&call, &request.tenant_id)?)?;
        if let Some(tenant_id) = &card.tenant_id {
            let own =
                books::load(self.db.pool(), &Scope::Tenant(tenant_id.clone())).await?.currency;
            if own != card.currency {
                return Err(Error::invalid(
                    "currency",
                    format!("tenant {tenant_id} is billed in {own}"),
                )
                .into());
            }
        }
        rate_cards::put(&self.db, &card).await?;
        Ok(Response::new(view(card)))
    }

    async fn list_rate_cards(
        &self,
        request: Request<api::ListRateCardsRequest>,
    ) -> Reply<api::ListRateCardsResponse> {
        let (call, request) = UserCall::split(request)?;
        let tenant_id = named(&call, &request.tenant_id)?.map(|tenant| &tenant.tenant_id);
        let page = Page::parse(request.page_size, &request.page_token)?;
        let cards = rate_cards::list(self.db.pool(), tenant_id, &page).await?;
        let (cards, next_page_token) = page.finish(cards, |card| card.name.to_string());
        let items = cards.into_iter().map(view).collect();
        Ok(Response::new(api::ListRateCardsResponse { items, next_page_token }))
    }

    async fn delete_rate_card(
        &self,
        request: Request<api::DeleteRateCardRequest>,
    ) -> Reply<api::DeleteRateCardResponse> {
        rate_cards::delete(&self.db, &parse("name", &request.get_ref().name)?).await?;
        Ok(Response::new(api::DeleteRateCardResponse {}))
    }

    async fn get_prices(&self, request: Request<api::GetPricesRequest>) -> Reply<api::Prices> {
        let (call, api::GetPricesRequest { tenant_id, at }) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&tenant_id)?).await?;
        let at = parse_instant("at", &at, books.zone)?.unwrap_or_else(time::now);
        let cards = rate_cards::schedule(&mut tx, &books).await?.in_force(at);
        let cards = cards.into_iter().map(view).collect();
        Ok(Response::new(api::Prices { tenant_id, at: Some(encode(at)), cards }))
    }

    async fn quote_nodes(&self, request: Request<api::QuoteNodesRequest>) -> Reply<api::Estimate> {
        Ok(Response::new(self.estimate(request.get_ref()).await?))
    }
}

fn named<'a>(call: &'a UserCall, tenant_id: &str) -> Result<Option<&'a TenantFacts>> {
    (!tenant_id.is_empty()).then(|| call.grant.tenant(tenant_id)).transpose()
}

fn card(request: &api::PutRateCardRequest, tenant: Option<&TenantFacts>) -> Result<RateCard> {
    let zone = tenant.map_or(Tz::UTC, |tenant| tenant.timezone);
    let from = parse_instant("effective_from", &request.effective_from, zone)?;
    let card = RateCard {
        name: parse("name", &request.name)?,
        tenant_id: tenant.map(|tenant| tenant.tenant_id.clone()),
        currency: parse("currency", &request.currency)?,
        from: from.ok_or_else(|| Error::invalid("effective_from", "is required"))?,
        to: parse_instant("effective_to", &request.effective_to, zone)?,
        rates: rates(&request.rates)?,
        commitments: commitments(&request.commitments)?,
    };
    if card.to.is_some_and(|to| to <= card.from) {
        Err(Error::invalid("effective_to", "must be after effective_from"))
    } else if card.rates.is_empty() && card.commitments.is_empty() {
        Err(Error::invalid("rates", "must price something"))
    } else if !card.commitments.is_empty() && (card.tenant_id.is_none() || card.to.is_none()) {
        Err(Error::invalid("commitments", "need a tenant_id and an effective_to"))
    } else if !card.commitments.is_empty() && card.from.year() < FIRST_COMMITTED_YEAR {
        let problem = format!("must not be before {FIRST_COMMITTED_YEAR} with commitments");
        Err(Error::invalid("effective_from", problem))
    } else {
        Ok(card)
    }
}

/// Sorted, so that the same card in another order is the same card.
fn rates(requested: &[api::Rate]) -> Result<Vec<Rate>> {
    if requested.len() > MAX_RATES {
        return Err(Error::invalid("rates", format!("must be at most {MAX_RATES}")));
    }
    let mut rates = Vec::<Rate>::new();
    for (index, rate) in requested.iter().enumerate() {
        let field = |name| format!("rates[{index}].{name}");
        let refuse = |name, problem| Err(Error::invalid(&field(name), problem));
        let Some(meter) = Meter::read(rate.meter()) else { return refuse("meter", "is required") };
        let flavor = parse_optional(&field("flavor"), &rate.flavor)?;
        match meter.kind() {
            Kind::SlurmJob => {
                return refuse("meter", "has no price, since a job's nodes are charged");
            }
            Kind::Storage | Kind::Infiniband if flavor.is_some() => {
                return refuse("flavor", "is only for nodes and clusters");
            }
            _ if rates.iter().any(|other| (&other.flavor, other.meter) == (&flavor, meter)) => {
                return refuse("flavor", "has two rates on this meter");
            }
            _ => rates.push(Rate { flavor, meter, price: parse(&field("price"), &rate.price)? }),
        }
    }
    rates.sort_by(|a, b| (&a.flavor, a.meter).cmp(&(&b.flavor, b.meter)));
    Ok(rates)
}

fn commitments(requested: &[api::Commitment]) -> Result<Vec<Commitment>> {
    if requested.len() > MAX_RATES {
        return Err(Error::invalid("commitments", format!("must be at most {MAX_RATES}")));
    }
    let mut commitments = Vec::<Commitment>::new();
    for (index, api::Commitment { flavor, nodes, price }) in requested.iter().enumerate() {
        let field = |name| format!("commitments[{index}].{name}");
        let flavor = parse(&field("flavor"), flavor)?;
        if commitments.iter().any(|other| other.flavor == flavor) {
            return Err(Error::invalid(&field("flavor"), "is committed twice"));
        }
        if !(1..=MAX_COMMITTED_NODES).contains(nodes) {
            return Err(Error::invalid(
                &field("nodes"),
                format!("must be from 1 to {MAX_COMMITTED_NODES}"),
            ));
        }
        commitments.push(Commitment {
            flavor,
            nodes: *nodes,
            price: parse(&field("price"), price)?,
        });
    }
    commitments.sort_by(|a, b| a.flavor.cmp(&b.flavor));
    Ok(commitments)
}

fn view(card: RateCard) -> api::RateCard {
    let rate = |Rate { flavor, meter, price }| api::Rate {
        flavor: text(flavor),
        meter: meter.wire().into(),
        price: price.to_string(),
    };
    let commitment = |Commitment { flavor, nodes, price }| api::Commitment {
        flavor: flavor.into(),
        nodes,
        price: price.to_string(),
    };
    api::RateCard {
        name: card.name.into(),
        tenant_id: text(card.tenant_id),
        currency: card.currency.into(),
        effective_from: Some(encode(card.from)),
        effective_to: card.to.map(encode),
        rates: card.rates.into_iter().map(rate).collect(),
        commitments: card.commitments.into_iter().map(commitment).collect(),
    }
}
