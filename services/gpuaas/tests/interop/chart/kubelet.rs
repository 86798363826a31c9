//! Stands in for the kubelets. It runs each scheduled pod's containers as processes, with the
//! arguments, variables and volumes of its spec, and reports how they fare.
//!
//! Only places change: a pod gets an address on loopback and a directory for its mounts, a Service's
//! name becomes its pods' addresses, and an outside host a port that is closed.

use std::{
    collections::BTreeMap,
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use devstack::{Process, Signal, Supervisor};
use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};

use super::{NAMESPACE, api_server::ApiServer, component, items, name, selects};
use crate::{
    daemon::Scratch,
    harness::{BINARY, text},
    tools,
};

/// Two replicas, and one more during an upgrade.
const ADDRESSES: u8 = 3;
const MOUNTS: &str = "/etc/gpuaas/";
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Kubelet<'a> {
    api: &'a ApiServer,
    /// Outside URLs that do lead somewhere, and where.
    routes: BTreeMap<String, String>,
    running: BTreeMap<String, Running>,
    /// A component's place here is the third byte of its addresses.
    components: Vec<String>,
    /// The second byte, which keeps runs apart.
    network: u8,
    closed_port: u16,
    /// What each Job's pod printed last, by its component.
    pub printed: BTreeMap<String, String>,
    scratch: Scratch,
}

struct Running {
    address: Ipv4Addr,
    variables: Vec<(String, String)>,
    supervisor: Supervisor,
}

/// A container, as it is started.
struct Launch {
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Launch {
    async fn run(self) -> String {
        let mut command = Command::new(BINARY);
        command.env_clear().args(self.arguments).envs(self.variables);
        tools::run_at_length(&mut command).await.succeeded()
    }
}

impl<'a> Kubelet<'a> {
    pub fn new(api: &'a ApiServer, routes: impl Into<BTreeMap<String, String>>) -> Self {
        let mut scratch = Scratch::new();
        Self {
            api,
            routes: routes.into(),
            running: BTreeMap::new(),
            components: Vec::new(),
            network: fastrand::u8(1..255),
            closed_port: scratch.port(),
            printed: BTreeMap::new(),
            scratch,
        }
    }

    /// Runs pods for as long as `work` takes.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = Box::pin(work);
        loop {
            self.look().await;
            tokio::select! {
                outcome = &mut work => return outcome,
                () = sleep(Duration::from_millis(250)) => {}
            }
        }
    }

    /// Where a Service's port leads: to the ready pods that it selects.
    pub async fn endpoints(&self, service: &str, port: &str) -> Vec<SocketAddr> {
        let service = self.api.call(Method::GET, &format!("services/{service}"), Value::Null).await;
        let port = items(&service["spec"]["ports"]).iter().find(|it| it["name"] == port).unwrap();
        let pods = self.api.list("pods").await;
        let selected = pods.iter().filter(|pod| selects(&service["spec"]["selector"], pod));
        let endpoint = |pod: &Value| {
            let port = port_number(&pod["spec"]["containers"][0], &port["targetPort"]);
            Some((self.running.get(name(pod))?.address, port).into())
        };
        selected.filter_map(endpoint).collect()
    }

    /// As `kubectl exec` would run `gpuaas`, in the pod whose name begins so. Gives the output.
    pub async fn exec(&self, pod: &str, arguments: &str) -> String {
        let (_, running) = self.running.iter().find(|(name, _)| name.starts_with(pod)).unwrap();
        let arguments = arguments.split(' ').map(str::to_owned).collect();
        Launch { arguments, variables: running.variables.clone() }.run().await
    }

