use agent::task::Task;
use domain::{Error, NodeId, Result};
use futures::future::try_join_all;
use mesh::{Reply, UserCall};
use proto::baremetal::v1::{
    self as api, EraseResult, node_action_service_server::NodeActionService,
};
use reconcile::Record;
use store::{Database, idempotency, mongo::Tx};
use tonic::{Request, Response};

use super::{Api, reason, wish};
use crate::{
    agents::Errand,
    cloud_init,
    drivers::maas::Status,
    model::{Entry, Happening, Machine, MachinePhase, Node, Operation},
};

const MAX_LOG: usize = 256 << 10;

#[tonic::async_trait]
impl NodeActionService for Api {
    async fn reboot_node(&self, request: Request<api::RebootNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        self.change_node(&call, &request.node_id, |node| node.begin(Operation::Reboot)).await
    }

    async fn power_off_node(&self, request: Request<api::PowerOffNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        self.change_node(&call, &request.node_id, |node| node.begin(Operation::PowerOff)).await
    }

    async fn power_on_node(&self, request: Request<api::PowerOnNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        self.change_node(&call, &request.node_id, |node| node.begin(Operation::PowerOn)).await
    }

    async fn reinstall_node(
        &self,
        request: Request<api::ReinstallNodeRequest>,
    ) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let (store, node) =
            (self.store(), self.node(&call.grant.scope, &request.node_id).await?.resource);
        let image = match &*request.os_image {
            "" => None,
            named => Some(wish::image(store, &call.grant.scope, named).await?),
        };
        let ssh_keys = Some(wish::ssh_keys(&request.ssh_keys)?).filter(|keys| !keys.is_empty());
        let seal = |text: String| store.db.sealer().seal(node.order_id.as_str(), text.as_bytes());
        let user_data =
            request.user_data.as_deref().map(|text| cloud_init::check(text)?.map(seal).transpose());
        let (user_data, ordered) = (user_data.transpose()?, store.setup_of(&node).await?);
        self.change_node(&call, &request.node_id, |node| {
            node.begin(Operation::Reinstall)?;
            node.image = image.as_ref().unwrap_or(&node.image).clone();
            let setup = node.setup.get_or_insert_with(|| ordered.clone());
            setup.ssh_keys = ssh_keys.as_ref().unwrap_or(&setup.ssh_keys).clone();
            setup.user_data = user_data.as_ref().unwrap_or(&setup.user_data).clone();
            Ok(())
        })
        .await
    }

    async fn protect_node(&self, request: Request<api::ProtectNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        self.change_node(&call, &request.node_id, |node| node.protect(request.protected())).await
    }

    async fn set_auto_replace(
        &self,
        request: Request<api::SetAutoReplaceRequest>,
    ) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        self.change_node(&call, &request.node_id, |node| {
            node.set_auto_replace(request.auto_replace())
        })
        .await
    }

    async fn get_boot_log(&self, request: Request<api::GetBootLogRequest>) -> Reply<api::BootLog> {
        let (call, request) = UserCall::split(request)?;
        let node = self.node(&call.grant.scope, &request.node_id).await?.resource;
        node.check_held()?;
        let boot = async {
            let agent =
                node.agent().ok_or_else(|| Error::conflict("the node's agent has not enrolled"))?;
            self.site.switchboard.run(&agent, Errand::Ask(Task::BootLog)).await
        };
        let (installation, boot) = tokio::join!(self.installation_log(&node), boot);
        let mut problems = Vec::new();
        let [installation, boot] =
            [("installation", installation), ("boot", boot)].map(|(name, log)| {
                let mut log = log
                    .inspect_err(|error| problems.push(format!("{name}: {error}")))
                    .unwrap_or_default();
                log.split_off(log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG)))
            });
        Ok(Response::new(api::BootLog { installation, boot, problems }))
    }

    async fn report_node(
        &self,
        request: Request<api::ReportNodeRequest>,
    ) -> Reply<api::ReportNodeResponse> {
        let (call, request) = UserCall::split(request)?;
        let (nodes, replace) = (&self.store().nodes, request.replace.unwrap_or(true));
        let id = &self.node(&call.grant.scope, &request.node_id).await?.resource.id;
        let reason = &reason(&request.reason)?;
        let report = |mut tx| async move {
            let (node, replacement) =
                self.give_up(&mut tx, id, (reason, replace), Node::check_reportable).await?;
            let (node, replacement) =
                (Some(Node::view(&node)), replacement.as_ref().map(Node::view));
            Ok((tx, api::ReportNodeResponse { node, replacement }))
        };
        Ok(idempotency::once(nodes.db(), call.repeat_key.as_ref(), report).await?)
    }

    async fn force_end_node(&self, request: Request<api::ForceEndNodeRequest>) -> Reply<api::Node> {
        let (call, request) = UserCall::split(request)?;
        let reason = reason(&request.reason)?;
        self.change_node(&call, &request.node_id, |node| node.force_end(&reason)).await
    }

    async fn list_erasures(
        &self,
        request: Request<api::ListErasuresRequest>,
    ) -> Reply<api::ListErasuresResponse> {
        let (call, request) = UserCall::split(request)?;
        let (store, node) = (self.store(), self.node(&call.grant.scope, &request.node_id).await?);
        // The machines first, so that an erase which ends meanwhile is in the records.
        let ids = node.resource.used_machines();
        let machines = try_join_all(ids.iter().map(|id| store.machines.get(id))).await?;
        let mut items: Vec<_> =
            store.erasures_of(&node).await?.iter().filter_map(Entry::erasure).collect();
        let pending = machines.iter().flatten().map(|record| &record.resource).filter(|machine| {
            let is_of_it = |it: &api::Erasure| {
                it.machine_id == machine.id.as_str() && it.result() == EraseResult::Erased
            };
            awaits_erase(machine, &node.resource) && !items.iter().any(is_of_it)
        });
        let pending = Vec::from_iter(pending.map(|machine| api::Erasure {
            machine_id: machine.id.to_string(),
            method: api::EraseMethod::SecureEraseOrZeroFill.into(),
            result: EraseResult::Pending.into(),
            started_at: machine.erase_started_at.map(proto::time::encode),
            ..api::Erasure::default()
        }));
        items.extend(pending);
        Ok(Response::new(api::ListErasuresResponse { items, next_page_token: String::new() }))
    }
}

