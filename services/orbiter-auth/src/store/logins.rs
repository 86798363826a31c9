//! Families of refresh tokens, and the sessions that identity providers have ended.

use domain::{LoginId, PrincipalId, ProviderName, TenantId, time::Time};
use sqlx::types::Json;
use store::Result;

use super::Walled;
use crate::model::{Assertion, Digest};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Login {
    pub login_id: LoginId,
    pub principal_id: PrincipalId,
    #[sqlx(json)]
    pub assertion: Assertion,
    pub expires_at: Time,
}

#[derive(sqlx::FromRow)]
pub(crate) struct RefreshToken {
    pub(crate) login_id: LoginId,
    pub(crate) used: bool,
    pub(crate) expires_at: Time,
}

impl Walled {
    pub(crate) async fn create_login(&mut self, login: &Login) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO logins (tenant_id, login_id, principal_id, assertion, expires_at)
             VALUES ($1, $3, $4, $5, $6)",
        );
        let statement = statement.bind(&login.login_id).bind(&login.principal_id);
        statement
            .bind(Json(&login.assertion))
            .bind(login.expires_at)
            .execute(&mut *self.tx)
            .await?;
        Ok(())
    }

    pub(crate) async fn login(&mut self, id: &LoginId) -> Result<Option<Login>> {
        let query = self.select(
            "SELECT * FROM logins WHERE tenant_id IS NOT DISTINCT FROM $1 AND login_id = $3",
        );
        Ok(query.bind(id).fetch_optional(&mut *self.tx).await?)
    }

    pub(crate) async fn delete_login(&mut self, id: &LoginId) -> Result<()> {
        let statement = self.statement(
            "DELETE FROM logins WHERE tenant_id IS NOT DISTINCT FROM $1 AND login_id = $3",
        );
        statement.bind(id).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(crate) async fn delete_every_login(&mut self) -> Result<()> {
        let statement = self.statement("DELETE FROM logins WHERE $1 IS NULL OR tenant_id = $1");
        statement.execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(crate) async fn add_refresh_token(
        &mut self,
        login_id: &LoginId,
        digest: &Digest,
        expires_at: Time,
    ) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO refresh_tokens (tenant_id, login_id, digest, expires_at) VALUES ($1, $3, $4, $5)",
        );
        statement.bind(login_id).bind(digest).bind(expires_at).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(crate) async fn add_browser_token(
        &mut self,
        login_id: &LoginId,
        digest: &Digest,
    ) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO browser_tokens (tenant_id, login_id, digest) VALUES ($1, $3, $4)",
        );
        statement.bind(login_id).bind(digest).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(crate) async fn browser_login(
        &mut self,
        digest: &Digest,
    ) -> Result<Option<(Option<TenantId>, LoginId)>> {
        let query = self.select(
        "SELECT tenant_id, login_id FROM browser_tokens WHERE ($1 IS NULL OR tenant_id = $1) AND digest = $3",
    );
        Ok(query.bind(digest).fetch_optional(&mut *self.tx).await?)
    }

    /// Marks a token as used, and returns it as it was. Uses within one family take turns.
    pub(crate) async fn spend_refresh_token(
        &mut self,
        digest: &Digest,
    ) -> Result<Option<RefreshToken>> {
        let lock = self.statement(
            "SELECT FROM logins WHERE tenant_id IS NOT DISTINCT FROM $1
             AND login_id = (SELECT login_id FROM refresh_tokens WHERE digest = $3) FOR UPDATE",
        );
        lock.bind(digest).execute(&mut *self.tx).await?;
        let query = self.select(
            "UPDATE refresh_tokens SET used = true FROM refresh_tokens AS was
             WHERE refresh_tokens.digest = $3 AND was.digest = $3 AND was.tenant_id IS NOT DISTINCT FROM $1
             RETURNING was.*",
        );
        Ok(query.bind(digest).fetch_optional(&mut *self.tx).await?)
    }

    pub(crate) async fn end_session(
        &mut self,
        provider: &ProviderName,
        session_id: &str,
        principal_id: Option<&PrincipalId>,
        at: Time,
    ) -> Result<()> {
        let statement = self.statement(
            "INSERT INTO ended_sessions (tenant_id, provider, session_id, principal_id, ended_at)
             VALUES ($1, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        );
        let statement = statement.bind(provider).bind(session_id).bind(principal_id).bind(at);
        statement.execute(&mut *self.tx).await?;
        Ok(())
    }

    /// A token that names no session may belong to any that the person had by then.
    pub(crate) async fn has_session_ended(
        &mut self,
        principal_id: &PrincipalId,
        assertion: &Assertion,
    ) -> Result<bool> {
        let query = self.select(
            "SELECT EXISTS (SELECT FROM ended_sessions
                 WHERE tenant_id IS NOT DISTINCT FROM $1 AND provider = $3 AND (session_id = $4
                     OR $4 IS NULL AND principal_id = $5 AND ended_at >= coalesce($6, ended_at)))",
        );
        let query = query.bind(&assertion.provider).bind(&assertion.session_id).bind(principal_id);
        let (ended,) = query.bind(assertion.logged_in_at).fetch_one(&mut *self.tx).await?;
        Ok(ended)
    }

    /// Deletes what can no longer decide anything.
    pub(crate) async fn tidy(&mut self) -> Result<()> {
        for sql in [
            "DELETE FROM logins WHERE expires_at < now()",
            "DELETE FROM ended_sessions WHERE ended_at < now() - interval '90 days'",
            "DELETE FROM account_keys WHERE expires_at < now() - interval '90 days'",
        ] {
            sqlx::query(sql).execute(&mut *self.tx).await?;
        }
        Ok(())
    }
}
