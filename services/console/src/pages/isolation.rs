//! A tenant's walls, as the devices have them.

use maud::{Markup, html};
use proto::{
    baremetal::v1::{GetIsolationReportRequest, IsolationReport, NodeIsolation},
    common::v1::{Drift, ForeignMember, Verdict, Wall},
};

use crate::{
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

/// It is not live, since each reading goes to the devices.
pub async fn show(visit: Visit) -> Result<Reply> {
    let request = GetIsolationReportRequest {
        tenant_id: visit.tenant(),
        page_size: PAGE_SIZE,
        page_token: visit.fields.text(PAGE),
    };
    let report: IsolationReport = visit.get(request).await?;
    let (tone, meaning) = match report.verdict() {
        Verdict::Intact => {
            ("good", "Every device has what it should, and nothing foreign is inside.")
        }
        Verdict::Changing => ("info", "A change is under way. Read again once it has settled."),
        Verdict::Drifted => {
            ("bad", "A device differs from what it should have. The operators are told.")
        }
        Verdict::Unknown | Verdict::Unspecified => {
            ("warn", "A device could not be read, so its part is not known.")
        }
    };
    let foreign = |it: &ForeignMember| html! { tr { td { (it.layer().label()) } td.mono { (it.found_in) } td.wide.mono { (it.member) } } };
    let drift = |it: &Drift| {
        html! {
            tr { td { (it.layer().label()) } td.wide { (it.summary) } td { (ago(it.found_at)) } td { (ago(it.resolved_at)) } }
        }
    };
    let page = Page::new("Isolation").badge(badge(report.verdict())).actions(link_button(
        true,
        "",
        "Read again",
        &visit.path,
    ));
    page.show(html! {
        div class={ "banner " (tone) } { strong { (meaning) } p { "Read from the devices at " (date_time(report.read_at)) "." } }
        @if !report.foreign_members.is_empty() {
            (section("Foreign members", table(&["Layer", "Found in", "Member"], report.foreign_members.iter().map(foreign), html! {})))
        }
        (section("Walls", table(
            &["Layer", "Subject", "Verdict", "On the device"],
            report.walls.iter().map(wall),
            empty("No walls to show", "They are built when the tenant is onboarded."),
        )))
        (section("Nodes", table(
            &["Node", "Project", "Verdict", "Layers"],
            report.nodes.iter().map(|it| node(&visit, it)),
            empty("No nodes", "Each node's ports, partition and storage mapping are checked here."),
        )))
        (pager(&visit.fields, &report.next_page_token))
        @if !report.drifts.is_empty() {
            (section("Recent drift", table(&["Layer", "What was found", "Found", "Repaired"], report.drifts.iter().map(drift), html! {})))
        }
    })
}

fn wall(wall: &Wall) -> Markup {
    html! { tr { td { (wall.layer().label()) } td.mono { (wall.subject) } td { (badge(wall.verdict())) } td.wide { (comparison(wall, "Compare")) } } }
}

fn node(visit: &Visit, node: &NodeIsolation) -> Markup {
    html! {
        tr {
            td { (id_link(&visit.at("/nodes"), &node.node_id)) }
            td { (node.project_id) }
            td { (badge(node.verdict())) }
            td.wide { .layers { @for layer in &node.layers { (comparison(layer, &layer.layer().label())) } } }
        }
    }
}

/// It lies open where there is a difference to see.
fn comparison(wall: &Wall, label: &str) -> Markup {
    let list = |lines: &[String]| html! { @for line in lines { div.mono { (line) } } @if lines.is_empty() { (nothing()) } };
    html! {
        details open[wall.verdict() == Verdict::Drifted] {
            summary { (label) @if !wall.detail.is_empty() { ": " (wall.detail) } }
            (facts([("Expected", list(&wall.expected)), ("Found", list(&wall.actual))]))
        }
    }
}
