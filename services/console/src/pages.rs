//! Every page, by its path. A tenant's lie below `/t/{tenant}`, where operators can see them too.

mod alerts;
mod apps;
mod audit;
mod capacity;
mod clusters;
mod dead_letters;
pub mod gpus;
mod isolation;
mod machines;
mod nodes;
mod ordering;
mod overdue;
mod overview;
mod racks;
mod reference;
mod sites;
mod spend;
mod statements;
mod tenants;

use axum::Router;
use domain::Permission;

use crate::{
    Shared,
    reply::Reply,
    trouble::{Result, Trouble},
    visit::{Visit, action, form, page},
};

pub fn routes() -> Router<Shared> {
    let operators = [
        ("/racks", page(racks::map)),
        ("/machines", page(machines::list)),
        ("/machines/{id}", page(machines::show)),
        ("/machines/{id}/{action}", form(machines::act)),
        ("/capacity", page(capacity::show)),
        ("/overdue", page(overdue::list)),
        ("/tenants", page(tenants::list)),
        ("/tenants/new", form(tenants::onboard)),
        ("/sites", page(sites::list)),
        ("/sites/new", form(sites::create)),
        ("/sites/{id}", page(sites::show)),
        ("/sites/{id}/roll", form(sites::roll)),
        ("/sites/{id}/delete", form(sites::delete)),
    ];
    let tenants = [
        ("", page(overview::show)),
        ("/quota", form(tenants::set_quota)),
        ("/suspend", form(tenants::suspend)),
        ("/resume", action(tenants::resume)),
        ("/nodes", page(nodes::list)),
        ("/nodes/new", form(nodes::order)),
        ("/nodes/{id}", page(nodes::show)),
        ("/nodes/{id}/{action}", form(nodes::act)),
        ("/clusters", page(clusters::list)),
        ("/clusters/new", form(clusters::create)),
        ("/clusters/{id}", page(clusters::show)),
        ("/clusters/{id}/scale", form(clusters::scale)),
        ("/clusters/{id}/delete", form(clusters::delete)),
        ("/apps", page(apps::list)),
        ("/apps/catalog/{id}", form(apps::launch)),
        ("/apps/{id}", page(apps::show)),
        ("/apps/{id}/logs", page(apps::logs)),
        ("/apps/{id}/{action}", form(apps::act)),
        ("/gpus", page(gpus::show)),
        ("/spend", page(spend::show)),
        ("/statements", page(statements::list)),
        ("/statements/{period}", page(statements::show)),
        ("/statements/{period}/csv", page(statements::download)),
        ("/isolation", page(isolation::show)),
    ];
    let of_both = [
        ("/alerts", page(alerts::list)),
        ("/alerts/{id}/acknowledge", action(alerts::acknowledge)),
        ("/dead-letters", page(dead_letters::list)),
        ("/dead-letters/replay", form(dead_letters::replay_all)),
        ("/dead-letters/{id}/replay", action(dead_letters::replay)),
        ("/audit", page(audit::search)),
    ];
    let router = Router::new()
        .route("/", page(start))
        .route("/reference", page(reference::index))
        .route("/reference/{id}", page(reference::operation))
        .route("/reference/schemas/{id}", page(reference::schema))
        .fallback(page(async |_| Err(Trouble::NotFound)));
    // Nesting would hide the prefix from the pages, which link to themselves.
    let at_the_top = operators.into_iter().chain(of_both.clone()).map(|route| ("", route));
    let below = tenants.into_iter().chain(of_both).map(|route| ("/t/{tenant}", route));
    at_the_top.chain(below).fold(router, |router, (prefix, (path, page))| {
        router.route(&format!("{prefix}{path}"), page)
    })
}

async fn start(visit: Visit) -> Result<Reply> {
    let path = match visit.is_operator() {
        true if visit.can(Permission::FleetRead) => "/racks".to_owned(),
        true => "/sites".to_owned(),
        false => format!("/t/{}", visit.caller.tenant_id),
    };
    Ok(Reply::Go(path, None))
}
