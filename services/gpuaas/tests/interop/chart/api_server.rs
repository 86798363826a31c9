//! A cluster's administrator, over HTTP: much cheaper to poll with than kubectl.

use std::{collections::BTreeMap, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Certificate, Client, Method, StatusCode};
use serde_json::{Value, json};

use super::{NAMESPACE, items};
use crate::{daemon::Scratch, harness::text, kubernetes::cluster::Cluster};

/// What a Secret or a ConfigMap holds.
pub type Contents = BTreeMap<String, String>;

pub struct ApiServer {
    http: Client,
    kubeconfig: Value,
    scratch: Scratch,
}

impl ApiServer {
    pub async fn of(cluster: &Cluster) -> Self {
        let kubeconfig = cluster.kubectl(&["config", "view", "--flatten", "--output=json"]).await;
        let kubeconfig: Value = kubeconfig.parse().unwrap();
        let roots = decode(&kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]);
        let roots = Certificate::from_pem_bundle(roots.as_bytes()).unwrap();
        let http = Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
        Self { http, kubeconfig, scratch: Scratch::new() }
    }

    /// A `path` without a leading slash is a core resource in our namespace.
    pub async fn send(&self, method: Method, path: &str, body: &Value) -> (StatusCode, Value) {
        let server = text(&self.kubeconfig["clusters"][0]["cluster"]["server"]);
        let url = if path.starts_with('/') {
            format!("{server}{path}")
        } else {
            format!("{server}/api/v1/namespaces/{NAMESPACE}/{path}")
        };
        let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let mut request = (self.http.request(method, url))
            .bearer_auth(text(&self.kubeconfig["users"][0]["user"]["token"]))
            .header("content-type", format!("application/{format}"));
        if !body.is_null() {
            request = request.body(body.to_string());
        }
        let reply = request.send().await.unwrap();
        (reply.status(), reply.json().await.unwrap())
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let (status, reply) = self.send(method, path, &body).await;
        assert!(status.is_success(), "{path}: {reply}");
        reply
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.call(Method::GET, path, Value::Null).await["items"]).to_vec()
    }

    /// Of `secrets/NAME` or `configmaps/NAME`, if it exists.
    pub async fn contents(&self, path: &str) -> Option<Contents> {
        let (_, object) = self.send(Method::GET, path, &Value::Null).await;
        let read =
            |value| if object["kind"] == "Secret" { decode(value) } else { text(value).into() };
        Some(object["data"].as_object()?.iter().map(|(key, it)| (key.clone(), read(it))).collect())
    }

    /// Creates the Secret, or changes these keys of it.
    pub async fn write_secret(&self, name: &str, contents: Value) {
        let secret = json!({"metadata": {"name": name}, "stringData": contents});
        if self.send(Method::POST, "secrets", &secret).await.0 != StatusCode::CREATED {
            self.call(Method::PATCH, &format!("secrets/{name}"), secret).await;
        }
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.scratch.write("admin", &self.kubeconfig.to_string())
    }

    /// For Helm, which without a home would keep its cache in the chart.
    pub fn variables(&self) -> [(&str, PathBuf); 2] {
        [("KUBECONFIG", self.admin_kubeconfig()), ("HOME", self.scratch.path("home"))]
    }

    /// With the rights of one ServiceAccount.
    pub async fn kubeconfig(&self, account: &str) -> PathBuf {
        let path = format!("serviceaccounts/{account}/token");
        let granted = self.call(Method::POST, &path, json!({"spec": {}})).await;
        let mut kubeconfig = self.kubeconfig.clone();
        kubeconfig["users"][0]["user"]["token"] = granted["status"]["token"].clone();
        self.scratch.write(account, &kubeconfig.to_string())
    }

    pub async fn allows(&self, account: &str, verb: &str, secret: &str) -> bool {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{NAMESPACE}:{account}"),
            "resourceAttributes": {"namespace": NAMESPACE, "resource": "secrets", "verb": verb, "name": secret},
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        self.call(Method::POST, path, review).await["status"]["allowed"] == true
    }

    /// Stands in for another project's definition, and so checks no field.
    pub async fn define(&self, group: &str, kind: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        self.call(Method::POST, path, definition).await;
    }
}

fn decode(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(text(value)).unwrap()).unwrap()
}
