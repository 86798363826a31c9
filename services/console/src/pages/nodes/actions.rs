//! What a tenant can do with a node.

use domain::Permission;
use maud::html;
use proto::baremetal::v1::*;
use strum::{Display, EnumString, VariantArray};

use crate::{
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

#[derive(Clone, Copy, PartialEq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Reboot,
    PowerOff,
    PowerOn,
    Protect,
    Unprotect,
    Release,
}

impl Action {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn suits(self, node: &Node) -> bool {
        let is_idle = node.state() == NodeState::Active && node.operation() == NodeOperation::None;
        let is_held = matches!(
            node.state(),
            NodeState::Pending | NodeState::Provisioning | NodeState::Active
        );
        let is_own = is_held && node.cluster_id.is_empty();
        match self {
            Self::Reboot | Self::PowerOff => is_idle && !node.powered_off,
            Self::PowerOn => is_idle && node.powered_off,
            Self::Protect | Self::Release => is_own && !node.protected,
            Self::Unprotect => is_own && node.protected,
        }
    }

    pub fn permission(self) -> Permission {
        match self {
            Self::Reboot | Self::PowerOff | Self::PowerOn => Permission::NodesOperate,
            Self::Protect | Self::Unprotect | Self::Release => Permission::NodesRelease,
        }
    }

    pub fn label(self) -> &'static str {
        self.words().0
    }

    /// Its button, what it does, and the notice afterwards.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Reboot => (
                "Reboot",
                "It is switched off and on, without a shutdown.",
                "The node is rebooting.",
            ),
            Self::PowerOff => (
                "Power off",
                "It is switched off without a shutdown. It stays yours, and is billed.",
                "The node is being switched off.",
            ),
            Self::PowerOn => {
                ("Power on", "It boots from its disks.", "The node is being switched on.")
            }
            Self::Protect => (
                "Protect",
                "Nobody can release or reinstall it until the protection is lifted.",
                "The node is protected.",
            ),
            Self::Unprotect => {
                ("Unprotect", "It can then be released again.", "The protection is lifted.")
            }
            Self::Release => (
                "Release",
                "Its bill stops, and its disks are erased for good. Volumes are kept.",
                "The node is being released.",
            ),
        }
    }
}

pub async fn act(visit: Visit) -> Result<Reply> {
    let action: Action = visit.param("action").parse().map_err(|_| Trouble::NotFound)?;
    let node = super::read(&visit).await?;
    let (name, Node { node_id, project_id, .. }) = (super::title(&node), node);
    visit.require_in(&project_id, action.permission())?;
    let ((label, effect, notice), back) =
        (action.words(), visit.at(format_args!("/nodes/{node_id}")));
    let page =
        Page::new(format!("{label} {name}")).under(format!("Node {name}"), &back).lead(effect);
    let form = if action == Action::Release {
        let drain = visit.fields.field("drain", "Let its workloads stop first");
        Form::new(page, label, drain.hint("Billing runs until they have.").checkbox()).dangerous()
    } else {
        Form::new(page, label, html! {})
    };
    form.run(&visit, async {
        let _: Node = match action {
            Action::Reboot => visit.send(RebootNodeRequest { node_id }).await,
            Action::PowerOff => visit.send(PowerOffNodeRequest { node_id }).await,
            Action::PowerOn => visit.send(PowerOnNodeRequest { node_id }).await,
            Action::Protect | Action::Unprotect => {
                visit
                    .send(ProtectNodeRequest {
                        node_id,
                        protected: Some(action == Action::Protect),
                    })
                    .await
            }
            Action::Release => {
                let drain = Some(visit.fields.has("drain"));
                visit.send(ReleaseNodeRequest { node_id, drain, drain_seconds: None }).await
            }
        }?;
        Reply::done(&back, notice)
    })
    .await
}
