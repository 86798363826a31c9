//! One request of someone who is logged in: who they are, what they sent, and their way to the API.

mod answer;

use std::{collections::HashMap, ops::Deref, sync::Arc};

use client::{Client, Paged};
use domain::Permission;
use prost::Name;
use proto::auth::v1::Caller;

pub use self::answer::{action, form, page};
use crate::{
    Shared,
    fields::Fields,
    trouble::{Result, Trouble},
};

/// The hidden field that makes sending a form twice harmless.
pub const ONCE_FIELD: &str = "once";

#[derive(Clone)]
pub struct Visit(Arc<Details>);

pub struct Details {
    pub console: Shared,
    pub api: Client,
    pub caller: Caller,
    pub csrf: String,
    pub path: String,
    /// The form of a POST, and otherwise the query.
    pub fields: Fields,
    pub is_post: bool,
    params: HashMap<String, String>,
}

impl Deref for Visit {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Visit {
    /// A parameter of the route. Empty if the route has no such.
    pub fn param(&self, name: &str) -> String {
        self.params.get(name).cloned().unwrap_or_default()
    }

    /// The tenant whose pages these are. Empty on the operators' pages.
    pub fn tenant(&self) -> String {
        self.param("tenant")
    }

    /// A path among the pages of that tenant, or of the operators.
    pub fn at(&self, path: impl std::fmt::Display) -> String {
        match self.params.get("tenant") {
            Some(tenant) => format!("/t/{tenant}{path}"),
            None => path.to_string(),
        }
    }

    pub fn is_operator(&self) -> bool {
        self.caller.tenant_id.is_empty()
    }

    /// Only decides what is offered. The API decides what is allowed.
    pub fn can_in(&self, project_id: &str, permission: Permission) -> bool {
        self.holds(permission, |id| id == project_id)
    }

    /// In any project.
    pub fn can(&self, permission: Permission) -> bool {
        self.holds(permission, |_| true)
    }

    pub fn require_in(&self, project_id: &str, permission: Permission) -> Result<()> {
        self.can_in(project_id, permission).then_some(()).ok_or(Trouble::Lacks(permission))
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        self.can(permission).then_some(()).ok_or(Trouble::Lacks(permission))
    }

    /// An operator can read anything by its id, but under one tenant's name only that tenant's.
    pub fn check_tenant(&self, tenant_id: &str) -> Result<()> {
        (self.tenant() == tenant_id).then_some(()).ok_or(Trouble::NotFound)
    }

    fn holds(&self, permission: Permission, counts: impl Fn(&str) -> bool) -> bool {
        let projects = self.caller.projects.iter().filter(|it| counts(&it.project_id));
        let mut lists = projects.map(|it| &it.permissions).chain([&self.caller.permissions]);
        let name = permission.to_string();
        lists.any(|permissions| permissions.contains(&name))
    }

    pub async fn get<R: Name + Default>(&self, request: impl Name) -> Result<R> {
        Ok(self.api.call(&request).await?)
    }

    pub async fn all<P: Paged>(&self, request: P) -> Result<Vec<P::Item>> {
        Ok(self.api.all(request).await?)
    }

    /// Makes a change, under the form's idempotency key if it has one.
    pub async fn send<R: Name + Default>(&self, request: impl Name) -> Result<R> {
        let mut sending = self.api.request(&request);
        if self.fields.has(ONCE_FIELD) {
            sending = sending.idempotency_key(self.fields.get(ONCE_FIELD));
        }
        Ok(sending.send().await?.body)
    }
}
