use reqwest::Method;
use serde_json::{Value, json};

use super::{Site, eventually};

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// A caller of the REST API that panics when no reply comes.
#[derive(Clone)]
pub struct Api(loadtest::api::Api);

#[derive(Debug)]
pub struct Answer(loadtest::api::Answer);

impl Api {
    pub fn new(http: reqwest::Client, base: &str) -> Self {
        Self(loadtest::api::Api::new(http, base))
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        Self(self.0.with(header, value))
    }

    /// The same caller, at another replica of the edge.
    pub fn at(&self, base: &Value) -> Self {
        Self(self.0.at(text(base)))
    }

    pub fn bearing(&self, token: &str) -> Self {
        Self(self.0.bearing(token))
    }

    pub async fn send(&self, method: Method, path: &str, body: impl Into<Vec<u8>>) -> Answer {
        self.try_send(method, path, body).await.unwrap()
    }

    pub async fn try_send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<Vec<u8>>,
    ) -> reqwest::Result<Answer> {
        self.0.send(method, path, body).await.map(Answer)
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Answer {
        self.send(Method::PATCH, path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Answer {
        self.send(Method::PUT, path, body.to_string()).await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.send(Method::DELETE, path, "").await
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(Method::GET, path, "").await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await.expect(200)["items"].as_array().unwrap().clone()
    }

    /// Reads a resource, through any outage, until it is as wanted.
    pub async fn until(&self, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let last = std::cell::RefCell::new(Value::Null);
        let reached = eventually(path, || async {
            let answer = Some(self.get(path).await).filter(|it| it.status != 503)?.expect(200);
            if *last.borrow() != answer {
                last.replace(answer.clone());
                println!("{path}: {:.600}", answer.to_string());
            }
            wanted(&answer).then_some(answer)
        });
        reached.await
    }

    /// Polls a resource, through any outage, until its `state` is this one.
    pub async fn await_state(&self, path: &str, state: &str) -> Value {
        eventually(&format!("{path} to be {state}"), || async {
            let answer = self.get(path).await;
            let resource = Some(answer).filter(|it| it.status != 503)?.expect(200);
            assert!(state == "FAILED" || resource["state"] != "FAILED", "{resource:#}");
            (resource["state"] == state).then_some(resource)
        })
        .await
    }

    pub async fn await_node(&self, node: &Value, state: &str) -> Value {
        let path = format!("/api/baremetal-manager/{}/status", text(&node["node_id"]));
        self.await_state(&path, state).await
    }

    pub async fn await_machine(&self, node: &Value, state: &str) -> Value {
        let path = format!("/api/baremetal-manager/machines/{}", text(&node["machine_id"]));
        self.await_state(&path, state).await
    }

    pub async fn release(&self, node: &Value, body: Value) -> Answer {
        self.post(&format!("/api/baremetal-manager/{}/release", text(&node["node_id"])), &body)
            .await
    }

    pub async fn available(&self, flavor: &str) -> Value {
        let flavors = self.items("/api/baremetal-manager/flavors").await;
        flavors.iter().find(|it| it["name"] == flavor).unwrap()["available"].clone()
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.text.parse().unwrap()
    }

    /// Asserts a problem document with this status and code, whose detail mentions `cause`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, cause: &str) -> Value {
        let problem = self.expect(status);
        assert_eq!(self.header("content-type"), Some("application/problem+json"));
        assert_eq!((&problem["status"], &problem["code"]), (&json!(status), &json!(code)));
        assert!(text(&problem["detail"]).contains(cause), "{problem} does not mention {cause}");
        assert_eq!(problem["correlation_id"].as_str(), self.header("x-correlation-id"));
        problem
    }
}

impl std::ops::Deref for Answer {
    type Target = loadtest::api::Answer;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// An onboarded tenant with the projects `main` and `other`.
pub struct Tenant {
    pub id: String,
    pub record: Value,
    /// Its Tenant Administrator.
    pub admin: Api,
}

impl Site {
    pub async fn onboard(&self, id: &str, quota: Value) -> Tenant {
        let projects = ["main", "other"].map(|id| json!({"project_id": id, "name": id}));
        let body = json!({"tenant_id": id, "name": id, "projects": projects, "quota": quota});
        let operator = self.operator().await;
        operator.post("/api/tenants", &body).await.expect(202);
        let record = operator.await_state(&format!("/api/tenants/{id}"), "ACTIVE").await;
        let admin =
            self.caller(id, json!({"domain_id": id, "roles": ["Tenant Administrator"]})).await;
        Tenant { id: id.to_owned(), record, admin }
    }
}

impl Tenant {
    pub const ALLOCATE: &str = "/api/baremetal-manager/allocate";

    /// An order for one GPU node in `main`, with `fields` on top.
    pub fn body(&self, fields: Value) -> Value {
        let mut body = json!({
            "flavor": "h100-8", "os_image": "ubuntu-24.04", "tenant_id": self.id, "project_id": "main",
        });
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        body
    }

    pub async fn order(&self, fields: Value) -> Answer {
        self.admin.post(Self::ALLOCATE, &self.body(fields)).await
    }

    pub async fn active_node(&self, fields: Value) -> Value {
        self.admin.await_node(&self.order(fields).await.expect(202), "ACTIVE").await
    }

    pub async fn release(&self, node: &Value) -> Value {
        self.admin.release(node, json!({})).await.expect(202);
        self.admin.await_node(node, "RELEASED").await
    }

    pub async fn nodes(&self) -> Vec<Value> {
        self.admin.items(&format!("/api/baremetal-manager/nodes?tenant_id={}", self.id)).await
    }

    pub async fn quota(&self) -> Value {
        self.admin.get(&format!("/api/metering/quota/{}", self.id)).await.expect(200)["resources"]
            .take()
    }

    /// Over all time.
    pub async fn usage(&self) -> Value {
        let path =
            format!("/api/metering/usage?tenant_id={}&from=2020-01-01&to=2100-01-01", self.id);
        self.admin.get(&path).await.expect(200)
    }

    pub async fn assert_holds_nothing(&self) {
        let quota = self.quota().await;
        for resource in ["gpus", "nodes", "vcpus"] {
            assert_eq!(quota[resource]["used"], 0, "{resource}");
        }
        let live = |node: &&Value| !["FAILED", "RELEASED"].contains(&text(&node["state"]));
        assert_eq!(self.nodes().await.iter().find(live), None);
    }
}
