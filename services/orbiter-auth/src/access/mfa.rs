//! Where a person needs a second factor.

use std::collections::BTreeSet;

use domain::{Authority, Permission, RealmName, time};

use crate::{
    config::{Action, MfaRule},
    model::Assertion,
};

/// The permissions that this login cannot use.
pub(super) fn unmet(
    rules: &[MfaRule],
    realm: &RealmName,
    authority: &Authority,
    assertion: &Assertion,
) -> BTreeSet<Permission> {
    if assertion.mfa_until.is_some_and(|until| time::now() < until) {
        return BTreeSet::new();
    }
    let held: BTreeSet<_> = authority.projects.values().flatten().chain(&authority.roles).collect();
    let applies = |rule: &&MfaRule| {
        (rule.realms.is_empty() || rule.realms.contains(realm))
            && (rule.roles.is_empty() || rule.roles.iter().any(|role| held.contains(role)))
    };
    let guarded =
        |permission: &Permission| rules.iter().filter(applies).any(|it| guards(it, *permission));
    let mut unmet: BTreeSet<_> = Permission::ALL.iter().copied().filter(guarded).collect();
    // Or else the caller could make a service account to do it instead.
    if unmet.iter().any(|permission| !permission.is_sensitive()) {
        unmet.insert(Permission::AccountsManage);
    }
    unmet
}

fn guards(rule: &MfaRule, permission: Permission) -> bool {
    rule.actions.is_empty()
        || rule.actions.iter().any(|action| match action {
            Action::Sensitive => permission.is_sensitive(),
            Action::One(one) => *one == permission,
        })
}
