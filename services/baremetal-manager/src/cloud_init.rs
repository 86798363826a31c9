//! The user data that MAAS hands to a new machine.

mod tenant;

use agent::{Bootstrap, BurnIn};
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, NodeId, Result};
use serde_json::{Value, json};

pub use self::tenant::check;
use crate::model::{Attachment, Enrollment, Node};

/// No line of base64 or of compact JSON can start with two dashes.
const BOUNDARY: &str = "gpuaas-part";
const FACTS: &str = "/etc/gpuaas/node.json";
const NETPLAN: &str = "/etc/netplan/90-tenant.yaml";
/// Its name sorts before the tenant's script and `runcmd`, so that neither can hold it up.
const START: &str = "Content-Type: text/x-shellscript\n\
    Content-Disposition: attachment; filename=\"00-gpuaas\"\n\n\
    #!/bin/sh\nnetplan apply\nsystemctl enable --now --no-block gpuaas-agent\n";

pub struct CloudInit {
    pub agent_endpoint: String,
    pub roots: pki::Roots,
}

/// What a node's record holds sealed, or leaves to its order.
pub struct Settings<'a> {
    pub token: String,
    pub ssh_keys: &'a [String],
    pub tenant_data: Option<&'a [u8]>,
}

impl CloudInit {
    pub fn for_node(&self, node: &Node, settings: Settings<'_>) -> Result<String> {
        let (Some(Enrollment { boot_mac, .. }), Some(Attachment { address, gateway, vlan })) =
            (&node.enrollment, &node.attachment)
        else {
            return Err(Error::internal("a node is deploying without having been staged"));
        };
        let netplan = json!({ "network": {
            "version": 2,
            "ethernets": { "uplink": { "match": { "macaddress": boot_mac } } },
            "vlans": { "tenant": {
                "id": vlan,
                "link": "uplink",
                "addresses": [address],
                "routes": [{ "to": "default", "via": gateway }],
            } },
        } });
        let facts = json!({
            "node_id": node.id,
            "order_id": node.order_id,
            "tenant_id": node.owner.tenant_id,
            "project_id": node.owner.project_id,
            "flavor": node.flavor.name,
            "labels": node.labels,
            "topology": node.hold.topology,
        });
        let files = [
            self.bootstrap(&node.id, settings.token, None)?,
            file(NETPLAN, "0600", &netplan.to_string()),
            file(FACTS, "0644", &facts.to_string()),
        ];
        let ours = json!({
            // Our files are written first, since a fault in one of the tenant's stops the rest.
            "merge_how": "list(prepend)+dict(no_replace,recurse_list)+str()",
            "ssh_authorized_keys": settings.ssh_keys,
            "write_files": files,
        });
        Ok(archive(settings.tenant_data, &ours))
    }

    pub fn for_burn_in(&self, id: &NodeId, token: String, burn_in: BurnIn) -> Result<String> {
        Ok(archive(None, &json!({ "write_files": [self.bootstrap(id, token, Some(burn_in))?] })))
    }

    fn bootstrap(&self, id: &NodeId, token: String, burn_in: Option<BurnIn>) -> Result<Value> {
        let (endpoint, ca) = (self.agent_endpoint.clone(), self.roots.to_pem());
        let bootstrap = Bootstrap { endpoint, ca, node_id: id.clone(), token, burn_in };
        Ok(file(
            Bootstrap::PATH,
            "0600",
            &serde_json::to_string(&bootstrap).map_err(Error::internal)?,
        ))
    }
}

/// In MIME. Our settings come last, where they decide how the two are merged. JSON is valid YAML,
/// and keeps a tenant's text from becoming structure.
fn archive(tenant_data: Option<&[u8]>, ours: &Value) -> String {
    let theirs = tenant_data.map(|data| {
        let kind = if data.starts_with(b"#!") { "x-shellscript" } else { "cloud-config" };
        format!(
            "Content-Type: text/{kind}; charset=\"utf-8\"\nContent-Transfer-Encoding: base64\n\n{}\n",
            STANDARD.encode(data)
        )
    });
    let ours =
        format!("Content-Type: text/cloud-config; charset=\"utf-8\"\n\n#cloud-config\n{ours}\n");
    let parts = theirs.iter().map(String::as_str).chain([START, &ours]);
    let parts: String = parts.map(|part| format!("--{BOUNDARY}\n{part}")).collect();
    format!(
        "Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\"\nMIME-Version: 1.0\n\n\
         {parts}--{BOUNDARY}--\n"
    )
}

fn file(path: &str, permissions: &str, content: &str) -> Value {
    let content = STANDARD.encode(content);
    json!({ "path": path, "permissions": permissions, "encoding": "b64", "content": content })
}
