//! `ListAuditRecords`.

use std::str::FromStr;

use domain::{
    CorrelationId, Error, EventId, Grant, PrincipalId, Result, Scope, Service, TenantId,
    page::Page,
    parse_optional,
    time::{self, Time, Tz},
};
use mesh::{Reply, UserCall};
use proto::auth::v1::{
    AuditKind, AuditRecord, ListAuditRecordsRequest, ListAuditRecordsResponse,
    audit_service_server::AuditService,
};
use sqlx::QueryBuilder;
use store::Database;
use tonic::{Request, Response};

use super::{
    EVERY_TENANT, Log, begin,
    entry::{Entry, kind_name},
    personal::{Details, Personal},
    records::Keyed,
};

#[tonic::async_trait]
impl AuditService for Log {
    async fn list_audit_records(
        &self,
        request: Request<ListAuditRecordsRequest>,
    ) -> Reply<ListAuditRecordsResponse> {
        let (UserCall { grant, .. }, request) = UserCall::split(request)?;
        let scope = grant.within(&request.tenant_id, "")?;
        if scope.project_ids().is_some() {
            return Err(Error::forbidden("the audit log needs a role for the whole tenant").into());
        }
        let page =
            Page::parse(request.page_size, &request.page_token)?.reversed_if(request.newest_first);
        let filter = Filter::parse(&request, zone(&grant, &scope), &page)?;

        let found = self.find(&scope, &filter, &page).await?;
        let (found, next_page_token) = page.finish(found, |it| Position::of(&it.record.entry));
        let items = found.into_iter().map(|it| self.show(it, grant.scope.tenant_id())).collect();
        Ok(Response::new(ListAuditRecordsResponse { items, next_page_token }))
    }
}

impl Log {
    async fn find(&self, scope: &Scope, filter: &Filter, page: &Page) -> store::Result<Vec<Keyed>> {
        let tenant_id = scope.tenant_id().map(TenantId::as_str);
        let mut query = QueryBuilder::new(Keyed::SELECT);
        query.push(" WHERE true");
        for (column, value) in [
            ("tenant_id", tenant_id),
            ("kind", filter.kind.map(kind_name)),
            ("action", filter.action.as_deref()),
            ("actor_id", filter.actor_id.as_ref().map(AsRef::as_ref)),
            ("correlation_id", filter.correlation_id.as_ref().map(AsRef::as_ref)),
        ] {
            if let Some(value) = value {
                query.push(format_args!(" AND {column} = ")).push_bind(value);
            }
        }
        for (condition, time) in [(" AND time >= ", filter.from), (" AND time < ", filter.to)] {
            if let Some(time) = time {
                query.push(condition).push_bind(time);
            }
        }
        let (beyond, way) = if page.reversed { ("<", "DESC") } else { (">", "ASC") };
        if let Some(Position(time, entry_id, service, ended)) = &filter.after {
            query.push(format_args!(" AND (time, entry_id, service, ended) {beyond} ("));
            let mut row = query.separated(", ");
            row.push_bind(time)
                .push_bind(entry_id.as_str())
                .push_bind(service.name())
                .push_bind(ended);
            query.push(")");
        }
        query
            .push(format_args!(" ORDER BY time {way}, entry_id {way}, service {way}, ended {way}"));
        query.push(" LIMIT ").push_bind(page.fetch_limit());

        let mut tx = begin(&self.db, tenant_id.unwrap_or(EVERY_TENANT)).await?;
        // The best index depends on the values, so no plan is kept.
        Ok(query.build_query_as().persistent(false).fetch_all(&mut *tx).await?)
    }

    /// `reader` is the caller's own tenant, whose people are the only ones that it may identify.
    fn show(&self, found: Keyed, reader: Option<&TenantId>) -> AuditRecord {
        let details = found.details(self.db.sealer());
        let (record, erased) = (found.record, matches!(details, Details::Erased));
        let Entry { actor_id, actor_tenant_id, .. } = &record.entry;
        let may_see = actor_id.is_empty() || reader.is_none_or(|it| it.as_str() == actor_tenant_id);
        let personal = match details {
            Details::Kept(personal) if may_see => personal,
            Details::Kept(_) | Details::Erased => Personal::default(),
            Details::Damaged => {
                tracing::error!(record.seq, "an audit record's personal details do not open");
                Personal::default()
            }
        };
        let recorded_at = Some(proto::time::encode(record.recorded_at));
        AuditRecord { entry: Some(record.entry.show(personal)), recorded_at, erased }
    }
}

/// Dates are in the time zone of the tenant that the request names.
fn zone(grant: &Grant, scope: &Scope) -> Tz {
    let tenant = scope.tenant_id().and_then(|id| grant.tenant(id.as_str()).ok());
    tenant.map_or(Tz::UTC, |tenant| tenant.timezone)
}

struct Filter {
    from: Option<Time>,
    to: Option<Time>,
    kind: Option<AuditKind>,
    action: Option<String>,
    actor_id: Option<PrincipalId>,
    correlation_id: Option<CorrelationId>,
    after: Option<Position>,
}

impl Filter {
    fn parse(request: &ListAuditRecordsRequest, zone: Tz, page: &Page) -> Result<Self> {
        let time = |field, text: &str| (!text.is_empty()).then(|| time::parse(field, text, zone));
        let from = time("from", &request.from).transpose()?;
        let to = time("to", &request.to).transpose()?;
        if from.zip(to).is_some_and(|(from, to)| to < from) {
            return Err(Error::invalid("to", "must not be before from"));
        }
        if request.action.contains(char::is_control) {
            return Err(Error::invalid("action", "must not hold control characters"));
        }
        let kind = AuditKind::try_from(request.kind)
            .map_err(|_| Error::invalid("kind", "must be CHANGE, DENIAL, LOGIN, SECRET or READ"))?;
        Ok(Self {
            from,
            to,
            kind: Some(kind).filter(|&kind| kind != AuditKind::Unspecified),
            action: parse_optional("action", &request.action)?,
            actor_id: parse_optional("actor_id", &request.actor_id)?,
            correlation_id: parse_optional("correlation_id", &request.correlation_id)?,
            after: parse_optional("page_token", &page.after)?,
        })
    }
}

/// A place in the list: a record's time, entry, service, and whether it had ended. The caller has
/// seen all of that, whereas a record's number would tell how busy other tenants are.
struct Position(Time, EventId, Service, bool);

impl Position {
    fn of(entry: &Entry) -> String {
        let Entry { time, entry_id, service, ended, .. } = entry;
        format!("{} {entry_id} {service} {ended}", time.timestamp_micros())
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let [time, id, service, ended] = Vec::from_iter(text.split(' ')).try_into().ok()?;
            let time = Time::from_timestamp_micros(time.parse().ok().filter(|&it| it >= 0)?)?;
            Some(Self(time, id.parse().ok()?, service.parse().ok()?, ended.parse().ok()?))
        };
        read().ok_or("is not a token from an earlier page")
    }
}
