//! A release's life, on Kubernetes' real API server, controllers and scheduler. Its pods run as
//! processes, in production mode, on real stores.

use std::{collections::BTreeSet, net::SocketAddr};

use domain::Service;
use reqwest::{Certificate, Client, Identity, Method, StatusCode};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    NAMESPACE, RELEASE,
    api_server::{ApiServer, Contents},
    cert_manager::Issuer,
    component, helm,
    kubelet::Kubelet,
    name,
    policies::{self, Calls},
    render, secrets,
    stores::Stores,
};
use crate::{
    daemon::{Daemon, Scratch},
    harness::{Api, BINARY, eventually, text},
    kubernetes::cluster::Cluster,
    minio::Minio,
    tools,
};

/// Each node's name, its zone, and whether it has GPUs.
const NODES: [(&str, &str, bool); 4] =
    [("a-1", "a", false), ("a-2", "a", false), ("b-1", "b", false), ("b-gpu", "b", true)];

/// One of each service behind the edge.
const ROUTES: [&str; 8] = [
    "/api/tenants",
    "/api/baremetal-manager/machines",
    "/api/network-manager/pools",
    "/api/storage/overdue",
    "/api/metering/rate-cards",
    "/api/alerts",
    "/api/sites",
    "/api/orbiter/overdue",
];

struct Site<'a> {
    cluster: &'a Cluster,
    api: &'a ApiServer,
    stores: &'a Stores,
    kubelet: Kubelet<'a>,
    /// Our own, beside the example's.
    values: String,
    emergency_secret: String,
}

#[tokio::test]
async fn the_chart_installs_under_the_restricted_level_and_its_mesh_serves() {
    let (cluster, stores) = tokio::join!(Cluster::start(), Stores::start());
    let (api, scratch) = (ApiServer::of(&cluster).await, Scratch::new());
    let _controllers = start_controllers(&api, &scratch).await;
    furnish(&api).await;
    let mut minio = Minio::new("backups");
    minio.start().await;
    let bucket: Value = toml::from_str(&minio.settings()).unwrap();
    secrets::create(&api, &stores, text(&bucket["secret_access_key"])).await;
    let (account, emergency_secret) = emergency_account().await;
    let values = json!({
        "siteStore": "kubernetes",
        "services": {"orbiter-auth": {"settings": account}},
        "backup": {"settings": {"bucket": {"access_key_id": bucket["access_key_id"]}}},
    });
    let values =
        format!("--values={}", scratch.write("values.json", &values.to_string()).display());
    let routes = [("https://s3.example.com".to_owned(), text(&bucket["url"]).to_owned())];
    let kubelet = Kubelet::new(&api, routes);
    let mut site =
        Site { cluster: &cluster, api: &api, stores: &stores, kubelet, values, emergency_secret };

    site.mistakes_in_secrets_are_refused().await;
    site.helm("install", &[]).await;
    site.await_replicas(2).await;
    site.replicas_lie_in_both_zones_and_off_gpu_nodes().await;
    site.a_laxer_pod_is_refused().await;
    site.every_service_answers().await;
    site.the_policies_mirror_the_call_graph().await;
    site.accounts_reach_only_their_own_secrets().await;
    site.a_pod_starts_long_after_its_certificate_expired().await;
    site.the_secrets_follow_a_new_root().await;
    site.an_upgrade_keeps_every_key().await;
    site.run_cron_job("backup").await;
    site.cert_manager_can_sign_instead().await;
    site.the_restore_pod_loads_the_backup().await;
}