    async fn look(&mut self) {
        let pods =
            self.api.list("pods?fieldSelector=spec.nodeName!=,status.phase!=Succeeded").await;
        let mut started = Vec::new();
        for pod in &pods {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.remove(pod).await;
            } else if pod["status"]["phase"] == "Pending" && self.start(pod).await.is_some() {
                started.push(pod);
            }
        }
        for pod in started.into_iter().filter(|pod| self.running.contains_key(name(pod))) {
            self.await_ready(pod).await;
        }
    }

    async fn remove(&mut self, pod: &Value) {
        if let Some(running) = self.running.remove(name(pod)) {
            running.supervisor.stop().await;
        }
        let path = format!("pods/{}?gracePeriodSeconds=0", name(pod));
        self.api.send(Method::DELETE, &path, &Value::Null).await;
    }

    /// `None` while a volume's source is missing. A Job's pod runs to its end here.
    async fn start(&mut self, pod: &Value) -> Option<()> {
        let spec = &pod["spec"];
        let taken: Vec<_> = self.running.values().map(|it| it.address).collect();
        let address = self.addresses(component(pod)).find(|it| !taken.contains(it))?;
        if spec["restartPolicy"] == "Never" {
            for container in items(&spec["initContainers"]).iter().chain(items(&spec["containers"]))
            {
                let launch = self.prepare(pod, container, address).await?;
                let printed = launch.run().await;
                self.printed.insert(component(pod).to_owned(), printed);
            }
            self.report(pod, json!({"phase": "Succeeded"})).await;
        } else {
            let launch = self.prepare(pod, &spec["containers"][0], address).await?;
            let log = self.scratch.path(name(pod)).with_extension("log");
            let process = Process::new(name(pod), BINARY, log).args(launch.arguments);
            let variables = launch.variables;
            let process = variables.iter().fold(process, |it, (key, value)| it.env(key, value));
            let mut supervisor = Supervisor::new();
            supervisor.start([process.stop_signal(Signal::KILL)]).await.unwrap();
            self.running.insert(name(pod).to_owned(), Running { address, variables, supervisor });
        }
        Some(())
    }

    async fn await_ready(&self, pod: &Value) {
        let (container, running) = (&pod["spec"]["containers"][0], &self.running[name(pod)]);
        // Like the kubelet's, a probe checks no certificate.
        let http = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let http = http.build().unwrap();
        let probes = ["startupProbe", "readinessProbe", "livenessProbe"];
        for get in probes.into_iter().filter_map(|probe| container[probe].get("httpGet")) {
            let (scheme, path) = (text(&get["scheme"]), text(&get["path"]));
            let port = port_number(container, &get["port"]);
            let url = format!("{scheme}://{}:{port}{path}", running.address);
            let ask = || async { Ok(http.get(&url).send().await?.error_for_status()?) };
            running.supervisor.ready(name(pod), ask).await.unwrap();
        }
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        self.report(pod, json!({"phase": "Running", "conditions": conditions})).await;
    }

    async fn report(&self, pod: &Value, status: Value) {
        let path = format!("pods/{}/status", name(pod));
        self.api.call(Method::PATCH, &path, json!({"status": status})).await;
    }

    async fn prepare(&mut self, pod: &Value, container: &Value, own: Ipv4Addr) -> Option<Launch> {
        let root = self.scratch.path(name(pod)).join(text(&container["name"]));
        let mut variables = vec![("TMPDIR".to_owned(), root.join("tmp").display().to_string())];
        for mount in items(&container["volumeMounts"]) {
            if mount["mountPath"] == TOKEN {
                let file = self.api.kubeconfig(text(&pod["spec"]["serviceAccountName"])).await;
                variables
                    .push(("GPUAAS__KUBERNETES__KUBECONFIG".into(), file.display().to_string()));
                continue;
            }
            let dir = root.join(text(&mount["mountPath"]).trim_start_matches('/'));
            let volumes = items(&pod["spec"]["volumes"]);
            let volume = volumes.iter().find(|it| it["name"] == mount["name"]).unwrap();
            fs::create_dir_all(&dir).unwrap();
            for (file, contents) in self.files(volume).await? {
                let contents = match file.extension() {
                    Some(extension) if extension == "toml" => self.readdress(&contents, own).await,
                    _ => contents,
                };
                fs::write(dir.join(file), relocate(&contents, &root)).unwrap();
            }
        }
        for variable in items(&container["env"]) {
            let value = match variable.pointer("/valueFrom/fieldRef/fieldPath") {
                Some(field) if field == "status.podIP" => own.to_string(),
                _ => text(&variable["value"]).to_owned(),
            };
            let expand = |it: String, (k, v): &(_, String)| it.replace(&format!("$({k})"), v);
            let value = variables.iter().fold(value, expand);
            variables.push((text(&variable["name"]).to_owned(), relocate(&value, &root)));
        }
        let arguments = items(&container["args"]).iter().map(|it| relocate(text(it), &root));
        Some(Launch { arguments: arguments.collect(), variables })
    }

    async fn files(&self, volume: &Value) -> Option<Vec<(PathBuf, String)>> {
        let mut files = Vec::new();
        for source in items(&volume["projected"]["sources"]) {
            let (kind, source) = source.as_object().unwrap().iter().next().unwrap();
            let path = format!("{}s/{}", kind.to_lowercase(), text(&source["name"]));
            let is_optional = source["optional"] == true;
            let contents = self.api.contents(&path).await.or(is_optional.then(BTreeMap::new))?;
            for item in items(&source["items"]) {
                match contents.get(text(&item["key"])) {
                    Some(value) => files.push((text(&item["path"]).into(), value.clone())),
                    None => assert!(is_optional, "{path} lacks {}", item["key"]),
                }
            }
            if source["items"].is_null() {
                files.extend(contents.into_iter().map(|(key, value)| (key.into(), value)));
            }
        }
        Some(files)
    }

    /// Changes the addresses in a file of settings, string by string.
    async fn readdress(&mut self, settings: &str, own: Ipv4Addr) -> String {
        let services = self.api.list("services").await;
        let mut parts: Vec<_> = settings.split('"').map(str::to_owned).collect();
        for part in parts.iter_mut().skip(1).step_by(2) {
            if let Some(port) = part.strip_prefix("0.0.0.0:") {
                *part = format!("{own}:{port}");
            } else if let Some(route) = self.routes.get(part) {
                route.clone_into(part);
            } else if let Some(addresses) = self.resolve(part, &services) {
                *part = addresses;
            } else if let Some(path) = outside_path(part) {
                let scheme = if part.starts_with("https://") { "https://" } else { "" };
                let host = part.bytes().fold(0, u8::wrapping_add);
                *part =
                    format!("{scheme}127.{}.255.{host}:{}{path}", self.network, self.closed_port);
            }
        }
        parts.join("\"")
    }

    /// A headless Service's `name:port`, as every address that its pods may come to have.
    fn resolve(&mut self, target: &str, services: &[Value]) -> Option<String> {
        let (service, port) = target.split_once(&format!(".{NAMESPACE}.svc:"))?;
        let spec = &services.iter().find(|it| name(it) == service)?["spec"];
        assert_eq!(spec["clusterIP"], "None");
        let addresses = self.addresses(text(&spec["selector"]["app.kubernetes.io/component"]));
        Some(Vec::from_iter(addresses.map(|it| format!("{it}:{port}"))).join(","))
    }

    fn addresses(&mut self, component: &str) -> impl Iterator<Item = Ipv4Addr> + use<> {
        let place = self.components.iter().position(|it| it == component).unwrap_or_else(|| {
            self.components.push(component.to_owned());
            self.components.len() - 1
        });
        let (network, place) = (self.network, u8::try_from(place).unwrap());
        (1..=ADDRESSES).map(move |replica| Ipv4Addr::new(127, network, place, replica))
    }
}

fn relocate(text: &str, root: &Path) -> String {
    text.replace(MOUNTS, &format!("{}{MOUNTS}", root.display()))
}

/// What follows the host and the port, if `target` is a URL or a `host:port` of the example's.
fn outside_path(target: &str) -> Option<&str> {
    let (_, rest) = target.split_once(".example.com")?;
    let is_address = target.starts_with("https://") || rest.starts_with(':');
    is_address.then(|| rest.find('/').map_or("", |start| &rest[start..]))
}

/// `port` is a number, or the name of one of the container's.
fn port_number(container: &Value, port: &Value) -> u16 {
    let is_it = |it: &&Value| it["name"] == *port || it["containerPort"] == *port;
    let declared = items(&container["ports"]).iter().find(is_it).unwrap();
    declared["containerPort"].as_u64().unwrap().try_into().unwrap()
}
