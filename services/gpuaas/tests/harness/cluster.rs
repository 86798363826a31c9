use serde_json::{Value, json};

use super::{Answer, Api, Site, Tenant, eventually, text};

pub const CLUSTERS: &str = "/api/orbiter/clusters";

/// A cluster as its tenant's administrator has it, and as the simulator does.
pub struct Cluster<'a> {
    pub site: &'a Site,
    pub admin: &'a Api,
    pub id: String,
}

impl Tenant {
    /// Of one control-plane node and two workers in `main`, with `fields` on top.
    pub fn cluster_body(&self, fields: Value) -> Value {
        let mut body = json!({"cluster_name": "train", "tenant_id": self.id, "project_id": "main", "flavor": "h100-8", "worker_count": 2});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
    }

    pub async fn order_cluster(&self, fields: Value) -> Answer {
        self.admin.post(CLUSTERS, &self.cluster_body(fields)).await
    }

    pub async fn new_cluster<'a>(&'a self, site: &'a Site, fields: Value) -> Cluster<'a> {
        self.cluster(site, &self.order_cluster(fields).await.expect(202))
    }

    pub async fn active_cluster<'a>(&'a self, site: &'a Site, fields: Value) -> Cluster<'a> {
        let cluster = self.new_cluster(site, fields).await;
        cluster.await_state("ACTIVE").await;
        cluster
    }

    pub fn cluster<'a>(&'a self, site: &'a Site, shown: &Value) -> Cluster<'a> {
        Cluster { site, admin: &self.admin, id: text(&shown["cluster_id"]).to_owned() }
    }

    pub async fn register_cluster(&self, name: &str, kubeconfig: &str, node_count: u32) -> Answer {
        let body = json!({
            "cluster_name": name,
            "tenant_id": self.id,
            "project_id": "main",
            "kubeconfig_secret": kubeconfig,
            "node_count": node_count,
            "gpu_type": "A100",
        });
        self.admin.post(&format!("{CLUSTERS}/register"), &body).await
    }
}

impl Cluster<'_> {
    /// `rest` starts with its slash.
    pub fn path(&self, rest: &str) -> String {
        format!("{CLUSTERS}/{}{rest}", self.id)
    }

    pub async fn read(&self) -> Value {
        self.admin.get(&self.path("")).await.expect(200)
    }

    pub async fn post(&self, rest: &str, body: Value) -> Answer {
        self.admin.post(&self.path(rest), &body).await
    }

    /// Asks for a change, and waits until the cluster is ACTIVE again.
    pub async fn change(&self, rest: &str, body: Value) -> Value {
        assert_eq!(self.post(rest, body).await.expect(202)["state"], "SCALING");
        self.await_state("ACTIVE").await
    }

    pub async fn await_state(&self, state: &str) -> Value {
        self.until(|cluster| {
            assert!(state == "FAILED" || cluster["state"] != "FAILED", "{}", cluster["reason"]);
            cluster["state"] == state
        })
        .await
    }

    /// Its patience starts over with each step that the cluster takes.
    pub async fn until(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut last = String::new();
        for _ in 0..200 {
            let what = format!("cluster {} to go on from {last}", self.id);
            let cluster = eventually(&what, || async {
                let cluster = Some(self.admin.get(&self.path("")).await)
                    .filter(|it| it.status != 503)?
                    .expect(200);
                (wanted(&cluster) || outline(&cluster) != last).then_some(cluster)
            });
            let cluster = cluster.await;
            if wanted(&cluster) {
                return cluster;
            }
            last = outline(&cluster);
            println!("{}: {last}", self.id);
        }
        panic!("cluster {} does not come to rest", self.id)
    }

    pub async fn delete(&self) -> Value {
        self.admin.delete(&self.path("")).await.expect(202);
        self.await_state("RELEASED").await
    }

    /// The lease of the member with this name.
    pub async fn node(&self, name: &str) -> Value {
        let cluster = self.read().await;
        let id = &member(&cluster, name)["node_id"];
        cluster["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["node_id"] == *id)
            .unwrap()
            .clone()
    }

    pub async fn truth(&self) -> Value {
        self.site.sim(&format!("/clusters/{}", self.id)).await
    }

    /// What the simulator has seen done to it, where that starts with one of `verbs`.
    pub async fn history(&self, verbs: &[&str]) -> Vec<String> {
        let all: Vec<String> =
            serde_json::from_value(self.truth().await["history"].take()).unwrap();
        all.into_iter().filter(|line| verbs.iter().any(|verb| line.starts_with(verb))).collect()
    }

    pub async fn sim_post(&self, rest: &str, body: Value) -> Value {
        self.site.sim_post(&format!("/clusters/{}{rest}", self.id), body).await
    }

    /// Of the whole tenant.
    pub async fn await_slurm_gpu_seconds(&self, window: &str, seconds: i64) {
        let path = format!(
            "/api/metering/usage?tenant_id={}&{window}",
            text(&self.read().await["tenant_id"])
        );
        let metered =
            |usage: &Value| (number(&usage["totals"]["slurm_gpu_hours"]) * 3600.).round() as i64;
        assert_eq!(
            metered(&self.admin.until(&path, |usage| metered(usage) >= seconds).await),
            seconds
        );
    }
}

#[track_caller]
pub fn member<'a>(cluster: &'a Value, name: &str) -> &'a Value {
    let found = cluster["members"].as_array().unwrap().iter().find(|member| member["name"] == name);
    found.unwrap_or_else(|| panic!("no member is named {name}: {cluster:#}"))
}

pub fn names(cluster: &Value) -> Vec<&str> {
    cluster["members"].as_array().unwrap().iter().map(|member| text(&member["name"])).collect()
}

/// From a decimal, which may come as a string.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| text(value).parse().unwrap())
}

fn outline(cluster: &Value) -> String {
    let stages = cluster["members"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", text(&it["name"]), text(&it["stage"])));
    format!(
        "{} {} {} {:?}",
        cluster["state"],
        cluster["phase"],
        cluster["reason"],
        Vec::from_iter(stages)
    )
}
