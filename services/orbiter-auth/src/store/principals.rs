use domain::{
    Error, PrincipalId, Role,
    page::Page,
    time::{self, Time},
};
use store::Result;

use super::{Holding, Walled};
use crate::model::{Assertion, Digest, Principal, Subject};

impl Walled {
    /// The principal of the scope's tenant, or of the platform, that goes by this subject. It is
    /// recorded if it is new.
    pub async fn meet(&mut self, subject: Subject<'_>) -> Result<Principal> {
        let digest = Digest::of(subject.name);
        let query = self.select::<Principal>(
            "SELECT * FROM principals WHERE subject_digest = $3 AND kind = $4 AND provider = $5
             AND coalesce(tenant_id, '') = coalesce($1, '')",
        );
        let query = query.bind(&digest).bind(subject.kind).bind(subject.provider);
        let known = query.fetch_optional(&mut *self.tx).await?;
        // Someone who was erased and then enabled again gets their subject back.
        if let Some(known) = known.filter(|known| known.subject.is_some() || known.disabled) {
            return Ok(known);
        }
        let query = self.select(
            "INSERT INTO principals (tenant_id, subject_digest, kind, provider, subject, principal_id)
             VALUES ($1, $3, $4, $5, $6, $7)
             ON CONFLICT (subject_digest, kind, provider, coalesce(tenant_id, ''))
             DO UPDATE SET subject = excluded.subject RETURNING *",
        );
        let query = query.bind(digest).bind(subject.kind).bind(subject.provider).bind(subject.name);
        Ok(query.bind(PrincipalId::generate()).fetch_one(&mut *self.tx).await?)
    }

    pub async fn create_principal(&mut self, subject: Subject<'_>) -> Result<Principal> {
        self.ensure_tenant_stays().await?;
        let principal = self.meet(subject).await?;
        if principal.subject.is_none() {
            // Its id would tie the name to the records again.
            return Err(Error::conflict("this subject was erased, and stays disabled").into());
        }
        Ok(principal)
    }

    /// Remembers what later decisions about a person need to know of their tokens.
    pub(crate) async fn note_token(
        &mut self,
        principal: &Principal,
        assertion: &Assertion,
    ) -> Result<()> {
        let is_new_owner =
            !principal.seen_as_owner && assertion.roles.contains(&Role::TenantSuperAdministrator);
        let ahead = assertion.logged_in_at.filter(|&at| at > time::now());
        if is_new_owner || ahead.is_some() {
            let statement = self.statement(
                "UPDATE principals
                 SET seen_as_owner = seen_as_owner OR $4, ahead_until = greatest(ahead_until, $5)
                 WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
            );
            let statement = statement.bind(&principal.principal_id).bind(is_new_owner).bind(ahead);
            statement.execute(&mut *self.tx).await?;
        }
        Ok(())
    }

    /// Whether it is a super administrator of its tenant, by a membership or by its tokens.
    pub(crate) async fn is_owner(&mut self, id: &PrincipalId) -> Result<bool> {
        let appointed = |holding: &Holding| holding.roles.contains(&Role::TenantSuperAdministrator);
        Ok(self.principal(id).await?.seen_as_owner
            || self.holdings(id).await?.iter().any(appointed))
    }

    pub async fn principal(&mut self, id: &PrincipalId) -> Result<Principal> {
        let query = self.select(
            "SELECT * FROM principals WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
        );
        let found = query.bind(id).fetch_optional(&mut *self.tx).await?;
        Ok(found.ok_or_else(|| Error::not_found("principal", id))?)
    }

    pub async fn principals(
        &mut self,
        subject: Option<&str>,
        page: &Page,
    ) -> Result<Vec<Principal>> {
        let query = self.select(
            "SELECT * FROM principals WHERE ($1 IS NULL OR tenant_id = $1) AND ($3 IS NULL OR subject = $3)
             AND principal_id > $4 ORDER BY principal_id LIMIT $5",
        );
        let query = query.bind(subject).bind(&page.after).bind(page.fetch_limit());
        Ok(query.fetch_all(&mut *self.tx).await?)
    }

    /// With `lock`, its own tenant cannot undo this.
    pub async fn disable(&mut self, id: &PrincipalId, lock: bool) -> Result<Principal> {
        let statement = self.statement(
            "UPDATE principals SET disabled = true, locked = locked OR $4
             WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
        );
        statement.bind(id).bind(lock).execute(&mut *self.tx).await?;
        self.principal(id).await
    }

    pub async fn enable(&mut self, id: &PrincipalId) -> Result<Principal> {
        let statement = self.statement(
            "UPDATE principals SET disabled = false, locked = false
             WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
        );
        statement.bind(id).execute(&mut *self.tx).await?;
        self.principal(id).await
    }

    /// An earlier time changes nothing, so a replayed logout ends no later login.
    pub async fn log_out(&mut self, id: &PrincipalId, at: Time) -> Result<Principal> {
        let statement = self.statement(
            "UPDATE principals SET logged_out_at = greatest(logged_out_at, ahead_until, $4)
             WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
        );
        statement.bind(id).bind(at).execute(&mut *self.tx).await?;
        self.principal(id).await
    }

    pub(crate) async fn erase_principal(&mut self, id: &PrincipalId) -> Result<Principal> {
        for sql in [
            "DELETE FROM logins WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
            "UPDATE principals SET subject = NULL, disabled = true, locked = true
             WHERE ($1 IS NULL OR tenant_id = $1) AND principal_id = $3",
        ] {
            self.statement(sql).bind(id).execute(&mut *self.tx).await?;
        }
        self.principal(id).await
    }
}