impl Site<'_> {
    async fn mistakes_in_secrets_are_refused(&self) {
        let (secret, url) = ("gpuaas-alert-relay", self.stores.url(Service::AlertRelay));
        for (wrong, cause) in [
            (url.replace("verify-full", "prefer"), "gpuaas-alert-relay must use TLS"),
            (self.stores.url(Service::SiteManager), "alert-relay and site-manager log in"),
        ] {
            self.api.write_secret(secret, json!({"database-url": wrong})).await;
            tools::run(&mut self.command("install")).await.failed(cause);
        }
        self.api.write_secret(secret, json!({"database-url": url})).await;
        let typo = "--set=services.alert-relay.settings.portal.token.from_file=$SECRETS/tokne";
        tools::run(self.command("install").arg(typo)).await.failed("lacks the key tokne");
    }

    async fn replicas_lie_in_both_zones_and_off_gpu_nodes(&self) {
        let pods = self.api.list("pods").await;
        let node =
            |pod: &Value| NODES.into_iter().find(|it| pod["spec"]["nodeName"] == it.0).unwrap();
        assert!(pods.iter().all(|pod| !node(pod).2));
        for service in Service::ALL.iter().map(|it| it.name()).chain(["console"]) {
            let zones = pods.iter().filter(|pod| component(pod) == service).map(|pod| node(pod).1);
            assert_eq!(BTreeSet::from_iter(zones), ["a", "b"].into(), "{service}");
        }
    }

    /// So the namespace does enforce the level under which ours were admitted.
    async fn a_laxer_pod_is_refused(&self) {
        let mut spec = self.api.list("pods").await[0]["spec"].take();
        spec["containers"][0]["securityContext"]["capabilities"].take();
        let pod = json!({"metadata": {"name": "lax"}, "spec": spec});
        let (status, reply) = self.api.send(Method::POST, "pods", &pod).await;
        assert_eq!(status, StatusCode::FORBIDDEN);
        assert!(text(&reply["message"]).contains("violates PodSecurity \"restricted"), "{reply}");
    }

    async fn every_service_answers(&self) {
        let edges = self.kubelet.endpoints("gpuaas-to-api", "tls").await;
        assert!(!edges.is_empty());
        for edge in edges {
            let operator = self.operator(edge).await;
            for route in ROUTES {
                operator.until(route, |_| true).await;
            }
        }
        let shared = || async {
            self.metrics(Service::Edge).await.contains("gpuaas_rate_limits_shared 1").then_some(())
        };
        eventually("the edge to reach Redis", shared).await;
    }

    async fn the_policies_mirror_the_call_graph(&self) {
        let mut events = Calls::new();
        for &producer in Service::ALL.iter().filter(|&&it| it != Service::Edge) {
            let consumers = eventually("an outbox's gauges", || async {
                let metrics = self.metrics(producer).await;
                let lags = metrics.split("gpuaas_outbox_lag_seconds{consumer=\"").skip(1);
                let names = lags.filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()));
                Some(Vec::from_iter(names)).filter(|names| !names.is_empty())
            });
            events.extend(consumers.await.into_iter().map(|it| (producer.to_string(), it)));
        }
        // The first has the hooks' pods, and the second the restore's.
        for mode in ["--set=restore.enabled=false", "--set=restore.enabled=true"] {
            let objects = render(&[&self.values, mode]).await;
            policies::assert_mirror_the_call_graph(&objects, events.clone());
        }
    }

    async fn accounts_reach_only_their_own_secrets(&self) {
        for (account, verb, secret, allowed) in [
            ("gpuaas-certificates", "patch", "gpuaas-edge-tls", true),
            ("gpuaas-certificates", "get", "gpuaas-ca", false),
            ("gpuaas-certificates", "get", "gpuaas-orbiter-auth", false),
            ("gpuaas-certificates", "list", "", false),
            ("gpuaas-certificates", "create", "", false),
            ("gpuaas-site-manager", "get", "gpuaas-ca", false),
            // The hook's rights ended with it.
            ("gpuaas-bootstrap", "get", "gpuaas-ca", false),
        ] {
            let what = format!("{account} {verb} {secret}");
            assert_eq!(self.api.allows(account, verb, secret).await, allowed, "{what}");
        }
    }

    /// Far beyond the grace in which a service could renew it.
    async fn a_pod_starts_long_after_its_certificate_expired(&mut self) {
        const SECRET: &str = "gpuaas-alert-relay-tls";
        let ca = self.api.contents("secrets/gpuaas-ca").await.unwrap();
        self.api.write_secret(SECRET, expired(Service::AlertRelay, &ca)).await;
        let before = self.secrets().await;

        self.run_cron_job("certificates").await;
        let changed =
            Vec::from_iter(self.secrets().await.difference(&before).map(|it| it.0.clone()));
        assert_eq!(changed, [SECRET]);
        let selector = "pods?labelSelector=app.kubernetes.io/component=alert-relay";
        self.api.call(Method::DELETE, selector, Value::Null).await;
        self.await_replicas(2).await;
        self.every_service_answers().await;
    }

    /// Rotating it takes the root's key, which only site-manager's pods have.
    async fn the_secrets_follow_a_new_root(&mut self) {
        let edge = self.kubelet.endpoints("gpuaas-to-api", "tls").await[0];
        self.operator(edge).await.post("/api/pki/roots/rotate", &json!({})).await.expect(200);
        self.run_cron_job("certificates").await;
        for holder in ["edge", "api", "portal", "prometheus"] {
            let own = self.api.contents(&format!("secrets/gpuaas-{holder}-tls")).await.unwrap();
            let roots = pki::Certificate::all_in(&own["ca.crt"]).unwrap();
            let [new, _old] = &roots[..] else { panic!("{holder} has {} roots", roots.len()) };
            pki::Roots::from_pem(&new.to_pem()).unwrap().vouch_for(&own["tls.crt"]).unwrap();
        }
    }

    async fn an_upgrade_keeps_every_key(&mut self) {
        let before = self.secrets().await;
        self.kubelet.printed.clear();
        self.helm("upgrade", &[]).await;
        assert!(self.kubelet.printed.contains_key("bootstrap"));
        assert!(self.kubelet.printed["migrate-orbiter-auth"].contains("is ready"));
        assert_eq!(self.secrets().await, before);
    }

    /// In a new release, whose site-manager has no CA yet.
    async fn cert_manager_can_sign_instead(&mut self) {
        let mut uninstall = tools::command("helm");
        uninstall.envs(self.api.variables()).args(["uninstall", RELEASE]);
        tools::run(&mut uninstall).await.succeeded();
        let none_left = eventually("the pods to go", || async {
            self.api.list("pods").await.is_empty().then_some(())
        });
        self.kubelet.during(none_left).await;
        self.stores.empty_database(Service::SiteManager).await;

        let choice = "--set=pki.provider=cert-manager,pki.issuerRef.name=own,replicas=1";
        tools::run(self.command("install").args([choice, "--no-hooks"])).await.succeeded();
        let path = format!("/apis/cert-manager.io/v1/namespaces/{NAMESPACE}/certificates");
        let issuer = Issuer::new();
        for certificate in self.api.list(&path).await {
            let spec = &certificate["spec"];
            self.api.write_secret(text(&spec["secretName"]), issuer.sign(spec)).await;
        }
        self.await_replicas(1).await;
        self.every_service_answers().await;
    }

    /// The steps after that one would need devices.
    async fn the_restore_pod_loads_the_backup(&mut self) {
        self.helm("upgrade", &["--reuse-values", "--set=restore.enabled=true"]).await;
        let available =
            ["wait", "--for=condition=Available", "--timeout=50s", "deploy/gpuaas-restore"];
        self.kubelet.during(self.cluster.kubectl(&available)).await;
        let listed = self.kubelet.exec("gpuaas-restore", "backup list").await;
        assert_eq!(listed.lines().count(), 1, "{listed}");
        let loaded = self.kubelet.exec("gpuaas-restore", "restore load latest --overwrite").await;
        assert!(loaded.contains("Every service now waits"), "{loaded}");
    }

    fn command(&self, verb: &str) -> Command {
        let mut helm = helm(verb);
        helm.envs(self.api.variables()).arg(&self.values);
        helm
    }

    async fn helm(&mut self, verb: &str, arguments: &[&str]) {
        let mut helm = self.command(verb);
        self.kubelet.during(tools::run_at_length(helm.args(arguments))).await.succeeded();
    }

    async fn run_cron_job(&mut self, component: &str) {
        let from = format!("--from=cronjob/{RELEASE}-{component}");
        let name = uuid::Uuid::new_v4().to_string();
        self.cluster.kubectl(&["create", "job", &name, &from]).await;
        let job = format!("job/{name}");
        let done = ["wait", "--for=condition=Complete", "--timeout=50s", &job];
        self.kubelet.during(self.cluster.kubectl(&done)).await;
    }

    /// Of each service, and of the console.
    async fn await_replicas(&mut self, replicas: usize) {
        let ready = eventually("the pods to be ready", || async {
            let running = self.api.list("pods?fieldSelector=status.phase=Running").await;
            let staying = running.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
            (staying.count() == replicas * (Service::ALL.len() + 1)).then_some(())
        });
        self.kubelet.during(ready).await;
    }

    /// The name and the version of each, but for Helm's own.
    async fn secrets(&self) -> BTreeSet<(String, String)> {
        let all = self.api.list("secrets?fieldSelector=type=Opaque").await;
        let version = |it: &Value| text(&it["metadata"]["resourceVersion"]).to_owned();
        all.iter().map(|it| (name(it).to_owned(), version(it))).collect()
    }

    async fn metrics(&self, service: Service) -> String {
        let admin = self.kubelet.endpoints(&format!("{RELEASE}-{service}"), "admin").await[0];
        let http = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        http.get(format!("http://{admin}/metrics")).send().await.unwrap().text().await.unwrap()
    }

    /// With the portal's certificate and the emergency account's token, under the API's public name.
    async fn operator(&self, edge: SocketAddr) -> Api {
        let own = self.api.contents("secrets/gpuaas-portal-tls").await.unwrap();
        let identity = Identity::from_pem((own["tls.crt"].clone() + &own["tls.key"]).as_bytes());
        let http = (Client::builder().no_proxy().resolve("api.example.com", edge))
            .tls_certs_only(Certificate::from_pem_bundle(own["ca.crt"].as_bytes()).unwrap())
            .identity(identity.unwrap());
        let (http, base) =
            (http.build().unwrap(), format!("https://api.example.com:{}", edge.port()));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", "emergency:first"),
            ("client_secret", &self.emergency_secret),
            ("reason", "the first login"),
        ];
        let granted: Value = eventually("a token", || async {
            let url = format!("{base}/realms/platform/protocol/openid-connect/token");
            let reply = http.post(url).form(&form).send().await.unwrap();
            if reply.status() == 503 { None } else { reply.json().await.ok() }
        })
        .await;
        Api::new(http, &base).bearing(text(&granted["access_token"]))
    }
}

