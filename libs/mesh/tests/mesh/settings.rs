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
