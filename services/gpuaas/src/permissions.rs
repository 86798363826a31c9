//! `gpuaas permissions`, which writes the page `docs/permissions.md`.

use std::fmt::Write;

use domain::{Permission, Role};
use proto::{Access, Rpc};

pub fn page() -> anyhow::Result<String> {
    let mut page = String::from(
        "# Permissions\n\n\
         `gpuaas permissions` writes this page from the role map and the contract.\n\n\
         Platform Super Admin holds every permission. Provider Admin acts on one provider's sites, \
         Tenant roles in their whole tenant, and Cell roles in their project. No service account holds a sensitive permission, and \
         [one setting](identity.md#second-factors) asks for a second factor on all of them.\n\n",
    );
    let roles = || Role::ALL.iter().filter(|&&role| role != Role::PlatformSuperAdmin);
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let heads = ["Permission".to_owned(), "Sensitive".to_owned()];
    page += &row(heads.into_iter().chain(roles().map(Role::to_string)).collect());
    writeln!(page, "|---|{}", ":-:|".repeat(roles().count() + 1))?;
    for &permission in Permission::ALL {
        let marks = roles().map(|role| role.grants(permission));
        let marks = [permission.is_sensitive()].into_iter().chain(marks);
        let marks = marks.map(|mark| if mark { "✓" } else { "" }.to_owned());
        page += &row([format!("`{permission}`")].into_iter().chain(marks).collect());
    }

    page += "\n## Routes\n\n| Permission | Routes |\n|---|---|\n";
    let contract = Rpc::all()?;
    for &permission in Permission::ALL {
        let rpcs = contract.iter().filter(|rpc| rpc.access == Access::User(permission));
        let routes: Vec<_> = rpcs.filter_map(Rpc::route).map(|it| format!("`{it}`")).collect();
        let routes = match permission {
            Permission::OwnersManage => {
                "Any that appoint or restrict a Tenant Super Administrator".into()
            }
            Permission::SlurmManage => "Those of `kubernetes.manage`, on a Slurm cluster".into(),
            _ => routes.join("<br>"),
        };
        page += &row(vec![format!("`{permission}`"), routes]);
    }
    Ok(page)
}
