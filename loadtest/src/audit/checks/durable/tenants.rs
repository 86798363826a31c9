//! Tenants and projects end up as was asked, and have just what their state promises.

use crate::audit::{
    Evidence,
    checks::Findings,
    journal::{Deletion, Scope},
    records::{ProjectState, Volume},
    views::{NodeState, Tenant, TenantState},
};

pub fn check(evidence: &Evidence, found: &mut Findings) {
    states(evidence, found);
    belongings(evidence, found);
    deletions(evidence, found);
}

fn states(Evidence { journal, views, records, .. }: &Evidence, found: &mut Findings) {
    for (id, tenant @ Tenant { state, reason, .. }) in &views.tenants {
        let due = if journal.suspended.contains(id) {
            TenantState::Suspended
        } else {
            TenantState::Active
        };
        if !tenant.is_in_service() && !tenant.has_ended() {
            found.add(format!("tenant {id} is stuck in {state:?}: {reason}"));
        } else if tenant.is_in_service() && journal.tenants.contains(id) && *state != due {
            found.add(format!("tenant {id} was left {due:?}, and is {state:?}"));
        }
    }
    for project in records.projects.iter().filter(|it| it.state == ProjectState::Deleting) {
        found.add(format!("project {}/{} is stuck", project.tenant_id, project.project_id));
    }
}

/// The other devices are compared with the records of networks and directories.
fn belongings(evidence: &Evidence, found: &mut Findings) {
    let Evidence { views, records, devices, .. } = evidence;
    let in_service = || views.tenants.values().filter(|tenant| tenant.is_in_service());
    let ids = || in_service().map(|tenant| &tenant.tenant_id);
    found.compare("Keycloak", in_service().map(Tenant::realm), devices.realms.iter().cloned());
    found.compare("the networks' owners", ids(), records.plans().map(|(it, _)| &it.tenant_id));
    found.compare("the directories' owners", ids(), records.layouts().map(|(owner, _)| owner));

    for node in views.nodes.values().filter(|node| !node.has_ended()) {
        for project_id in [None, Some(node.project_id.clone())] {
            let owner = Scope { tenant_id: node.tenant_id.clone(), project_id };
            if is_deleted(evidence, &owner) {
                found.add(format!("node {} has outlived {owner:?}", node.node_id));
            }
        }
    }
    for Volume { volume_id, owner, .. } in records.live_volumes() {
        for project_id in [None, Some(owner.project_id.clone())] {
            let owner = Scope { tenant_id: owner.tenant_id.clone(), project_id };
            if is_deleted(evidence, &owner) {
                found.add(format!("volume {volume_id} has outlived {owner:?}"));
            }
        }
    }
}

/// Without cascade, a deletion gives way to an order and takes nobody's node.
fn deletions(evidence: &Evidence, found: &mut Findings) {
    let Evidence { journal, views, .. } = evidence;
    for Deletion { scope, cascade, .. } in journal.deletions.iter().filter(|it| it.accepted) {
        let has_rival =
            journal.orders.iter().any(|it| scope.includes(&it.tenant_id, &it.project_id));
        if (*cascade || !has_rival) && !is_deleted(evidence, scope) {
            found.add(format!("{scope:?} was to be deleted, and is not"));
        }
    }
    for node in views.nodes.values().filter(|node| node.state == NodeState::Released) {
        let nearby = || journal.deletions.iter().filter(|it| it.scope.tenant_id == node.tenant_id);
        let was_given_up = journal.releases.iter().any(|it| it.node_id == node.node_id)
            || nearby().any(|it| it.cascade && it.scope.covers(node));
        if let Some(deletion) = nearby().next().filter(|_| !was_given_up) {
            found.add(format!("node {} was taken away by {deletion:?}", node.node_id));
        }
    }
}

fn is_deleted(Evidence { views, records, .. }: &Evidence, scope: &Scope) -> bool {
    if scope.project_id.is_none() {
        let tenant = views.tenants.get(&scope.tenant_id);
        return tenant.is_some_and(|tenant| tenant.state == TenantState::Deleted);
    }
    let mut deleted = records.projects.iter().filter(|it| it.state == ProjectState::Deleted);
    deleted.any(|project| scope.includes(&project.tenant_id, &project.project_id))
}
