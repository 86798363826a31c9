//! A config lock keeps other administrators from editing, and a commit lock from committing.

use serde::{Deserialize, Serialize};

use super::firewall::Admin;
use super::reply::{Failure, elements};
use super::tree::Step;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Config,
    Commit,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// The whole device.
    Shared,
    Vsys1,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Lock {
    pub kind: Kind,
    pub scope: Scope,
    pub admin: Admin,
    pub comment: String,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Locks(Vec<Lock>);

impl Locks {
    fn position(&self, kind: Kind, scope: Scope) -> Option<usize> {
        self.0.iter().position(|lock| lock.kind == kind && lock.scope == scope)
    }

    fn of_others(&self, kind: Kind, admin: &Admin) -> impl Iterator<Item = &Lock> {
        self.0.iter().filter(move |lock| lock.kind == kind && lock.admin != *admin)
    }

    pub fn add(&mut self, lock: Lock) -> Result<(), Failure> {
        let Some(index) = self.position(lock.kind, lock.scope) else {
            self.0.push(lock);
            return Ok(());
        };
        let Lock { kind, scope, admin, .. } = &self.0[index];
        Err(Failure::uncoded(match kind {
            Kind::Commit => format!("Commit lock is already held by {admin}"),
            Kind::Config if *admin == lock.admin => {
                format!("You already own a config lock for scope {scope}")
            }
            Kind::Config => format!("Config for scope {scope} is currently locked by {admin}"),
        }))
    }

    pub fn remove(&mut self, kind: Kind, scope: Scope, admin: &Admin) -> Result<(), Failure> {
        let index = self.position(kind, scope).ok_or_else(|| {
            Failure::uncoded(match kind {
                Kind::Config => format!("Config is not currently locked for scope {scope}"),
                Kind::Commit => format!("Commit lock is not currently held by {admin}"),
            })
        })?;
        let holder = &self.0[index].admin;
        if holder != admin && !admin.is_superuser() {
            return Err(Failure::uncoded(format!("Configuration is locked by {holder}")));
        }
        self.0.remove(index);
        Ok(())
    }

    pub fn admit_edit(&self, admin: &Admin, path: &[Step]) -> Result<(), Failure> {
        let in_vsys = path.iter().any(|step| step.tag == "vsys");
        match self.of_others(Kind::Config, admin).find(|it| in_vsys || it.scope == Scope::Shared) {
            Some(lock) => {
                Err(Failure::uncoded(format!("Configuration is locked by {}", lock.admin)))
            }
            None => Ok(()),
        }
    }

    pub fn admit_commit(&self, admin: &Admin) -> Result<(), Failure> {
        match self.of_others(Kind::Commit, admin).next() {
            Some(Lock { admin, .. }) => {
                Err(Failure::uncoded(format!("Commit lock is already held by {admin}")))
            }
            None => Ok(()),
        }
    }

    /// A config lock stays: the vendor's pages disagree on it, so a client must not count on more.
    pub fn release_after_commit(&mut self, admin: &Admin) {
        self.0.retain(|lock| lock.kind == Kind::Config || lock.admin != *admin);
    }

    pub fn xml(&self, kind: Kind) -> String {
        let entries = self.0.iter().filter(|lock| lock.kind == kind).map(|lock| {
            let scope = lock.scope.to_string();
            let fields =
                elements(&[("type", &scope), ("name", &scope), ("comment", &lock.comment)]);
            format!(
                r#"<entry name="{}">{fields}</entry>"#,
                quick_xml::escape::escape(&lock.admin.0)
            )
        });
        format!("<{kind}-locks>{}</{kind}-locks>", entries.collect::<String>())
    }
}
