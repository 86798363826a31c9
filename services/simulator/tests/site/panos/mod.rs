//! The firewall, and the least that a client of it needs.

mod access;
mod commits;
mod editing;
mod packets;

use std::net::SocketAddr;

use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::Value;

use crate::client::{Site, until};

const D: &str = "/config/devices/entry[@name='localhost.localdomain']";
const V: &str = "/config/devices/entry[@name='localhost.localdomain']/vsys/entry[@name='vsys1']";
const RULES: &str = "rulebase/security/rules";

struct Admin {
    https: Client,
    at: SocketAddr,
    name: &'static str,
    key: String,
}

#[derive(Debug)]
struct Answer {
    http: u16,
    xml: String,
}

impl Answer {
    async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self { http: response.status().as_u16(), xml: response.text().await.unwrap() }
    }

    /// The status and the code, such as `error 12`.
    fn outcome(&self) -> String {
        let document = roxmltree::Document::parse(&self.xml).unwrap();
        let attributes = ["status", "code"].map(|name| document.root_element().attribute(name));
        Vec::from_iter(attributes.into_iter().flatten()).join(" ")
    }

    /// The text of each element with this tag.
    fn texts(&self, tag: &str) -> Vec<String> {
        let document = roxmltree::Document::parse(&self.xml).unwrap();
        let found = document.descendants().filter(|node| node.has_tag_name(tag));
        found.map(|node| node.text().unwrap_or_default().to_owned()).collect()
    }

    #[track_caller]
    fn is(&self, outcome: &str, containing: &str) {
        assert!(self.outcome() == outcome && self.xml.contains(containing), "{self:?}");
    }

    #[track_caller]
    fn done(&self) {
        self.is("success 20", "command succeeded");
    }
}

impl Admin {
    fn of(site: &Site) -> Self {
        let ca = std::fs::read(simulator::panos_ca(&site.config.dir).unwrap()).unwrap();
        let https =
            Client::builder().no_proxy().tls_certs_only([Certificate::from_pem(&ca).unwrap()]);
        Self {
            https: https.build().unwrap(),
            at: site.at.panos,
            name: "gpuaas",
            key: "sim-panos-key".into(),
        }
    }

    fn operator(site: &Site) -> Self {
        Self { name: "operator", key: "sim-panos-operator-key".into(), ..Self::of(site) }
    }

    fn anonymously(&self, form: &[(&str, &str)]) -> RequestBuilder {
        self.https.post(format!("https://{}/api/", self.at)).form(form)
    }

    async fn call(&self, form: &[(&str, &str)]) -> Answer {
        Answer::to(self.anonymously(form).header("X-PAN-KEY", &self.key)).await
    }

    async fn config(&self, action: &str, xpath: &str, element: &str) -> Answer {
        self.call(&[("type", "config"), ("action", action), ("xpath", xpath), ("element", element)])
            .await
    }

    async fn op(&self, command: &str) -> Answer {
        self.call(&[("type", "op"), ("cmd", command)]).await
    }

    async fn put(&self, list: &str, name: &str, inner: &str) -> Answer {
        self.config("edit", &entry(list, name), &format!(r#"<entry name="{name}">{inner}</entry>"#))
            .await
    }

    async fn address(&self, name: &str) -> Answer {
        self.put(&format!("{V}/address"), name, "<ip-netmask>10.8.0.0/24</ip-netmask>").await
    }

    async fn rule(&self, name: &str, source: &str) -> Answer {
        self.put(
            &format!("{V}/{RULES}"),
            name,
            &rule(["any", "any", source, "any", "any"], "allow"),
        )
        .await
    }

    async fn raise(&self, rule: &str) -> Answer {
        let xpath = entry(&format!("{V}/{RULES}"), rule);
        self.call(&[("type", "config"), ("action", "move"), ("xpath", &xpath), ("where", "top")])
            .await
    }

    fn partial(&self) -> String {
        format!("<partial><admin><member>{}</member></admin></partial>", self.name)
    }

    async fn start_commit(&self, scope: &str) -> Answer {
        self.call(&[("type", "commit"), ("cmd", &format!("<commit>{scope}</commit>"))]).await
    }

    async fn job(&self, id: &str) -> Answer {
        self.op(&format!("<show><jobs><id>{id}</id></jobs></show>")).await
    }

    async fn finished(&self, id: &str) -> Answer {
        until("the job", async || self.job(id).await.texts("status") == ["FIN"]).await;
        self.job(id).await
    }

    /// Commits its own changes, and returns the finished job.
    async fn commit(&self) -> Answer {
        self.finished(&self.start_commit(&self.partial()).await.texts("job")[0]).await
    }

    async fn activate(&self) {
        self.commit().await.is("success", "<result>OK</result>");
    }

    async fn revert(&self) -> Answer {
        self.op(&format!("<revert><config>{}</config></revert>", self.partial())).await
    }

    /// Creates a subinterface, and imports it.
    async fn unit(&self, port: u8, unit: u16, tag: u16, address: &str) -> String {
        let (port, name) = (format!("ethernet1/{port}"), format!("ethernet1/{port}.{unit}"));
        let units = entry(&format!("{D}/network/interface/ethernet"), &port) + "/layer3/units";
        let inner = format!(r#"<tag>{tag}</tag><ip><entry name="{address}"/></ip>"#);
        self.put(&units, &name, &inner).await.done();
        let imports = format!("{V}/import/network/interface");
        self.config("set", &imports, &format!("<member>{name}</member>")).await.done();
        name
    }

    async fn zone(&self, name: &str, interface: &str) -> Answer {
        let inner = format!("<network><layer3><member>{interface}</member></layer3></network>");
        self.put(&format!("{V}/zone"), name, &inner).await
    }

    async fn router(&self, name: &str, interfaces: &[&str], routes: &str) -> Answer {
        let members: String =
            interfaces.iter().map(|it| format!("<member>{it}</member>")).collect();
        let table = format!("<ip><static-route>{routes}</static-route></ip>");
        let inner =
            format!("<interface>{members}</interface><routing-table>{table}</routing-table>");
        self.put(&format!("{D}/network/virtual-router"), name, &inner).await
    }
}

fn entry(list: &str, name: &str) -> String {
    format!("{list}/entry[@name='{name}']")
}

fn rule(members: [&str; 5], action: &str) -> String {
    let fields = ["from", "to", "source", "destination", "service"].into_iter().zip(members);
    let lists = fields.chain([("application", "any")]);
    let lists = lists.map(|(tag, member)| format!("<{tag}><member>{member}</member></{tag}>"));
    format!("{}<action>{action}</action>", lists.collect::<String>())
}

fn route_via(name: &str, destination: &str, router: &str) -> String {
    let hop = format!("<nexthop><next-vr>{router}</next-vr></nexthop>");
    format!(r#"<entry name="{name}"><destination>{destination}</destination>{hop}</entry>"#)
}

/// The names in one list of the running configuration.
async fn running(site: &Site, list: &str) -> Vec<Value> {
    let dump = site.get("/devices/panos").await;
    dump["running"][list].as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}
