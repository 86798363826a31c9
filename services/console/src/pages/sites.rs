//! Remote sites, and the one-time passwords with which they join.

use domain::Permission;
use maud::html;
use proto::site::v1::*;
use uuid::Uuid;

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let request = ListSitesRequest {
        page_size: PAGE_SIZE,
        page_token: visit.fields.text(PAGE),
        ..Default::default()
    };
    let ListSitesResponse { items, next_page_token } = visit.get(request).await?;
    let row = |site: &Site| {
        html! {
            tr {
                td.wide { a href={ "/sites/" (site.site_id) } { (site.name) } }
                td { (text(&site.provider)) }
                td { (badge(site.state())) }
                td { (badge(site.control_plane_status())) }
                td { (ago(site.last_heartbeat_at)) }
            }
        }
    };
    let add =
        link_button(visit.can(Permission::SitesManage), "primary", "Add a site", "/sites/new");
    Page::new("Sites").actions(add).live(5).show(html! {
        (table(
            &["Site", "Provider", "Bootstrap", "Control plane", "Last heartbeat"],
            items.iter().map(row),
            empty("No remote sites", "Adding one gives the one-time password with which it joins."),
        ))
        (pager(&visit.fields, &next_page_token))
    })
}

async fn read(visit: &Visit) -> Result<Site> {
    visit.get(GetSiteRequest { site_id: visit.param("id") }).await
}

/// It is not live, since each reading of a password is audited.
pub async fn show(visit: Visit) -> Result<Reply> {
    let site = read(&visit).await?;
    let actions = html! {
        (link_button(true, "", "New password", format!("{}/roll", visit.path)))
        (link_button(true, "danger", "Delete", format!("{}/delete", visit.path)))
    };
    Page::new(&site.name).under("Sites", "/sites").badge(badge(site.state())).actions(actions).show(html! {
        (facts([
            ("Id", html! { span.mono { (site.site_id) } }),
            ("Provider", text(&site.provider)),
            ("Control plane", badge(site.control_plane_status())),
            ("Last heartbeat", ago(site.last_heartbeat_at)),
        ]))
        @if !site.otp.is_empty() {
            (section("Joining", html! {
                p.lead { "Its one-time password expires " (ago(site.otp_expires_at)) ". Give it to " code { "gpuaas site join" } " at the site." }
                details { summary { "Show the password" } pre { (site.otp) } }
            }))
        }
    })
}

pub async fn create(visit: Visit) -> Result<Reply> {
    visit.require(Permission::SitesManage)?;
    let sent = &visit.fields;
    let fields = html! {
        (sent.field("name", "Name").required().text())
        (sent.field("provider", "Provider").hint("Whose administrators look after it.").text())
        (sent.field("fc_org", "FleetCommand organization").text())
        (sent.field("site_id", "Id").hint("A UUID.").default(&Uuid::new_v4().to_string()).required().text())
    };
    Form::new(Page::new("Add a site").under("Sites", "/sites"), "Add", fields)
        .run(&visit, async {
            let [site_id, name, provider, fc_org] =
                ["site_id", "name", "provider", "fc_org"].map(|key| sent.text(key));
            let site: Site =
                visit.send(CreateSiteRequest { site_id, name, provider, fc_org }).await?;
            Reply::done(format!("/sites/{}", site.site_id), format!("{} can now join.", site.name))
        })
        .await
}

pub async fn roll(visit: Visit) -> Result<Reply> {
    let Site { site_id, name, .. } = read(&visit).await?;
    let back = format!("/sites/{site_id}");
    let page = Page::new("New password")
        .under(name, &back)
        .lead("An unused password stops working, and the site has to join again.");
    Form::new(page, "Make a new password", html! {})
        .run(&visit, async {
            visit.send::<Site>(RollSiteRequest { site_id }).await?;
            Reply::done(&back, "The site has a new password.")
        })
        .await
}

pub async fn delete(visit: Visit) -> Result<Reply> {
    let Site { site_id, name, .. } = read(&visit).await?;
    let page = Page::new("Delete the site").under(&name, format!("/sites/{site_id}"));
    let page = page.lead("Its certificates are revoked at once. This cannot be undone.");
    Form::new(page, "Delete", html! {})
        .dangerous()
        .run(&visit, async {
            visit.send::<DeleteSiteResponse>(DeleteSiteRequest { site_id }).await?;
            Reply::done("/sites", format!("{name} is deleted."))
        })
        .await
}
