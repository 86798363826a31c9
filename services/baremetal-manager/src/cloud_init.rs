//! The user data that MAAS hands to a new machine.

use agent::Bootstrap;
use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Error, NodeId, Result};
use serde_json::{Value, json};

use crate::model::Attachment;

/// No line of base64 or of compact JSON can start with two dashes.
const BOUNDARY: &str = "gpuaas-part";

pub struct CloudInit {
    pub agent_endpoint: String,
    pub ca: String,
}

/// What differs from node to node.
pub struct Settings<'a> {
    pub node_id: &'a NodeId,
    pub token: String,
    pub boot_mac: &'a str,
    pub attachment: &'a Attachment,
    pub ssh_keys: &'a [String],
    pub tenant_data: Option<&'a [u8]>,
}

impl CloudInit {
    /// A MIME archive. Ours is the last part, and is merged into the tenant's without loss.
    pub fn render(&self, settings: Settings<'_>) -> Result<String> {
        let mut archive = format!(
            "Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\"\nMIME-Version: 1.0\n\n"
        );
        if let Some(data) = settings.tenant_data {
            let kind = if data.starts_with(b"#!") { "x-shellscript" } else { "cloud-config" };
            archive += &format!(
                "--{BOUNDARY}\nContent-Type: text/{kind}; charset=\"utf-8\"\n\
                 Content-Transfer-Encoding: base64\n\n{}\n",
                STANDARD.encode(data)
            );
        }
        let ours = self.cloud_config(settings)?;
        archive += &format!(
            "--{BOUNDARY}\nContent-Type: text/cloud-config; charset=\"utf-8\"\n\n\
             #cloud-config\n{ours}\n--{BOUNDARY}--\n"
        );
        Ok(archive)
    }

    /// JSON is valid YAML, and keeps a tenant's text from becoming structure.
    fn cloud_config(&self, settings: Settings<'_>) -> Result<Value> {
        let bootstrap = Bootstrap {
            endpoint: self.agent_endpoint.clone(),
            ca: self.ca.clone(),
            node_id: settings.node_id.clone(),
            token: settings.token,
        };
        let bootstrap = serde_json::to_string(&bootstrap).map_err(Error::internal)?;
        let Attachment { address, gateway, vlan } = settings.attachment;
        let netplan = json!({ "network": {
            "version": 2,
            "ethernets": { "uplink": { "match": { "macaddress": settings.boot_mac } } },
            "vlans": { "tenant": {
                "id": vlan,
                "link": "uplink",
                "addresses": [address],
                "routes": [{ "to": "default", "via": gateway }],
            } },
        } });
        let file = |path: &str, content: &str| {
            let content = STANDARD.encode(content);
            json!({ "path": path, "permissions": "0600", "encoding": "b64", "content": content })
        };
        Ok(json!({
            "merge_how": "list(append)+dict(no_replace,recurse_list)+str()",
            "ssh_authorized_keys": settings.ssh_keys,
            "write_files": [
                file(Bootstrap::PATH, &bootstrap),
                file("/etc/netplan/90-tenant.yaml", &netplan.to_string()),
            ],
            "runcmd": [["netplan", "apply"], ["systemctl", "enable", "--now", "gpuaas-agent"]],
        }))
    }
}
