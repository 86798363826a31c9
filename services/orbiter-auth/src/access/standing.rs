//! Whether a credential still counts.

use domain::{
    Result,
    time::{self, Time},
};

use super::{Access, Basis, Credential};
use crate::{
    model::{Assertion, Phase, Principal, ServiceAccount, Subject},
    refusal::{Attempt, Refusal},
    store::Walled,
};

/// A caller that nothing has revoked.
pub(super) struct Standing {
    pub(super) principal: Principal,
    pub(super) holder: Holder,
    /// Its tenant is suspended or being deleted.
    pub(super) frozen: bool,
    /// When something that this rests on runs out.
    pub(super) until: Time,
}

pub(super) enum Holder {
    Person(Assertion),
    Machine(ServiceAccount),
    Emergency,
}

impl Access {
    pub(super) async fn standing(
        &self,
        db: &mut Walled,
        credential: &Credential,
        attempt: &mut Attempt,
    ) -> Result<Standing> {
        let mut frozen = false;
        if let Some(tenant_id) = &credential.realm.tenant_id {
            let tenant =
                db.tenant(tenant_id).await?.filter(|it| it.resource.phase != Phase::Deleted);
            frozen = tenant.ok_or(Refusal::DeletedTenant)?.resource.is_frozen();
        }

        let now = time::now();
        let (principal, holder, since, mut until) = match &credential.basis {
            Basis::Assertion { subject, assertion } => {
                let principal = db.meet(Subject::person(&assertion.provider, subject)?).await?;
                db.note_token(&principal, assertion).await?;
                (
                    principal,
                    Holder::Person(assertion.clone()),
                    assertion.logged_in_at,
                    Time::MAX_UTC,
                )
            }
            Basis::Login(id) => {
                let login = db.login(id).await?.filter(|login| now < login.expires_at);
                let login = login.filter(|it| self.federation.knows(&it.assertion.provider));
                let login = login.ok_or(Refusal::EndedLogin)?;
                let since = login.assertion.logged_in_at;
                let principal = db.principal(&login.principal_id).await?;
                (principal, Holder::Person(login.assertion), since, login.expires_at)
            }
            Basis::Key(id, issued_at) => {
                let key = db.key(id).await?.ok_or(Refusal::EndedKey)?;
                let (principal, account) =
                    (db.principal(&key.account_id).await?, db.account(&key.account_id).await?);
                // A logout ends tokens. A key ends only by being revoked.
                let since = issued_at.unwrap_or(Time::MAX_UTC);
                (principal, Holder::Machine(account), Some(since), key.expires_at)
            }
            Basis::Emergency { account, issued_at } => {
                if !self.identity.emergency.accounts.iter().any(|known| known.name == *account) {
                    return Err(Refusal::EndedKey.into());
                }
                let principal = db.meet(Subject::emergency(account)).await?;
                (principal, Holder::Emergency, Some(*issued_at), Time::MAX_UTC)
            }
        };
        attempt.actor = Some(principal.actor());

        if principal.disabled {
            return Err(Refusal::Disabled.into());
        }
        if until <= now {
            return Err(Refusal::EndedKey.into());
        }
        // A token that does not say when it was issued may be from before any logout.
        if principal.logged_out_at.is_some_and(|out| since.is_none_or(|since| since <= out)) {
            return Err(Refusal::EndedLogin.into());
        }
        if let Holder::Person(assertion) = &holder {
            if db.has_session_ended(&principal.principal_id, assertion).await? {
                return Err(Refusal::EndedLogin.into());
            }
            until = until.min(assertion.mfa_until.filter(|&end| now < end).unwrap_or(until));
        }
        Ok(Standing { principal, holder, frozen, until })
    }
}

/// Hands the transaction back, or commits it on a refusal: the record of that names the principal,
/// who may be new, and whose details could otherwise never be erased.
pub(super) async fn unless_refused<T>(db: Walled, outcome: Result<T>) -> Result<(Walled, T)> {
    match outcome {
        Ok(value) => Ok((db, value)),
        Err(error) if error.is_transient() => Err(error),
        Err(refusal) => db.commit().await.map_err(Into::into).and(Err(refusal)),
    }
}
