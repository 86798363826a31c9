//! The whole fleet on one page: a cell for each machine, in its rack.

use std::collections::HashMap;

use maud::{Markup, html};
use proto::{
    baremetal::v1::{FleetMap, MachineState, MapFleetRequest, Rack, RackedMachine},
    events::v1::{AlertStatus, Severity},
    relay::v1::{ListAlertsRequest, ListAlertsResponse},
};

use crate::{
    fields::query,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

/// Above this many machines, the cells are drawn smaller.
const DENSE: usize = 1000;

/// The worst of the alerts that are firing, by machine.
type Health = HashMap<String, Severity>;

pub async fn map(visit: Visit) -> Result<Reply> {
    use MachineState::{Available, Cordoned, Leased, Maintenance, Quarantined};
    let firing = ListAlertsRequest {
        status: AlertStatus::Firing.into(),
        min_severity: Severity::Warning.into(),
        page_size: 1000,
        ..Default::default()
    };
    let (map, alerts) =
        tokio::join!(visit.get(MapFleetRequest {}), visit.get::<ListAlertsResponse>(firing));
    let FleetMap { racks } = map?;
    let mut health = Health::new();
    for alert in alerts.iter().flat_map(|page| &page.items) {
        let worst = health.entry(alert.machine_id.clone()).or_default();
        *worst = alert.severity().max(*worst);
    }
    let gap = match &alerts {
        Ok(page) if page.next_page_token.is_empty() => "",
        Ok(_) => "Only the newest 1,000 alerts are marked.",
        Err(_) => "The alerts cannot be read, so they are not marked.",
    };

    let machines = || racks.iter().flat_map(|rack| &rack.machines);
    let (total, unwell) =
        (machines().count(), machines().filter(|it| ailment(it, &health).is_some()).count());
    Page::new("Rack map").live(if total > DENSE { 10 } else { 3 }).show(html! {
        @if total == 0 {
            (empty("No machines yet", html! { "Import a cabling sheet with " code { "gpuaas machine import" } "." }))
        } @else {
            (banner("warn", "Health is incomplete", gap))
            @let among = |states: &[MachineState]| machines().filter(|it| states.contains(&it.state())).count();
            .figures {
                (figure("Machines", grouped(total), html! { "in " (count(racks.len(), "rack")) }))
                (figure("Leased", grouped(among(&[Leased])), html! { (100 * among(&[Leased]) / total) "% of the fleet" }))
                (figure("Available", grouped(among(&[Available])), html! { a href="/capacity" { "By flavor" } }))
                (figure("Out of service", grouped(among(&[Quarantined, Cordoned, Maintenance])), "until an operator acts"))
            }
            ul.legend {
                @for state in MachineState::all() {
                    @let number = machines().filter(|it| it.state() == state).count();
                    @if number > 0 {
                        li { a href={ "/machines?state=" (state.word()) } {
                            span class={ "cell " (state.word()) } {} (state.label()) strong { (grouped(number)) }
                        } }
                    }
                }
                @if unwell > 0 {
                    li { a href="/alerts" { span.cell.LEASED.critical {} "Alert or fault" strong { (grouped(unwell)) } } }
                }
            }
            .racks.dense[total > DENSE] { @for rack in &racks { (draw(rack, &health)) } }
        }
    })
}

/// Its class in the style sheet, and its words.
fn ailment(machine: &RackedMachine, health: &Health) -> Option<(&'static str, &'static str)> {
    match health.get(&machine.machine_id) {
        _ if machine.faulty && machine.state() == MachineState::Leased => {
            Some((" critical", ", faulty"))
        }
        Some(Severity::Critical) => Some((" critical", ", critical alert")),
        Some(_) => Some((" warning", ", warning")),
        None => None,
    }
}

/// The keyboard goes from rack to rack, and finds the machines on each rack's own page.
fn draw(Rack { name, machines }: &Rack, health: &Health) -> Markup {
    html! {
        .rack {
            a.caption href={ "/machines" (query(&[("rack", name)])) } { @if name.is_empty() { "No rack" } @else { (name) } }
            .cells { @for machine in machines {
                @let (id, state) = (&machine.machine_id, machine.state().word());
                @let (class, words) = ailment(machine, health).unwrap_or_default();
                a class={ "cell " (state) (class) } href={ "/machines/" (id) } title={ (id) " " (state) (words) } tabindex="-1" {}
            } }
        }
    }
}
