//! The grants of the token route, and back-channel logout.

use domain::{
    LoginId, RealmName, Result,
    time::{self, Time},
};
use proto::auth::v1::AuditKind;

use super::{
    Access, Basis, Credential, Named,
    minting::Reference,
    standing::{Standing, unless_refused},
};
use crate::{
    model::{Digest, KeyKind, Realm, Secret, SecretKind, Subject, text},
    refusal::{Attempt, Refusal},
    store::{Login, Walled},
};

const EMERGENCY_PREFIX: &str = "emergency:";

pub(crate) struct Client {
    pub(crate) id: String,
    pub(crate) secret: String,
}

pub(crate) struct Issued {
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<Secret>,
}

impl Access {
    /// `reason` matters only for an emergency account.
    pub(crate) async fn grant_to_client(
        &self,
        realm: RealmName,
        client: &Client,
        reason: &str,
        attempt: &mut Attempt,
    ) -> Result<Issued> {
        if let Some(account) = client.id.strip_prefix(EMERGENCY_PREFIX) {
            return self.grant_in_emergency(realm, account, &client.secret, reason, attempt).await;
        }
        let realm = self.federation.realm(realm, attempt).await?;
        let mut db = self.store.within(&realm.scope()).await?;
        let key = db.key_with(&Digest::of(&client.secret)).await?.filter(|key| {
            key.kind == KeyKind::ClientSecret
                && key.account_id.as_str() == client.id
                && realm.tenant_id.as_ref() == Some(&key.tenant_id)
        });
        let key = key.ok_or(Refusal::UnknownSecret)?;
        let credential = Credential::now(realm, Basis::Key(key.key_id.clone(), None));
        let standing = self.standing(&mut db, &credential, attempt).await?;
        let reference = Reference::Key(key.key_id.clone());
        let access_token = self.mint(&mut db, &credential.realm, &standing, reference).await?;

        let mut entry = attempt.entry(AuditKind::Login, "IssueToken");
        entry.target.insert("key_id".to_owned(), key.key_id.into());
        db.audit(&entry).await?;
        db.commit().await?;
        Ok(Issued { access_token, refresh_token: None })
    }

    async fn grant_in_emergency(
        &self,
        realm: RealmName,
        account: &str,
        secret: &str,
        reason: &str,
        attempt: &mut Attempt,
    ) -> Result<Issued> {
        // Before the realm is looked up, or this refusal would show which realms exist.
        let reason = text::name("reason", reason)?;
        let realm = self.federation.realm(realm, attempt).await?;
        let settings = &self.identity.emergency;
        // Digests are compared, so the time that it takes tells nothing about the secret.
        let digest = Digest::of(secret).to_hex();
        let known = (settings.accounts.iter())
            .any(|it| it.name == account && it.secret_sha256.eq_ignore_ascii_case(&digest));
        if !known || realm.tenant_id.is_some() {
            return Err(Refusal::UnknownSecret.into());
        }
        let is_needless = settings.only_when_down && self.federation.is_portal_up().await;

        let basis = Basis::Emergency { account: account.to_owned(), issued_at: time::now() };
        let credential = Credential::now(realm, basis);
        let mut db = self.store.within(&credential.realm.scope()).await?;
        let standing = self.standing(&mut db, &credential, attempt).await;
        let standing = standing
            .and_then(|it| if is_needless { Err(Refusal::NoEmergency.into()) } else { Ok(it) });
        let (mut db, standing) = unless_refused(db, standing).await?;
        let reference = Reference::Emergency(account.to_owned());
        let access_token = self.mint(&mut db, &credential.realm, &standing, reference).await?;

        let mut entry = attempt.entry(AuditKind::Login, "EmergencyLogin");
        entry.details.insert("reason".to_owned(), reason.replace(secret, "(the secret)"));
        db.audit(&entry).await?;
        db.commit().await?;
        tracing::warn!(principal = %standing.principal.principal_id, "granted emergency access");
        Ok(Issued { access_token, refresh_token: None })
    }

