//! A stand-in for the API server. It keeps objects, and has no scheduler, schemas or RBAC.

use base64::prelude::{BASE64_STANDARD, Engine};
use cluster_agent::{Method, Reply};
use serde_json::{Value, json};

use super::api::Client;
use super::{Objects, text};

const BUILT_IN_NAMESPACES: [&str; 3] = ["", "default", "kube-system"];

/// A status, its reason and its message.
type Refusal = (u16, &'static str, String);

struct Request<'a> {
    cluster: &'a str,
    namespace: &'a str,
    resource: &'a str,
    body: &'a Value,
}

pub(super) fn answer(client: &Client, method: &Method, path: &str, body: &Value) -> Reply {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let words =
        Vec::from_iter(path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }));
    let (namespace, resource, rest) = match &words[..] {
        ["namespaces", namespace, resource, rest @ ..] => (*namespace, *resource, rest),
        [resource, rest @ ..] => ("", *resource, rest),
        [] => ("", "", &[][..]),
    };
    let (request, writes) =
        (Request { cluster: &client.cluster, namespace, resource, body }, &client.running.writes);
    let outcome = if method == Method::GET {
        let objects = &client.site.read().objects;
        match rest {
            [name, ..] => request.find(objects, name).cloned(),
            [] => Ok(
                json!({"metadata": {"resourceVersion": writes.borrow().to_string()}, "items": request.select(objects, query)}),
            ),
        }
    } else {
        let written = request.write(&mut client.site.write().objects, method, rest);
        written.inspect(|_| writes.send_modify(|count| *count += 1))
    };
    let (status, body) = match outcome {
        Ok(body) => (if method == Method::POST { 201 } else { 200 }, body),
        Err((status, reason, message)) => {
            (status, json!({"kind": "Status", "reason": reason, "message": message}))
        }
    };
    Reply { status, body: body.to_string() }
}

/// A cluster's objects whose keys start so.
pub(super) fn under<'a>(
    objects: &'a Objects,
    cluster: &'a str,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a (String, String), &'a Value)> {
    let from = objects.range((cluster.to_owned(), prefix.to_owned())..);
    from.take_while(move |((owner, key), _)| owner == cluster && key.starts_with(prefix))
}

impl Request<'_> {
    fn key(&self, name: &str) -> (String, String) {
        (self.cluster.to_owned(), format!("{}/{}/{name}", self.resource, self.namespace))
    }

    fn find<'a>(&self, objects: &'a Objects, name: &str) -> Result<&'a Value, Refusal> {
        objects
            .get(&self.key(name))
            .ok_or_else(|| (404, "NotFound", format!("{} {name:?} not found", self.resource)))
    }

    fn select(&self, objects: &Objects, query: &str) -> Vec<Value> {
        let selector = query.strip_prefix("fieldSelector=").and_then(|it| it.split_once("%3D"));
        let is_selected = |object: &&Value| {
            selector.is_none_or(|(field, value)| {
                object
                    .pointer(&format!("/{}", field.replace('.', "/")))
                    .is_some_and(|it| it == value)
            }) && (self.namespace.is_empty() || object["metadata"]["namespace"] == self.namespace)
        };
        under(objects, self.cluster, &format!("{}/", self.resource))
            .map(|(_, it)| it)
            .filter(is_selected)
            .cloned()
            .collect()
    }

    fn write(
        &self,
        objects: &mut Objects,
        method: &Method,
        rest: &[&str],
    ) -> Result<Value, Refusal> {
        let metadata = &self.body["metadata"];
        match (method.as_str(), rest) {
            ("POST", []) => {
                if !BUILT_IN_NAMESPACES.contains(&self.namespace) {
                    Request { resource: "namespaces", namespace: "", ..*self }
                        .find(objects, self.namespace)?;
                }
                match metadata["name"].as_str() {
                    Some(name) if self.find(objects, name).is_ok() => {
                        Err((409, "AlreadyExists", format!("{name:?} already exists")))
                    }
                    Some(name) => Ok(self.store(objects, name, json!({}))),
                    None => Err((422, "Invalid", "metadata.name: Required value".into())),
                }
            }
            ("PATCH", [name] | [name, "status"]) => {
                let (present, expected) =
                    (self.find(objects, name)?.clone(), &metadata["resourceVersion"]);
                if !expected.is_null() && *expected != present["metadata"]["resourceVersion"] {
                    return Err((409, "Conflict", "the object has been modified".into()));
                }
                Ok(self.store(objects, name, present))
            }
            ("POST", [name, "token"]) => {
                self.find(objects, name)?;
                Ok(
                    json!({"status": {"token": format!("sim-token-{}-{}", self.namespace, uuid::Uuid::new_v4().simple())}}),
                )
            }
            ("POST", [name, "eviction"])
                if self.is_protected(objects, self.find(objects, name)?) =>
            {
                Err((
                    429,
                    "TooManyRequests",
                    "Cannot evict pod as it would violate the pod's disruption budget.".into(),
                ))
            }
            ("POST", [name, "eviction"]) | ("DELETE", [name]) => {
                self.find(objects, name)?;
                Ok(objects.remove(&self.key(name)).unwrap_or_default())
            }
            _ => Err((
                405,
                "MethodNotAllowed",
                "the model of the API server does not know this request".into(),
            )),
        }
    }

    /// Only a budget that allows no disruption at all counts.
    fn is_protected(&self, objects: &Objects, pod: &Value) -> bool {
        let budgets = Request { resource: "poddisruptionbudgets", ..*self }.select(objects, "");
        budgets.iter().any(|budget| {
            let mut wanted =
                budget["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
            budget["spec"]["maxUnavailable"] == 0
                && wanted.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
        })
    }

    fn store(&self, objects: &mut Objects, name: &str, mut object: Value) -> Value {
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0_u64) + 1;
        merge(&mut object, self.body);
        merge(&mut object, &json!({"metadata": {"resourceVersion": version.to_string()}}));
        let plain = object.as_object_mut().and_then(|fields| fields.remove("stringData"));
        for (key, value) in plain.iter().filter_map(Value::as_object).flatten() {
            merge(&mut object, &json!({"data": {key: BASE64_STANDARD.encode(text(value))}}));
        }
        if let Some(replicas) = object["spec"]["replicas"].as_u64() {
            merge(&mut object, &json!({"status": {"readyReplicas": replicas}}));
        }
        objects.insert(self.key(name), object.clone());
        object
    }
}

/// RFC 7386.
fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                match value {
                    Value::Null => drop(base.remove(key)),
                    value => merge(base.entry(key).or_insert(json!({})), value),
                }
            }
        }
        (base, patch) => *base = patch.clone(),
    }
}
