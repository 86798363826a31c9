//! What a careless administrator does on the simulated devices, through their own APIs.

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::items;
use crate::harness::{Site, eventually, text};

const NETWORKS: &str = "/appcenter/cisco/ndfc/api/v1/lan-fabric/rest/top-down/fabrics/gpu/networks";

fn http() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn send(request: RequestBuilder, body: Value) -> String {
    request.json(&body).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

impl Site {
    async fn cabling_of(&self, node: &Value) -> Value {
        let cabling = self.sim("/cabling").await;
        items(&cabling["items"])
            .iter()
            .find(|it| it["machine_id"] == node["machine_id"])
            .unwrap()
            .clone()
    }

    /// Puts one of the node's GUIDs in the network's PKey, and returns it.
    pub(super) async fn plant_guid(&self, node: &Value, network: &Value) -> String {
        let (ufm, guid) =
            (&self.settings("network-manager")["ufm"], &self.cabling_of(node).await["ib_guids"][0]);
        let request = http().post(format!("{}/ufmRestV3/resources/pkeys", text(&ufm["url"])));
        let body = json!({"pkey": network["pkey"], "guids": [guid], "membership": "full"});
        send(request.header("authorization", format!("Basic {}", text(&ufm["token"]))), body).await;
        text(guid).to_owned()
    }

    /// Puts the node's ports on the network's worker VLAN, and returns their name.
    pub(super) async fn plant_ports(&self, node: &Value, network: &Value) -> String {
        let (ndfc, cabling) =
            (&self.settings("network-manager")["ndfc"], self.cabling_of(node).await);
        let login = json!({"userName": ndfc["username"], "userPasswd": ndfc["password"], "domain": "local"});
        let login: Value = send(http().post(format!("{}/login", text(&ndfc["url"]))), login)
            .await
            .parse()
            .unwrap();
        let post = |what| {
            http()
                .post(format!("{}{NETWORKS}/{what}", text(&ndfc["url"])))
                .bearer_auth(text(&login["token"]))
        };

        let (name, vlan) =
            (format!("{}-gpu", text(&network["vrf"])), &network["vlans"]["gpu_worker"]);
        let attach = |port: &Value| {
            json!({
                "fabric": "gpu", "networkName": name, "serialNumber": port["switch"], "vlan": vlan,
                "switchPorts": port["port"], "detachSwitchPorts": "", "deployment": true,
            })
        };
        let attachments = Value::from_iter(items(&cabling["ports"]).iter().map(attach));
        send(post("attachments"), json!([{"networkName": name, "lanAttachList": attachments}]))
            .await;
        send(post("deployments"), json!({"networkNames": name})).await;
        let is_live =
            || async { items(&self.hardware(node).await["vlans"]).contains(vlan).then_some(()) };
        eventually("the planted ports", is_live).await;
        text(&cabling["ports"][0]["port"]).to_owned()
    }

    /// Moves the node's address from its own nodemap to another, and returns it.
    pub(super) async fn plant_range(&self, node: &Value, nodemap: &Value) -> String {
        let range = format!("{}@o2ib", text(&self.cabling_of(node).await["ib_address"]));
        let (own, other) = (self.hardware(node).await["nodemap"].take(), text(nodemap));
        self.lustre(&format!(
            "lctl nodemap_del_range --name {} --range {range} && \
             lctl nodemap_add_range --name {other} --range {range}",
            text(&own)
        ))
        .await;
        range
    }
}
