//! Machines, and all that has happened to each.

mod actions;

use domain::Permission;
use maud::{Markup, html};
use proto::baremetal::v1::*;

use self::actions::Action;
pub use self::actions::act;
use crate::{
    fields::query,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

pub async fn list(visit: Visit) -> Result<Reply> {
    let asked = &visit.fields;
    if !asked.get("id").is_empty() {
        let Machine { machine_id, .. } =
            visit.get(GetMachineRequest { machine_id: asked.text("id") }).await?;
        return Ok(Reply::Go(format!("/machines/{machine_id}"), None));
    }
    let request = ListMachinesRequest {
        state: asked.choice::<MachineState>("state"),
        flavor: asked.text("flavor"),
        rack: asked.text("rack"),
        page_size: PAGE_SIZE,
        page_token: asked.text(PAGE),
    };
    let ListMachinesResponse { items, next_page_token } = visit.get(request).await?;
    let row = |machine: &Machine| {
        html! {
            tr {
                td { (id_link("/machines", &machine.machine_id)) }
                td { (badge(machine.state())) }
                td { (machine.flavor) }
                td { (text(machine.topology.as_ref().map_or("", |it| &it.rack))) }
                td { (id_link("/t", &machine.holder)) }
                td.wide { (text(if machine.reason.is_empty() { &machine.cordon } else { &machine.reason })) }
            }
        }
    };
    Page::new("Machines").live(5).show(html! {
        (filters(html! {
            (asked.field("state", "State").any_of::<MachineState>())
            (asked.field("flavor", "Flavor").text())
            (asked.field("rack", "Rack").text())
            (asked.field("id", "Go to id").text())
        }))
        (table(
            &["Machine", "State", "Flavor", "Rack", "Tenant", "Reason"],
            items.iter().map(row),
            empty("No machine matches", "Widen the filter, or import a cabling sheet."),
        ))
        (pager(asked, &next_page_token))
    })
}

pub async fn show(visit: Visit) -> Result<Reply> {
    let history = ListMachineHistoryRequest {
        machine_id: visit.param("id"),
        newest_first: true,
        page_size: PAGE_SIZE,
        page_token: visit.fields.text(PAGE),
    };
    let (machine, history): (Machine, ListMachineHistoryResponse) = tokio::try_join!(
        visit.get(GetMachineRequest { machine_id: visit.param("id") }),
        visit.get(history)
    )?;
    let actions = html! { @for action in Action::ALL.iter().filter(|it| it.suits(&machine)) {
        (link_button(visit.can(Permission::FleetManage), "", action.label(), format!("{}/{action}", visit.path)))
    } };
    let window = machine.maintenance.as_ref();
    let page =
        Page::new(&machine.machine_id).under("Machines", "/machines").badge(badge(machine.state()));
    page.actions(actions).live(3).show(html! {
        @if machine.state() == MachineState::Quarantined { (banner("bad", "Quarantined", &machine.reason)) }
        @else { (banner("info", &sentence(&machine.phase), &machine.reason)) }
        (banner("warn", "Cordoned", &machine.cordon))
        @if let Some(MaintenanceWindow { starts_at, ends_at, reason }) = window {
            .banner.warn { strong { "Maintenance" } p { (date_time(*starts_at)) " to " (date_time(*ends_at)) ": " (reason) } }
        }
        (details(&machine))
        (section("History", table(
            &["When", "Event", "Detail", "Lease", "Request"],
            history.items.iter().map(entry),
            empty("Nothing has happened yet", "Burn-ins, leases, erases and repairs appear here."),
        )))
        (pager(&visit.fields, &history.next_page_token))
    })
}

fn details(machine: &Machine) -> Markup {
    let (place, hardware) = (
        machine.topology.clone().unwrap_or_default(),
        machine.hardware.clone().unwrap_or_default(),
    );
    let ports = Vec::from_iter(machine.ports.iter().map(|it| format!("{} {}", it.switch, it.port)));
    let lease = if machine.holder.is_empty() {
        text(&machine.node_id)
    } else {
        id_link(&format!("/t/{}/nodes", machine.holder), &machine.node_id)
    };
    facts([
        ("Flavor", text(&machine.flavor)),
        ("Phase", text(&sentence(&machine.phase))),
        ("Tenant", id_link("/t", &machine.holder)),
        ("Lease", lease),
        ("Rack", text(&place.rack)),
        ("InfiniBand switch", text(&place.ib_switch)),
        ("Switch ports", text(&ports.join(", "))),
        ("Last burn-in", ago(machine.tested_at)),
        ("Model", text(format!("{} {}", hardware.manufacturer, hardware.model).trim())),
        ("Serial number", text(&hardware.serial_number)),
        ("BIOS", text(&hardware.bios_version)),
        ("BMC", text(&machine.bmc)),
    ])
}

fn entry(entry: &HistoryEntry) -> Markup {
    html! {
        tr {
            td { (date_time(entry.at)) }
            td { (sentence(&entry.event)) }
            td.wide { (text(&entry.detail)) }
            td.mono title=(entry.node_id) { (text(short(&entry.node_id))) }
            td { @if entry.principal_id.is_empty() { (nothing()) } @else {
                a href={ "/audit" (query(&[("correlation_id", &entry.correlation_id)])) } { "Who asked" }
            } }
        }
    }
}
