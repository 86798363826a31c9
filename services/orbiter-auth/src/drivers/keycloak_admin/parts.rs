//! Compares a realm's export with its import, by the names of their parts. Values are left alone:
//! Keycloak masks some and fills in others.

use serde_json::Value;

const PROFILE: &str =
    "/components/org.keycloak.userprofile.UserProfileProvider/0/config/kc.user.profile.config/0";

/// Names a part of `wanted` that `found` lacks.
pub fn first_missing(wanted: &Value, found: &Value) -> Option<String> {
    let found = parts(found);
    parts(wanted).into_iter().find(|part| !found.contains(part))
}

fn parts(realm: &Value) -> Vec<String> {
    let profile = realm.pointer(PROFILE).and_then(Value::as_str);
    let profile: Value = profile.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();

    let mut parts = Vec::new();
    let mut note = |kind: &str, list: &Value, key: &str| {
        parts.extend(items(list).map(|part| format!("the {kind} {}", part[key])));
    };
    note("role", &realm["roles"]["realm"], "name");
    note("client", &realm["clients"], "clientId");
    for client in items(&realm["clients"]) {
        note(
            &format!("{} client's mapper", client["clientId"]),
            &client["protocolMappers"],
            "name",
        );
    }
    note("scope mapping of", &realm["scopeMappings"], "client");
    note("user attribute", &profile["attributes"], "name");
    note("link", &realm["identityProviders"], "alias");
    note("link mapper", &realm["identityProviderMappers"], "name");
    parts
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
