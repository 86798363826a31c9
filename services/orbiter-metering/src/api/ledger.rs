use domain::{
    Error, Result,
    money::{Currency, Decimal},
    page::Page,
    parse, parse_optional, time,
};
use mesh::{Reply, UserCall};
use proto::{
    events::v1::Severity,
    metering::v1::{self as api, ledger_service_server::LedgerService},
    time::encode,
};
use store::{idempotency, postgres::Tx};
use strum::VariantArray;
use tonic::{Request, Response};

use super::{Api, view};
use crate::model::outage::Outage;
use crate::{
    accounting::{budgets::enforce, closing, statements},
    model::{
        alert::{Topic, alert},
        ledger::{Account, Books, Entry, EntryKind},
        money::{parse_amount, parse_positive, show},
        window::Window,
    },
    store::{books, charges, entries, events, outages, records},
};

const MAX_REFERENCE: usize = 128;
const MAX_REASON: usize = 500;

#[tonic::async_trait]
impl LedgerService for Api {
    async fn get_balance(&self, request: Request<api::GetBalanceRequest>) -> Reply<api::Balance> {
        let (call, api::GetBalanceRequest { tenant_id }) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&tenant_id)?).await?;
        let (funds, currency) = (statements::funds(&mut tx, &books).await?, books.currency);
        let mut accounts = Vec::new();
        for &account in Account::VARIANTS {
            let sum = entries::sum(&mut tx, &books, account, None).await?;
            accounts.push(view::posting((account, sum), currency));
        }
        Ok(Response::new(api::Balance {
            tenant_id,
            currency: currency.into(),
            balance: show(funds.balance, currency),
            unbilled: show(funds.unbilled, currency),
            available: show(funds.available(), currency),
            accounts,
            has_unpriced_usage: funds.has_unpriced,
        }))
    }

    async fn list_entries(
        &self,
        request: Request<api::ListEntriesRequest>,
    ) -> Reply<api::ListEntriesResponse> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let month = parse_optional("period", &request.period)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = entries::list(&mut tx, &books, month, &page).await?;
        let (found, next_page_token) = page.finish(found, |entry| entry.id.to_string());
        let items =
            found.iter().map(|it| view::entry(it, books.currency)).collect::<Result<_>>()?;
        Ok(Response::new(api::ListEntriesResponse { items, next_page_token }))
    }

    async fn list_charges(
        &self,
        request: Request<api::ListChargesRequest>,
    ) -> Reply<api::ListChargesResponse> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let entry = find(&mut tx, &books, "entry_id", &request.entry_id).await?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let position = parse_optional("page_token", &page.after)?.unwrap_or(0);
        let found = charges::after(&mut tx, &entry, position, page.fetch_limit()).await?;
        let (found, next_page_token) = page.finish(found, |(position, _)| position.to_string());
        let items = found.into_iter().map(|(_, charge)| api::Charge {
            resource_id: charge.resource_id,
            from: Some(encode(charge.span.from)),
            to: Some(encode(charge.span.to)),
            quantity: charge.item.meter.quantity(charge.count).to_string(),
            labels: charge.labels,
        });
        let entry = Some(view::entry(&entry, books.currency)?);
        Ok(Response::new(api::ListChargesResponse {
            items: items.collect(),
            next_page_token,
            entry,
        }))
    }

    async fn top_up(&self, request: Request<api::TopUpRequest>) -> Reply<api::Entry> {
        let (UserCall { grant, repeat_key }, request) = &UserCall::split(request)?;
        let scope = &grant.in_tenant(&request.tenant_id)?;
        let posted = idempotency::once(&self.db, repeat_key.as_ref(), |mut tx| async move {
            let books = books::lock(&mut tx, scope).await?;
            let currency = books.currency;
            if parse_optional("currency", &request.currency)?
                .is_some_and(|it: Currency| it != currency)
            {
                return Err(Error::invalid(
                    "currency",
                    format!("the tenant is billed in {currency}"),
                )
                .into());
            }
            let paid = parse_positive("amount", &request.amount, currency)?;
            let entry = Entry {
                reference: Some(words("reference", &request.reference, MAX_REFERENCE)?),
                posted_by: Some(grant.principal.clone()),
                ..Entry::new(books.present_month(), EntryKind::TopUp, -paid)
            };
            let entry = self.post_once(&mut tx, &books, entry).await?;
            Ok((tx, entry))
        });
        Ok(posted.await?)
    }

    async fn correct(&self, request: Request<api::CorrectRequest>) -> Reply<api::Entry> {
        let (UserCall { grant, repeat_key }, request) = &UserCall::split(request)?;
        let scope = &grant.in_tenant(&request.tenant_id)?;
        let posted = idempotency::once(&self.db, repeat_key.as_ref(), |mut tx| async move {
            let books = books::lock(&mut tx, scope).await?;
            let amount = parse_amount("amount", &request.amount, books.currency)?;
            if amount == Decimal::ZERO {
                return Err(Error::invalid("amount", "must not be 0").into());
            }
            let correction = match (&*request.amends_entry_id, &*request.project_id) {
                (entry_id, "") => find(&mut tx, &books, "amends_entry_id", entry_id)
                    .await?
                    .correction(&books, amount),
                ("", project_id) => Entry {
                    project_id: Some(
                        grant.past_or_present_project(&request.tenant_id, project_id)?.project_id,
                    ),
                    ..Entry::new(books.present_month(), EntryKind::Correction, amount)
                },
                _ => {
                    return Err(Error::invalid("project_id", "is that of the amended entry").into());
                }
            };
            let entry = Entry {
                reference: Some(words("reference", &request.reference, MAX_REFERENCE)?),
                reason: words("reason", &request.reason, MAX_REASON)?,
                posted_by: Some(grant.principal.clone()),
                ..correction
            };
            let entry = self.post_once(&mut tx, &books, entry).await?;
            Ok((tx, entry))
        });
        Ok(posted.await?)
    }

    async fn credit_outage(
        &self,
        request: Request<api::CreditOutageRequest>,
    ) -> Reply<api::Outage> {
        let (UserCall { grant, repeat_key }, request) = &UserCall::split(request)?;
        let scope = &grant.in_tenant(&request.tenant_id)?;
        let credited = idempotency::once(&self.db, repeat_key.as_ref(), |mut tx| async move {
            let books = books::lock(&mut tx, scope).await?;
            let outage = outage(&mut tx, &books, request).await?;
            let earlier = outages::overlapping(&mut tx, &books, outage.span).await?;
            match earlier.into_iter().find(|it| it.node_id == outage.node_id) {
                Some(same) if same.span == outage.span => return Ok((tx, outage_view(same))),
                Some(Outage { node_id, span: Window { from, to }, .. }) => {
                    let detail =
                        format!("node {node_id} is already credited from {from:?} to {to:?}");
                    return Err(Error::conflict(detail).into());
                }
                None => outages::insert(&mut tx, &books, &outage).await?,
            }
            closing::amend(&mut tx, &books).await?;
            enforce(&self.db, &mut tx, &books).await?;
            Ok((tx, outage_view(outage)))
        });
        Ok(credited.await?)
    }

    async fn list_outages(
        &self,
        request: Request<api::ListOutagesRequest>,
    ) -> Reply<api::ListOutagesResponse> {
        let (call, request) = UserCall::split(request)?;
        let (mut tx, books) = self.read_books(&call.grant.in_tenant(&request.tenant_id)?).await?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        let found = outages::list(&mut tx, &books, &page).await?;
        let (found, next_page_token) = page.finish(found, Outage::page_key);
        let items = found.into_iter().map(outage_view).collect();
        Ok(Response::new(api::ListOutagesResponse { items, next_page_token }))
    }
}

