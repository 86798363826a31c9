//! An entry is a group of like nodes, which bear its name as a label.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use proto::baremetal::v1::{AllocateRequest, Node, NodeState};

use super::{Action, Planner, SETTINGS, idempotency_key, text, texts};
use crate::{
    apply::file::Nodes, commands::node::NAME, failure::Exit, output::counted, resource::Resource,
};
use domain::text::short;

impl Planner<'_> {
    pub(super) fn nodes(&mut self) -> Result<()> {
        let mut groups = BTreeMap::<&str, Vec<&Node>>::new();
        for node in self.held.nodes.iter().filter(|it| self.owns(&it.labels)) {
            groups.entry(node.name()).or_default().push(node);
        }
        let leaving = groups.values().flatten().filter(|it| it.state() == NodeState::Releasing);
        self.plan.underway.leaving_nodes.extend(leaving.map(|&it| it.clone()));

        for wanted in &self.file.wanted.nodes {
            self.group(wanted, &groups.remove(&*wanted.name.value.0).unwrap_or_default())?;
        }
        for (name, group) in groups {
            let staying = staying(&group);
            if !staying.is_empty() {
                let (action, detail) = release(&staying, self.prune)?;
                self.leftover(name, action, detail);
            }
        }
        Ok(())
    }

    /// `all` are the nodes that the group has ever had, oldest first.
    fn group(&mut self, wanted: &Nodes, all: &[&Node]) -> Result<()> {
        let (at, name) = (&wanted.name, &wanted.name.value.0);
        let (flavor, place) = (self.flavor(&wanted.flavor)?, self.place(wanted.network.as_ref())?);
        let ssh_keys = texts(&wanted.ssh_keys);
        let (image, auto_replace) = (text(wanted.image.as_ref()), wanted.auto_replace.to_string());
        let hidden = [image, &ssh_keys.join("\n"), &wanted.user_data, &auto_replace];
        let mut labels = self.labels(&wanted.labels, &hidden);
        labels.insert(NAME.to_owned(), name.clone());

        let count = wanted.count.as_ref().map_or(1, |it| it.value) as usize;
        let mut kept = staying(all);
        // The sort is stable, so among equals the oldest stay.
        kept.sort_by_key(|it| {
            (!it.protected, it.state() != NodeState::Active, it.incident.is_some(), it.powered_off)
        });
        let surplus = kept.split_off(count.min(kept.len()));
        if kept.iter().any(|it| it.flavor != flavor) {
            bail!(self.unchangeable(&wanted.flavor, "flavor"));
        }
        if kept.iter().any(|it| !self.is_in(&place, &it.network_id)) {
            bail!(self.unchangeable(at, "network"));
        }
        let older =
            kept.iter().filter(|it| it.labels.get(SETTINGS) != labels.get(SETTINGS)).count();
        if older > 0 {
            let older = counted(older, "node");
            self.plan.notes.push(format!(
                "{name} has {older} with an earlier image, keys, data or labels; only new nodes get the file's"
            ));
        }
        let arriving = kept.iter().filter(|it| it.state() != NodeState::Active);
        self.plan.underway.nodes.extend(arriving.map(|&it| it.clone()));

        if !surplus.is_empty() {
            let (action, detail) = release(&surplus, true)?;
            self.step(at, name, action, detail);
        }
        if let missing @ 1.. = u32::try_from(count - kept.len())? {
            let request = AllocateRequest {
                tenant_id: self.held.tenant_id.clone(),
                project_id: self.held.project_id.clone(),
                flavor: flavor.clone(),
                os_image: self.image(at, wanted.image.as_ref())?,
                count: Some(missing.into()),
                ssh_keys,
                user_data: wanted.user_data.clone(),
                labels,
                auto_replace: wanted.auto_replace,
                ..Default::default()
            };
            let key = idempotency_key(&request, all);
            self.plan.basket.nodes(&flavor, missing);
            let detail = format!("{missing} × {flavor}, for {count} in all");
            self.step(at, name, Action::OrderNodes { request, place, key }, detail);
        }
        Ok(())
    }
}

fn staying<'a>(group: &[&'a Node]) -> Vec<&'a Node> {
    let stays = |it: &&Node| !it.has_ended() && it.state() != NodeState::Releasing;
    group.iter().copied().filter(stays).collect()
}

fn release(nodes: &[&Node], is_in_earnest: bool) -> Result<(Action, String)> {
    if let Some(node) = nodes.iter().find(|it| it.protected).filter(|_| is_in_earnest) {
        let protected =
            Exit::Conflict.because(format!("{} is to go, and is protected", node.title()));
        bail!(protected.next(format!("run `gpuaas node protect --off {}`", node.node_id)));
    }
    let ids = Vec::from_iter(nodes.iter().map(|it| it.node_id.clone()));
    let detail = format!("erases {}", Vec::from_iter(ids.iter().map(|id| short(id))).join(", "));
    Ok((Action::ReleaseNodes(ids), detail))
}
