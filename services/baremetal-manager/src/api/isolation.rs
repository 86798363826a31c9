//! The isolation report, and the checks of a site.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use domain::{Error, page::Page, time};
use mesh::{Reply, UserCall};
use proto::{
    baremetal::v1::{self as api, NodeState, isolation_service_server::IsolationService},
    common::v1::{Inspection, IsolationLayer, SiteCheck, Verdict, Wall},
};
use tonic::{Request, Response};

use super::Api;
use crate::{drivers::Maas, model::Node};

const NODES_PER_PAGE: u32 = 1000;
const MAAS_PATIENCE: Duration = Duration::from_secs(8);

#[tonic::async_trait]
impl IsolationService for Api {
    async fn get_isolation_report(
        &self,
        request: Request<api::GetIsolationReportRequest>,
    ) -> Reply<api::IsolationReport> {
        let (call, request) = UserCall::split(request)?;
        let tenant_id = &call.grant.tenant(&request.tenant_id)?.tenant_id;
        let (scope, read_at) = (call.grant.in_tenant(&request.tenant_id)?, time::now());
        let page_size = Some(request.page_size).filter(|&size| size > 0).unwrap_or(NODES_PER_PAGE);
        let page = Page::parse(page_size, &request.page_token)?;

        // Nodes first: one that is active by now has its places on record in both services.
        let nodes = self.store().held_nodes(&scope, i64::MAX).await?;
        let (networks, storage) =
            tokio::join!(self.inspectors.networks(tenant_id), self.inspectors.storage(tenant_id));
        let mut found =
            networks.unwrap_or_else(|error| unread(IsolationLayer::Vrf, "networks", &error));
        found.merge(
            storage.unwrap_or_else(|error| unread(IsolationLayer::Nodemap, "storage", &error)),
        );
        if let Some(own) = scope.project_ids() {
            hide_other_projects(&mut found, &own);
        }

        let Inspection { machines, walls, foreign_members, mut drifts } = found;
        let mut by_machine = HashMap::<_, Vec<_>>::new();
        for wall in machines {
            by_machine.entry(wall.subject.clone()).or_default().push(wall);
        }
        let describe = |node: &Node| {
            describe(
                node,
                by_machine.get(node.hold.machine_id.as_str()).cloned().unwrap_or_default(),
            )
        };
        let mut nodes: Vec<_> = nodes.iter().map(|record| describe(&record.resource)).collect();
        nodes.sort_by(|one, other| one.node_id.cmp(&other.node_id));
        drifts.sort_by_key(|drift| Reverse(drift.found_at.and_then(proto::time::decode)));

        let verdicts =
            nodes.iter().map(|node| node.verdict()).chain(walls.iter().map(Wall::verdict));
        let breached = (!foreign_members.is_empty()).then_some(Verdict::Drifted);
        let verdict = worst(verdicts.chain(breached));
        nodes.retain(|node| node.node_id > page.after);
        let (nodes, next_page_token) = page.finish(nodes, |node| node.node_id.clone());
        Ok(Response::new(api::IsolationReport {
            tenant_id: request.tenant_id,
            read_at: Some(proto::time::encode(read_at)),
            verdict: verdict.into(),
            nodes,
            walls,
            foreign_members,
            drifts,
            next_page_token,
        }))
    }

    async fn check_site(&self, _: Request<api::CheckSiteRequest>) -> Reply<api::CheckSiteResponse> {
        let (mut checks, others) =
            tokio::join!(check_maas(&self.site.maas), self.inspectors.check_site());
        checks.extend(others);
        Ok(Response::new(api::CheckSiteResponse {
            passed: checks.iter().all(|it| it.passed),
            checks,
        }))
    }
}

fn unread(layer: IsolationLayer, subject: &str, error: &Error) -> Inspection {
    tracing::warn!(subject, error = domain::chain(error), "cannot inspect a tenant's walls");
    let walls = vec![Wall::unknown(layer, subject, "the service that reads them is not answering")];
    Inspection { walls, ..Inspection::default() }
}

/// An export's lines name other projects' nodes, and past drift names their machines.
fn hide_other_projects(found: &mut Inspection, own: &[&str]) {
    let concerns_us = |project_ids: &mut Vec<String>| {
        let ids = std::mem::take(project_ids);
        ids.is_empty() || ids.iter().any(|id| own.contains(&id.as_str()))
    };
    found.walls.retain_mut(|wall| concerns_us(&mut wall.project_ids));
    found.foreign_members.retain_mut(|member| concerns_us(&mut member.project_ids));
    for export in found.walls.iter_mut().filter(|wall| wall.layer() == IsolationLayer::Nfs) {
        (export.expected, export.actual) = Default::default();
    }
    found.drifts.clear();
}

fn describe(node: &Node, mut layers: Vec<Wall>) -> api::NodeIsolation {
    // A layer that is in force, and that nobody has vouched for, must not pass for intact.
    let promised = node.isolation.iter().filter_map(|&layer| IsolationLayer::try_from(layer).ok());
    let silent: Vec<_> =
        promised.filter(|&layer| layers.iter().all(|it| it.layer() != layer)).collect();
    let unknown = |layer| Wall::unknown(layer, &node.hold.machine_id, "its device was not read");
    layers.extend(silent.into_iter().map(unknown));
    layers.sort_by_key(|wall| wall.layer);

    let unsettled = (node.state() != NodeState::Active).then_some(Verdict::Changing);
    api::NodeIsolation {
        node_id: node.id.to_string(),
        project_id: node.owner.project_id.to_string(),
        machine_id: node.hold.machine_id.to_string(),
        verdict: worst(layers.iter().map(Wall::verdict).chain(unsettled)).into(),
        layers,
    }
}

/// Where there is no wall, none is intact.
fn worst(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    verdicts.max().unwrap_or(Verdict::Unknown)
}

async fn check_maas(maas: &Maas) -> Vec<SiteCheck> {
    let check = |name, outcome, fix| SiteCheck::new("maas", name, outcome, fix);
    let asked = async { tokio::try_join!(maas.version(), maas.is_administrator()) };
    let answer = match tokio::time::timeout(MAAS_PATIENCE, asked).await {
        Ok(answer) => answer.map_err(|error| domain::chain(&error)),
        Err(_) => Err(format!("no answer within {MAAS_PATIENCE:?}")),
    };
    let reachable = check(
        "reachable",
        answer.clone().map(|_| "it answers".to_owned()),
        "Check the address, certificate and API key in baremetal-manager's [maas].",
    );
    let Ok((version, is_administrator)) = answer else { return vec![reachable] };
    let known = match version.starts_with("3.") {
        true => Ok(version),
        false => Err(format!("{} is not a known version", domain::quoted(&version))),
    };
    let rights = match is_administrator {
        true => Ok("our account is an administrator".to_owned()),
        false => Err("our account is no administrator".to_owned()),
    };
    vec![
        reachable,
        check("version", known, "Run MAAS 3."),
        check("rights", rights, "Put an administrator's key in `maas.api_key`."),
    ]
}