impl Api {
    /// An entry with the same reference stands in for this one, for ever.
    async fn post_once(&self, tx: &mut Tx, books: &Books, entry: Entry) -> Result<api::Entry> {
        let (currency, reference) = (books.currency, entry.reference.as_deref());
        if let Some(first) = entries::by_reference(tx, books, entry.kind, reference).await? {
            if (first.amount, &first.amends, &first.project_id)
                != (entry.amount, &entry.amends, &entry.project_id)
            {
                let detail = format!("this reference belongs to entry {}, which differs", first.id);
                return Err(Error::conflict(detail));
            }
            return view::entry(&first, currency);
        }
        entries::post(tx, books, std::slice::from_ref(&entry)).await?;
        if entry.kind == EntryKind::TopUp {
            let paid = show(-entry.amount, currency);
            let summary = format!("{paid} {currency} were paid in");
            let details = [
                ("amount", paid),
                ("currency", currency.into()),
                ("entry_id", entry.id.to_string()),
            ];
            let alert = alert("BalanceCredited", Severity::Info, None, summary, details);
            events::notify(
                &self.db,
                tx,
                &books.tenant_id,
                Topic::Billing,
                "balance.credited",
                alert,
            )
            .await?;
        }
        enforce(&self.db, tx, books).await?;
        view::entry(&entry, currency)
    }
}

async fn find(tx: &mut Tx, books: &Books, field: &str, id: &str) -> Result<Entry> {
    let id = parse(field, id)?;
    entries::get(tx, books, &id).await?.ok_or_else(|| Error::not_found("entry", id))
}

async fn outage(tx: &mut Tx, books: &Books, request: &api::CreditOutageRequest) -> Result<Outage> {
    let (node_id, now) = (parse("node_id", &request.node_id)?, time::now());
    let asked = Window::parse(&request.from, &request.to, books.zone, now)?;
    if asked.to > now {
        return Err(Error::invalid("to", "must not lie in the future"));
    }
    let lease = records::lease(tx, books, &node_id).await?;
    let span = lease.ok_or_else(|| Error::not_found("a lease of node", &node_id))?.within(asked);
    let span =
        span.ok_or_else(|| Error::invalid("from", format!("node {node_id} was not held then")))?;
    Ok(Outage { node_id, span, reason: words("reason", &request.reason, MAX_REASON)? })
}

fn outage_view(Outage { node_id, span, reason }: Outage) -> api::Outage {
    api::Outage {
        node_id: node_id.into(),
        from: Some(encode(span.from)),
        to: Some(encode(span.to)),
        reason,
    }
}

fn words(field: &str, text: &str, most: usize) -> Result<String> {
    let line = text.trim();
    if !(1..=most).contains(&line.chars().count()) || line.contains(char::is_control) {
        return Err(Error::invalid(field, format!("must be one line of 1 to {most} characters")));
    }
    Ok(line.to_owned())
}