async fn start_controllers(api: &ApiServer, scratch: &Scratch) -> [Daemon; 2] {
    let kubeconfig = api.admin_kubeconfig();
    let common =
        format!("--kubeconfig={} --secure-port=0 --leader-elect=false", kubeconfig.display());
    let manager = format!(
        "{common} --kube-api-qps=200 --kube-api-burst=400
         --controllers=deployment,replicaset,job,serviceaccount,garbagecollector"
    );
    [
        Daemon::start("kube-controller-manager", scratch, &manager).await,
        Daemon::start("kube-scheduler", scratch, &common).await,
    ]
}

/// The namespace, the nodes, and the definitions that other projects would bring.
async fn furnish(api: &ApiServer) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": NAMESPACE, "labels": labels}});
    api.call(Method::POST, "/api/v1/namespaces", namespace).await;
    for (name, zone, has_gpus) in NODES {
        let mut labels = json!({
            "kubernetes.io/os": "linux",
            "kubernetes.io/hostname": name,
            "topology.kubernetes.io/zone": zone,
        });
        if has_gpus {
            labels["nvidia.com/gpu.present"] = "true".into();
        }
        let status = json!({"allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"}});
        let node = json!({"metadata": {"name": name, "labels": labels}, "status": status});
        api.call(Method::POST, "/api/v1/nodes", node).await;
        // Admission taints a new node until its kubelet reports.
        let path = format!("/api/v1/nodes/{name}");
        api.call(Method::PATCH, &path, json!({"spec": {"taints": null}})).await;
    }
    api.define("monitoring.coreos.com", "ServiceMonitor").await;
    api.define("monitoring.coreos.com", "PrometheusRule").await;
    api.define("cert-manager.io", "Certificate").await;
}

/// orbiter-auth's settings for it, and its secret.
async fn emergency_account() -> (Value, String) {
    let made = Command::new(BINARY).args(["emergency-account", "first"]).output().await.unwrap();
    let advice = String::from_utf8(made.stderr).unwrap();
    let secret = advice.split_once("client_secret=").unwrap().1.trim().to_owned();
    (toml::from_slice(&made.stdout).unwrap(), secret)
}

/// A service's Secret as this CA would have filled it in 2020.
fn expired(service: Service, ca: &Contents) -> Value {
    let signer = rcgen::KeyPair::from_pem(&ca["issuer.key"]).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&ca["issuer.pem"], signer).unwrap();
    let mut params = rcgen::CertificateParams::new([service.dns_name()]).unwrap();
    let id = domain::Identity::Service(service).to_string();
    params.subject_alt_names.push(rcgen::SanType::URI(id.try_into().unwrap()));
    params.not_before = rcgen::date_time_ymd(2020, 1, 1);
    params.not_after = rcgen::date_time_ymd(2020, 4, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let chain = params.signed_by(&key, &issuer).unwrap().pem() + &ca["issuer.pem"];
    json!({"tls.crt": chain, "tls.key": key.serialize_pem()})
}
