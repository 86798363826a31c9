//! The token that a browser holds for the app ingress.
//!
//! A notebook stays open for longer than any access token lasts. So this one rests on a login, and
//! ends with that.

use domain::{Error, LoginId, Result, Scope, time};
use proto::auth::v1::AuditKind;

use super::{Access, Basis, Credential, Named, standing::unless_refused};
use crate::{
    model::{Digest, Realm, Secret, SecretKind},
    refusal::{Attempt, Refusal},
    store::Login,
};

/// All that it is good for.
pub(super) const ROUTE: &str = "GET /api/apps/instances/{instance_id}/endpoints/{name}";

pub(super) fn is_browsers(token: &str) -> bool {
    token.starts_with(SecretKind::Browser.prefix())
}

impl Access {
    pub(crate) async fn admit_browser(&self, token: &str, attempt: &mut Attempt) -> Result<Secret> {
        let credential = self.read(token, attempt).await?;
        self.adopt(&credential, attempt).await?;
        let mut db = self.store.within(&credential.realm.scope()).await?;
        let admitted = self.admit(&mut db, &credential, &Named::default(), attempt).await;
        let (mut db, (standing, ..)) = unless_refused(db, admitted).await?;

        let login_id = match credential.basis {
            Basis::Login(login_id) if !is_browsers(token) => login_id,
            Basis::Assertion { assertion, .. } => {
                let login = Login {
                    login_id: LoginId::generate(),
                    principal_id: standing.principal.principal_id,
                    assertion,
                    expires_at: time::now() + self.tokens.login_lifetime,
                };
                db.create_login(&login).await?;
                login.login_id
            }
            _ => return Err(Error::forbidden("a browser's login takes a person's access token")),
        };
        let secret = Secret::generate(SecretKind::Browser)?;
        db.add_browser_token(&login_id, &secret.digest()).await?;
        let mut entry = attempt.entry(AuditKind::Login, "OpenBrowserSession");
        entry.target.insert("login_id".to_owned(), login_id.into());
        db.audit(&entry).await?;
        db.commit().await?;
        Ok(secret)
    }

    /// The token itself says whose it is, so the search spans all tenants.
    pub(super) async fn read_browsers(
        &self,
        token: &str,
        attempt: &mut Attempt,
    ) -> Result<Credential> {
        let mut db = self.store.within(&Scope::Platform).await?;
        let (tenant_id, login_id) =
            db.browser_login(&Digest::of(token)).await?.ok_or(Refusal::UnknownSecret)?;
        let name = match &tenant_id {
            Some(id) => {
                db.tenant(id).await?.ok_or(Refusal::DeletedTenant)?.resource.spec.realm_name
            }
            None => self.identity.platform_realm.clone(),
        };
        attempt.tenant_id.clone_from(&tenant_id);
        Ok(Credential::now(Realm { name, tenant_id }, Basis::Login(login_id)))
    }
}
