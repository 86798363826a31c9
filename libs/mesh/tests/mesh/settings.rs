use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    #[serde(default)]
    mesh: mesh::Config,
    vault: Option<Vault>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Vault {
    keys: Vec<String>,
}

fn load(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    mesh::config::load(Some(file.path())).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_file_overrides_the_defaults() {
    let settings = load("\u{feff}mesh.log = 'debug'\nvault.keys = ['a']").unwrap();
    assert_eq!(settings.mesh.log, "debug");
    assert_eq!(settings.mesh.pki_dir, mesh::Config::default().pki_dir);
    assert_eq!(settings.vault.unwrap().keys, ["a"]);
}

#[test]
fn an_error_names_the_key_and_never_the_value() {
    for (text, named) in [
        ("mesh.listen = 'hunter2'", "bad setting `mesh.listen`: "),
        ("mesh.pasword = 'hunter2'", "bad setting `mesh.pasword`: "),
        ("mesh.otlp_endpoint = 'http://me:hunter2@[bad'", "bad setting `mesh.otlp_endpoint`: "),
        ("vault = 'hunter2'", "bad setting `vault`: "),
        ("vault.keys = 'hunter2'", "bad setting `vault.keys`: "),
        ("vault.keys = 'a\"hunter2\"b'", "bad setting `vault.keys`: "),
        ("[vault]", "keys"),
        ("[vault]\nkeys = hunter2", "line 2"),
    ] {
        let message = load(text).unwrap_err();
        assert!(message.contains(named) && !message.contains("hunter2"), "{text}: {message}");
    }
}

#[test]
fn any_setting_can_come_from_a_file() {
    let dir = tempfile::tempdir().unwrap();
    let from = |name: &str, text: &[u8]| {
        std::fs::write(dir.path().join(name), text).unwrap();
        format!("{{ from_file = {:?} }}", dir.path().join(name))
    };
    let (secret, off) = (from("secret", b"\xef\xbb\xbf hunter2\r\n"), from("off", b"false\n"));
    let settings = load(&format!("vault.keys = ['a', {secret}]\nmesh.renew = {off}")).unwrap();
    assert_eq!(settings.vault.unwrap().keys, ["a", "hunter2"]);
    assert!(!settings.mesh.renew);

    let binary = from("binary", b"hunter2\xff");
    let absent = secret.replace("secret", "absent");
    for (text, key, cause) in [
        (format!("mesh.listen = {secret}"), "`mesh.listen`", "/secret does not fit"),
        (format!("mesh.renew = {secret}"), "`mesh.renew`", "/secret does not fit"),
        (format!("vault.keys = ['a', {absent}]"), "`vault.keys[1]`", "/absent: No such file"),
        (format!("mesh.log = {binary}"), "`mesh.log`", "UTF-8"),
        ("mesh.log = { from_file = 7 }".into(), "`mesh.log`", "PATH"),
        (format!("mesh.log = {}", secret.replace('}', ", or = 1 }")), "`mesh.log`", "no more"),
    ] {
        let message = load(&text).unwrap_err();
        assert!(message.contains(key) && message.contains(cause), "{text}: {message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}
