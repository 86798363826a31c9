//! What operators do with tenants.

use domain::Permission;
use maud::{Markup, html};
use proto::{
    auth::v1::*,
    common::v1::QuotaLimits,
    metering::v1::{GetQuotaRequest, Quota, SetQuotaRequest},
};

use super::overview::RESOURCES;
use crate::{
    fields::Fields,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let request = ListTenantsRequest { page_size: PAGE_SIZE, page_token: visit.fields.text(PAGE) };
    let ListTenantsResponse { items, next_page_token } = visit.get(request).await?;
    let row = |tenant: &Tenant| {
        html! {
            tr {
                td { a.mono href={ "/t/" (tenant.tenant_id) } { (tenant.tenant_id) } }
                td.wide { (tenant.name) }
                td { (badge(tenant.state())) small.reason { (tenant.reason) } }
                td { (tenant.currency) }
                td { (tenant.timezone) }
                td { (ago(tenant.created_at)) }
            }
        }
    };
    let onboard = link_button(
        visit.can(Permission::TenantsCreate),
        "primary",
        "Onboard a tenant",
        "/tenants/new",
    );
    Page::new("Tenants").actions(onboard).live(5).show(html! {
        (table(
            &["Tenant", "Name", "State", "Currency", "Time zone", "Onboarded"],
            items.iter().map(row),
            empty("No tenants yet", "Onboarding gives a tenant its own network, InfiniBand partition and storage."),
        ))
        (pager(&visit.fields, &next_page_token))
    })
}

pub async fn onboard(visit: Visit) -> Result<Reply> {
    visit.require(Permission::TenantsCreate)?;
    let sent = &visit.fields;
    let fields = html! {
        (sent.field("tenant_id", "Id").hint("The portal's own: letters, digits, - _ and dots. It also names the realm.").required().text())
        (sent.field("name", "Name").required().text())
        (sent.field("projects", "Projects").hint("One id on each line.").lines())
        .row {
            (sent.field("timezone", "Time zone").hint("Its months begin at midnight there.").default("UTC").text())
            (sent.field("currency", "Currency").hint("Such as EUR. Empty for the site's.").text())
        }
        (limit_fields(sent, &Quota::default()))
    };
    let page = Page::new("Onboard a tenant").under("Tenants", "/tenants");
    Form::new(page, "Onboard", fields)
        .run(&visit, async {
            let project = |project_id| NewProject { project_id, name: String::new() };
            let request = CreateTenantRequest {
                tenant_id: sent.text("tenant_id"),
                name: sent.text("name"),
                timezone: sent.text("timezone"),
                currency: sent.text("currency"),
                projects: sent.lines("projects").into_iter().map(project).collect(),
                quota: Some(limits(sent)?),
                ..Default::default()
            };
            let Tenant { tenant_id, name, .. } = visit.send(request).await?;
            Reply::done(format!("/t/{tenant_id}"), format!("{name} is being onboarded."))
        })
        .await
}

pub async fn set_quota(visit: Visit) -> Result<Reply> {
    visit.require(Permission::QuotaSet)?;
    let (sent, tenant_id) = (&visit.fields, visit.tenant());
    let quota = visit.get(GetQuotaRequest { tenant_id: tenant_id.clone() }).await?;
    let page = Page::new("Set the quota").under(&tenant_id, visit.at(""));
    let page = page.lead("A limit below what is in use ends nothing, and refuses new orders.");
    Form::new(page, "Save", limit_fields(sent, &quota))
        .run(&visit, async {
            let QuotaLimits { gpus, nodes, vcpus, clusters, storage_gb } = limits(sent)?;
            let emptied =
                RESOURCES.iter().filter(|(key, _)| sent.has(key) && sent.get(key).is_empty());
            let unlimited = emptied.map(|(key, _)| key.to_string()).collect();
            let request =
                SetQuotaRequest { tenant_id, gpus, nodes, vcpus, clusters, storage_gb, unlimited };
            visit.send::<Quota>(request).await?;
            Reply::done(visit.at(""), "The quota is set.")
        })
        .await
}

fn limit_fields(sent: &Fields, present: &Quota) -> Markup {
    let limit =
        |key: &str| present.resources.get(key).and_then(|it| it.limit).map(|it| it.to_string());
    html! {
        fieldset.field {
            legend { "Quota" }
            .row { @for (key, label) in RESOURCES {
                (sent.field(key, label).default(&limit(key).unwrap_or_default()).number(Some(0), None))
            } }
            small { "Empty means unlimited, and 0 none." }
        }
    }
}

fn limits(sent: &Fields) -> Result<QuotaLimits> {
    Ok(QuotaLimits {
        gpus: sent.number("gpus")?,
        nodes: sent.number("nodes")?,
        vcpus: sent.number("vcpus")?,
        clusters: sent.number("clusters")?,
        storage_gb: sent.number("storage_gb")?,
    })
}

pub async fn suspend(visit: Visit) -> Result<Reply> {
    visit.require(Permission::TenantsManage)?;
    let page = Page::new("Suspend").under(visit.tenant(), visit.at(""));
    let page = page.lead(
        "The tenant can then read, but change nothing. Its nodes keep running, and are billed.",
    );
    let reason =
        visit.fields.field("reason", "Reason").hint("The tenant reads this.").required().text();
    Form::new(page, "Suspend", reason)
        .dangerous()
        .run(&visit, async {
            let request = SuspendTenantRequest {
                tenant_id: visit.tenant(),
                reason: visit.fields.text("reason"),
            };
            Reply::done(
                visit.at(""),
                format!("{} is suspended.", visit.send::<Tenant>(request).await?.name),
            )
        })
        .await
}

pub async fn resume(visit: Visit) -> Result<Reply> {
    let tenant: Tenant = visit.send(ResumeTenantRequest { tenant_id: visit.tenant() }).await?;
    Reply::done(visit.at(""), format!("{} is resumed.", tenant.name))
}
