//! What an operator does on the devices, behind the service's back.

use devstack::testing::eventually;
use proto::network::v1::PlaceMachineRequest;
use reqwest::Method;
use serde_json::{Value, json};
use simulator::Credentials;

use crate::site::Site;

const FABRIC: &str = "appcenter/cisco/ndfc/api/v1/lan-fabric/rest/top-down/fabrics/gpu";
pub const DEVICE: &str = "/config/devices/entry[@name='localhost.localdomain']";
pub const RULES: &str = "vsys/entry[@name='vsys1']/rulebase/security/rules";
pub const ADDRESSES: &str = "vsys/entry[@name='vsys1']/address";

/// UFM.
impl Site {
    pub async fn plant_partition(&self, pkey: &str, guid: &str) {
        self.on_ufm(Method::POST, "", json!({ "pkey": pkey, "guids": [guid] })).await;
    }

    pub async fn on_ufm(&self, method: Method, path: &str, body: Value) {
        let url = format!("http://{}/ufmRestV3/resources/pkeys{path}", self.at.ufm);
        let token = format!("Basic {}", Credentials::default().ufm_token);
        let request = self.http.request(method, url).header("authorization", token).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }
}

/// NDFC.
impl Site {
    pub async fn plant_network(&self, name: &str, vni: u32, vlan: u32) {
        let settings = json!({ "vlanId": vlan, "isLayer2Only": true });
        let network = json!({
            "fabric": "gpu",
            "networkName": name,
            "networkId": vni,
            "vrf": "NA",
            "networkTemplate": "Default_Network_Universal",
            "networkTemplateConfig": settings.to_string(),
        });
        self.on_ndfc("networks", network).await;
    }

    /// Tells NDFC to put a machine's ports on a network, or to take them off. It deploys nothing.
    pub async fn intend(&self, machine: &PlaceMachineRequest, network: &str, on: bool) {
        let field = if on { "switchPorts" } else { "detachSwitchPorts" };
        let entries = machine.ports.iter().map(|it| {
            json!({ "fabric": "gpu", "serialNumber": it.switch, field: it.port, "deployment": true })
        });
        let request =
            json!([{ "networkName": network, "lanAttachList": Value::from_iter(entries) }]);
        self.on_ndfc("networks/attachments", request).await;
    }

    /// Takes a VLAN on the first switch, and not on its vPC peer.
    pub async fn squat_on_one_peer(&self, vlan: u32) {
        self.plant_network("squatter", 7000, vlan).await;
        let entries = [("SIM00000000", true), ("SIM00000001", false)].map(
            |(serial, on)| json!({ "fabric": "gpu", "serialNumber": serial, "deployment": on }),
        );
        let request = json!([{ "networkName": "squatter", "lanAttachList": entries }]);
        self.on_ndfc("networks/attachments", request).await;
    }

    pub async fn patch(&self, machine: &PlaceMachineRequest, network: &str, on: bool) {
        self.intend(machine, network, on).await;
        self.on_ndfc("networks/deployments", json!({ "networkNames": network })).await;
        eventually("the operator's deployment", || async {
            (self.on_fabric("networks", network).await["status"] == "DEPLOYED").then_some(())
        })
        .await;
    }

    async fn on_ndfc(&self, path: &str, body: Value) {
        let Credentials { ndfc_username, ndfc_password, .. } = Credentials::default();
        let login =
            json!({ "userName": ndfc_username, "userPasswd": ndfc_password, "domain": "local" });
        let issued = self.http.post(format!("http://{}/login", self.at.ndfc)).json(&login).send();
        let issued: Value = issued.await.unwrap().json().await.unwrap();
        let request = self.http.post(format!("http://{}/{FABRIC}/{path}", self.at.ndfc));
        let request = request.bearer_auth(issued["token"].as_str().unwrap()).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }
}

/// PAN-OS.
impl Site {
    /// Writes an entry into the candidate. `list` lies below [`DEVICE`].
    pub async fn stage(&self, list: &str, name: &str, inner: &str) {
        let element = format!(r#"<entry name="{name}">{inner}</entry>"#);
        self.configure("edit", list, name, &[("element", &element)]).await;
    }

    /// A rule for all traffic, at the bottom.
    pub async fn stage_catch_all(&self, name: &str, action: &str) {
        let lists = ["from", "to", "source", "destination", "service", "application"];
        let lists = lists.map(|tag| format!("<{tag}><member>any</member></{tag}>")).concat();
        self.stage(RULES, name, &format!("{lists}<action>{action}</action>")).await;
    }

    pub async fn configure(&self, action: &str, list: &str, name: &str, more: &[(&str, &str)]) {
        let xpath = format!("{DEVICE}/{list}/entry[@name='{name}']");
        self.on_panos(
            &[&[("type", "config"), ("action", action), ("xpath", &xpath)], more].concat(),
        )
        .await;
    }

    /// Commits everyone's changes, and waits for that very job to succeed.
    pub async fn commit(&self) {
        let queued = self.on_panos(&[("type", "commit"), ("cmd", "<commit></commit>")]).await;
        let (id, _) = queued.split_once("<job>").and_then(|it| it.1.split_once('<')).unwrap();
        let show = format!("<show><jobs><id>{id}</id></jobs></show>");
        let job = eventually("the operator's commit", || async {
            let job = self.on_panos(&[("type", "op"), ("cmd", &show)]).await;
            job.contains("<status>FIN</status>").then_some(job)
        });
        let job = job.await;
        assert!(job.contains("<result>OK</result>"), "{job}");
    }

    /// Takes the config lock at a moment when nothing is staged. While the service retries a
    /// change, the operator would otherwise commit that too, or have a move undone by its revert.
    pub async fn lock_out_the_service(&self) {
        eventually("a candidate without changes", || async {
            self.lock("config", "add").await;
            if self.firewall().await["uncommitted"] == json!([]) {
                return Some(());
            }
            self.lock("config", "remove").await;
            None
        })
        .await;
    }

    /// `kind` is `config` or `commit`, and `verb` is `add` or `remove`.
    pub async fn lock(&self, kind: &str, verb: &str) {
        let command = format!("<request><{kind}-lock><{verb}/></{kind}-lock></request>");
        self.on_panos(&[("type", "op"), ("cmd", &command)]).await;
    }

    async fn on_panos(&self, form: &[(&str, &str)]) -> String {
        let request = self.http.post(format!("https://{}/api/", self.at.panos)).form(form);
        let request = request.header("X-PAN-KEY", Credentials::default().panos_operator_key);
        let answer = request.send().await.unwrap().text().await.unwrap();
        assert!(answer.starts_with(r#"<response status="success""#), "{answer}");
        answer
    }
}