impl Api {
    /// MAAS keeps the log of a machine's latest deployment, whoever made that. So it must be this
    /// node's both before and after it is read.
    async fn installation_log(&self, node: &Node) -> Result<String> {
        let (maas, id) = (&self.site.maas, &node.hold.machine_id);
        let is_own = async || -> Result<_> {
            let host = maas.held(id, &node.id).await?;
            Ok(host.is_some_and(|host| matches!(host.status, Status::Deploying | Status::Deployed)))
        };
        if is_own().await?
            && let Some(log) = maas.installation_log(id).await?
            && is_own().await?
        {
            return Ok(log);
        }
        Err(Error::conflict("MAAS has no log for this node yet"))
    }

    /// Ends the lease of a bad node that passes `check`, and gives it and its replacement.
    pub(super) async fn give_up(
        &self,
        tx: &mut Tx,
        id: &NodeId,
        (reason, replace): (&str, bool),
        check: fn(&Node) -> Result<()>,
    ) -> store::Result<(Record<Node>, Option<Record<Node>>)> {
        let nodes = &self.store().nodes;
        let mut node = nodes.get_in(tx, id).await?.ok_or_else(|| Error::not_found("node", id))?;
        let replacement = if node.resource.reported {
            // A repeat.
            match &node.resource.replaced_by {
                Some(id) => nodes.get_in(tx, id).await?,
                None => None,
            }
        } else {
            check(&node.resource)?;
            let new = if replace { self.lease_successor(tx, &node.resource).await? } else { None };
            let successor = new.as_ref().map(|new| &new.resource.id);
            node = nodes.update(tx, &node, |node| node.report(reason, successor)).await?;
            new
        };
        Ok((node, replacement))
    }

    /// `None` if no machine is free.
    async fn lease_successor(
        &self,
        tx: &mut Tx,
        node: &Node,
    ) -> store::Result<Option<Record<Node>>> {
        let (store, tenant_id) = (self.store(), &node.owner.tenant_id);
        store.take_turn_at(tx, &node.flavor.name).await?;
        let Some(machine) = store.stand_in(tx, node).await? else { return Ok(None) };
        let successor = node.successor(machine.resource.next_hold());
        store
            .machines
            .update(tx, &machine, |machine| machine.lease_to(&successor.id, tenant_id))
            .await?;
        let leased = Entry::new(&machine.resource.id, Happening::Leased, tenant_id.as_str());
        store.note(tx, &[leased.of(Some(&successor.id))]).await?;
        store.nodes.insert(tx, successor).await.map(Some)
    }
}

fn awaits_erase(machine: &Machine, node: &Node) -> bool {
    machine.node_id() == Some(&node.id)
        && match machine.phase {
            MachinePhase::Leased => node.ending.is_some(),
            // The record of its failed erase says all.
            MachinePhase::Quarantined => false,
            _ => true,
        }
}
