//! What a person sees of the simulated provider.

use axum::response::Html;
use quick_xml::escape::escape;

pub const PLATFORM: &str = "platform";
const TENANT_ROLES: [&str; 8] = [
    "Tenant Administrator",
    "Tenant Super Administrator",
    "Tenant Billing Admin",
    "Tenant Viewer",
    "Cell Administrator",
    "Cell VM Admin",
    "Cell Container Admin",
    "Cell Viewer",
];

/// A device's login also asks for its code.
pub fn login(realm: &str, user_code: Option<&str>) -> Html<String> {
    let input = |label: &str, name: &str, value: &str| {
        format!(r#"<label>{label}<input name="{name}" value="{}"></label>"#, escape(value))
    };
    let (roles, project) = match realm {
        PLATFORM => (&["Platform Super Admin"][..], String::new()),
        _ => (&TENANT_ROLES[..], input("Project, for a Cell role", "project_id", "")),
    };
    let roles: String = roles.iter().map(|role| format!("<option>{role}</option>")).collect();
    let code = user_code.map(|code| input("Code", "user_code", code)).unwrap_or_default();
    let user = input("User name", "username", "dev");
    page(&format!(
        r#"<h1>Log in to {}</h1><p>This identity provider is simulated, and believes you.</p>
<form method="post">{code}{user}<label>Role<select name="role">{roles}</select></label>{project}
<button autofocus>Log in</button></form>"#,
        escape(realm)
    ))
}

pub fn approved() -> Html<String> {
    page("<h1>You are logged in</h1><p>Go back to your terminal.</p>")
}

fn page(body: &str) -> Html<String> {
    Html(format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>Simulated login</title>
<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">
<style>:root{{color-scheme:light dark}}body{{font:16px system-ui;max-width:22rem;margin:12vh auto;padding:1rem}}
label,input,select,button{{display:block;box-sizing:border-box;width:100%;font:inherit}}
label{{margin:1rem 0}}input,select,button{{padding:.5rem;margin-top:.25rem}}</style>{body}</html>"#
    ))
}