    /// Only an identity provider's token can be exchanged: one of ours could then live for ever.
    pub(crate) async fn exchange(
        &self,
        realm: &RealmName,
        token: &str,
        attempt: &mut Attempt,
    ) -> Result<Issued> {
        let credential = self.read_foreign(token, attempt).await?;
        let (Basis::Assertion { assertion, .. }, true) =
            (&credential.basis, credential.realm.name == *realm)
        else {
            return Err(Refusal::WrongRealm.into());
        };
        self.adopt(&credential, attempt).await?;
        let mut db = self.store.within(&credential.realm.scope()).await?;
        let named = Named { tenant_id: None, project_id: assertion.project_id.clone() };
        let admitted = self.admit(&mut db, &credential, &named, attempt).await;
        let (mut db, (standing, ..)) = unless_refused(db, admitted).await?;
        let login = Login {
            login_id: LoginId::generate(),
            principal_id: standing.principal.principal_id.clone(),
            assertion: assertion.clone(),
            expires_at: time::now() + self.tokens.login_lifetime,
        };
        db.create_login(&login).await?;
        self.continue_login(db, &credential.realm, &standing, login.login_id, attempt).await
    }

    pub(crate) async fn refresh(
        &self,
        realm: RealmName,
        token: &str,
        attempt: &mut Attempt,
    ) -> Result<Issued> {
        let realm = self.federation.realm(realm, attempt).await?;
        let mut db = self.store.within(&realm.scope()).await?;
        let spent =
            db.spend_refresh_token(&Digest::of(token)).await?.ok_or(Refusal::UnknownSecret)?;
        let credential = Credential::now(realm, Basis::Login(spent.login_id.clone()));
        let standing = self.standing(&mut db, &credential, attempt).await;
        if spent.used {
            // Two parties hold it, and we cannot tell which is the thief.
            // The epoch's lock always comes before a login's, so this starts afresh.
            db.commit().await?;
            let mut db = self.store.within(&credential.realm.scope()).await?;
            db.begin_epoch().await?;
            db.delete_login(&spent.login_id).await?;
            db.commit().await?;
            return Err(Refusal::Reused.into());
        }
        if spent.expires_at <= time::now() {
            return Err(Refusal::Expired.into());
        }
        self.continue_login(db, &credential.realm, &standing?, spent.login_id, attempt).await
    }

    async fn continue_login(
        &self,
        mut db: Walled,
        realm: &Realm,
        standing: &Standing,
        login_id: LoginId,
        attempt: &Attempt,
    ) -> Result<Issued> {
        let refresh_token = Secret::generate(SecretKind::RefreshToken)?;
        let expires_at = time::now() + self.tokens.refresh_lifetime;
        db.add_refresh_token(&login_id, &refresh_token.digest(), expires_at).await?;
        let access_token =
            self.mint(&mut db, realm, standing, Reference::Login(login_id.clone())).await?;

        let mut entry = attempt.entry(AuditKind::Login, "IssueToken");
        entry.target.insert("login_id".to_owned(), login_id.into());
        db.audit(&entry).await?;
        db.commit().await?;
        Ok(Issued { access_token, refresh_token: Some(refresh_token) })
    }

    /// Ends the session that a logout token names or, without one, every login of its subject.
    pub(crate) async fn end_login(
        &self,
        realm: &RealmName,
        token: &str,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let logout = self.federation.verify_logout(token, attempt).await?;
        if logout.realm.name != *realm {
            return Err(Refusal::WrongRealm.into());
        }
        let mut db = self.store.within(&logout.realm.scope()).await?;
        db.begin_epoch().await?;
        let mut principal_id = None;
        if let Some(subject) = &logout.subject {
            let principal = db.meet(Subject::person(&logout.provider, subject)?).await?;
            attempt.actor = Some(principal.actor());
            principal_id = Some(principal.principal_id);
        }
        if let Some(session_id) = &logout.session_id {
            db.end_session(&logout.provider, session_id, principal_id.as_ref(), logout.at).await?;
        } else if let Some(principal_id) = &principal_id {
            db.log_out(principal_id, logout.at).await?;
        }
        db.audit(&attempt.entry(AuditKind::Change, "EndLogin")).await?;
        Ok(db.commit().await?)
    }
}

impl Credential {
    /// One that is being presented at this moment, and kept no longer.
    pub(super) fn now(realm: Realm, basis: Basis) -> Self {
        Self { realm, basis, expires_at: Time::MAX_UTC }
    }
}
