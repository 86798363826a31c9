//! What a site must have in place before any nodemap is a wall. We check it and never change it:
//! activating nodemaps would squash every host that the site has not mapped yet.

use domain::Result;
use tokio::time::Instant;

use super::{Lustre, Verdict, find, output::Fileset, read};

const INACTIVE: &str = "Lustre's nodemaps are not active, so filesets would be ignored";
const OPEN: &str = "Lustre's default nodemap is not closed: it needs deny_mount=1, or else \
                    deny_unknown=1, admin=0, trusted=0 and an empty directory as its fileset";

impl Lustre {
    /// Whether nodemaps are active, and a host in none of them can see nothing.
    pub async fn check_site(&self) -> Result<Verdict> {
        // The machines of one order ask together, and share any check that began after they asked.
        let asked = Instant::now();
        let mut passed = self.site_passed.lock().await;
        if passed.is_some_and(|began| began > asked) {
            return Ok(Verdict::Holds);
        }
        let began = Instant::now();
        if read(&self.mds, &["lctl", "get_param", "-n", "nodemap.active"]).await?.trim() != "1" {
            return Ok(Verdict::NotYet(INACTIVE));
        }
        let closed = self.default_is("deny_mount", "1").await? || self.default_is_blind().await?;
        *passed = closed.then_some(began);
        Ok(Verdict::holds_if(closed, OPEN))
    }

    async fn default_is_blind(&self) -> Result<bool> {
        for (parameter, value) in
            [("deny_unknown", "1"), ("admin_nodemap", "0"), ("trusted_nodemap", "0")]
        {
            if !self.default_is(parameter, value).await? {
                return Ok(false);
            }
        }
        let printed = self.default_parameter("fileset").await?.unwrap_or_default();
        let Some(fileset) = Fileset::parse(&printed).path else { return Ok(false) };
        // One that is missing will not do, since a tenant could come to have its name.
        Ok(fileset != "/" && self.marking(&self.mounted(&fileset)).await?.is_some())
    }

    async fn default_is(&self, parameter: &str, value: &str) -> Result<bool> {
        Ok(self.default_parameter(parameter).await?.is_some_and(|found| found.trim() == value))
    }

    async fn default_parameter(&self, parameter: &str) -> Result<Option<String>> {
        find(&self.mds, &["lctl", "get_param", "-n", &format!("nodemap.default.{parameter}")]).await
    }
}
