//! The gRPC handlers. They validate and record what is wanted; the control loop does the rest.

mod accounts;
mod hierarchy;
mod memberships;
mod passports;
mod principals;
mod tenants;
mod tokens;

use domain::{Error, Grant, Result, page::Page};

pub(crate) use self::{
    accounts::AccountApi, hierarchy::HierarchyApi, memberships::MembershipApi,
    passports::PassportApi, principals::PrincipalApi, tenants::TenantApi, tokens::TokenApi,
};

/// A page of a list as the API shows it, and the token of the next.
fn listed<T, M: From<T>, K: ToString>(
    page: &Page,
    found: Vec<T>,
    key: fn(&T) -> &K,
) -> (Vec<M>, String) {
    let (items, next_page_token) = page.finish(found, |item| key(item).to_string());
    (items.into_iter().map(M::from).collect(), next_page_token)
}

fn check_owner(grant: &Grant, touches_owner: bool) -> Result<()> {
    if touches_owner && !grant.owner {
        let detail = "appointing or restricting a Tenant Super Administrator needs owners.manage";
        return Err(Error::forbidden(detail));
    }
    Ok(())
}
