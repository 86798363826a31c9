use domain::{Error, MembershipId, PrincipalId, ProjectId, page::Page};
use sqlx::types::Json;
use store::Result;

use super::Walled;
use crate::model::{Membership, Place, Roles};

/// Roles that a membership gives. One of an organization gives them in each of its projects.
#[derive(sqlx::FromRow)]
pub struct Holding {
    /// `None` for the tenant as a whole.
    pub project_id: Option<ProjectId>,
    pub inherited: bool,
    #[sqlx(json)]
    pub roles: Roles,
}

impl Walled {
    /// The same request again returns the membership, and a removed one comes back.
    pub async fn create_membership(
        &mut self,
        principal_id: &PrincipalId,
        place: &Place,
        roles: &Roles,
    ) -> Result<Membership> {
        self.ensure_tenant_stays().await?;
        if let Some(org_id) = &place.org_id {
            self.organization(org_id).await?;
        }
        if let Some(project_id) = &place.project_id {
            self.ensure_project_stays(project_id).await?;
        }
        let query = self.select(
            "INSERT INTO memberships AS old (tenant_id, membership_id, principal_id, org_id, project_id, roles)
             VALUES ($1, $3, $4, $5, $6, $7)
             ON CONFLICT (principal_id, coalesce(org_id, ''), coalesce(project_id, ''))
             DO UPDATE SET roles = CASE old.roles WHEN '[]' THEN excluded.roles ELSE old.roles END
             RETURNING membership_id",
        );
        let query = query.bind(MembershipId::generate()).bind(principal_id);
        let query = query.bind(&place.org_id).bind(&place.project_id).bind(Json(roles));
        let (id,): (MembershipId,) = query.fetch_one(&mut *self.tx).await?;
        let membership = self.membership(&id).await?;
        if membership.roles != *roles {
            let detail = format!("membership {id} already gives this person other roles here");
            return Err(Error::conflict(detail).into());
        }
        Ok(membership)
    }

    pub async fn membership(&mut self, id: &MembershipId) -> Result<Membership> {
        let query = self.select(
            "SELECT memberships.*, subject FROM memberships JOIN principals USING (tenant_id, principal_id)
             WHERE tenant_id = $1 AND ($2 IS NULL OR project_id = ANY($2)) AND membership_id = $3",
        );
        let found = query.bind(id).fetch_optional(&mut *self.tx).await?;
        Ok(found.ok_or_else(|| Error::not_found("membership", id))?)
    }

    pub async fn memberships(
        &mut self,
        principal_id: Option<&PrincipalId>,
        page: &Page,
    ) -> Result<Vec<Membership>> {
        let query = self.select(
            "SELECT memberships.*, subject FROM memberships JOIN principals USING (tenant_id, principal_id)
             WHERE tenant_id = $1 AND ($2 IS NULL OR project_id = ANY($2))
             AND principal_id = coalesce($3, principal_id)
             AND membership_id > $4 ORDER BY membership_id LIMIT $5",
        );
        let query = query.bind(principal_id).bind(&page.after).bind(page.fetch_limit());
        Ok(query.fetch_all(&mut *self.tx).await?)
    }

    /// With no roles, the membership is removed and goes on overriding the token.
    pub async fn set_roles(&mut self, membership: Membership, roles: Roles) -> Result<Membership> {
        if let Some(project_id) = membership.place.project_id.as_ref().filter(|_| !roles.is_empty())
        {
            self.ensure_project_stays(project_id).await?;
        }
        let statement = self.statement(
            "UPDATE memberships SET roles = $4 WHERE tenant_id = $1 AND membership_id = $3",
        );
        statement.bind(&membership.membership_id).bind(Json(&roles)).execute(&mut *self.tx).await?;
        Ok(Membership { roles, ..membership })
    }

    pub async fn forget_membership(&mut self, membership: &Membership) -> Result<()> {
        let statement =
            self.statement("DELETE FROM memberships WHERE tenant_id = $1 AND membership_id = $3");
        statement.bind(&membership.membership_id).execute(&mut *self.tx).await?;
        Ok(())
    }

    pub(crate) async fn holdings(&mut self, principal_id: &PrincipalId) -> Result<Vec<Holding>> {
        let query = self.select(
            "SELECT project_id, false AS inherited, roles FROM memberships
             WHERE tenant_id = $1 AND principal_id = $3 AND org_id IS NULL
             UNION ALL
             SELECT projects.project_id, true, roles
             FROM memberships JOIN projects USING (tenant_id, org_id)
             WHERE tenant_id = $1 AND principal_id = $3 AND state <> 'DELETED'",
        );
        Ok(query.bind(principal_id).fetch_all(&mut *self.tx).await?)
    }
}
