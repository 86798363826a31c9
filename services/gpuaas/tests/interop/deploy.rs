//! `deploy/` on one host: the settings, the Compose file, the image and the systemd units.

mod image;

use std::{
    fs,
    path::{Path, PathBuf},
};

use domain::Service;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    harness::{BINARY, text},
    tools,
};

const SECRETS: &str = "/etc/gpuaas/secrets";

/// A directory that `deploy/prepare` has laid out as it would a host.
struct Host(TempDir);

impl Host {
    async fn prepare() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.run_prepare().await;
        host
    }

    async fn run_prepare(&self) -> String {
        let path = format!("{}:/usr/bin:/bin", Path::new(BINARY).parent().unwrap().display());
        let mut prepare = Command::new(tools::in_repository("deploy/prepare"));
        prepare.env_clear().env("PATH", path).env("DESTDIR", self.0.path()).arg("127.0.0.1");
        tools::run(&mut prepare).await.succeeded()
    }

    fn path(&self, absolute: &str) -> PathBuf {
        self.0.path().join(absolute.trim_start_matches('/'))
    }

    fn read(&self, absolute: &str) -> String {
        fs::read_to_string(self.path(absolute)).unwrap()
    }

    /// Gives each secret that an operator has to bring some value.
    async fn fill_in_secrets(&self) {
        for file in self.run_prepare().await.lines().filter_map(|it| it.strip_prefix("missing: ")) {
            let is_host_key = file.ends_with("host-key");
            let value = if is_host_key { crate::harness::apps::PUBLIC_KEY } else { "a:b:c" };
            fs::write(self.path(file), value).unwrap();
        }
    }

    async fn check(&self, name: &str) {
        let root = self.0.path().display();
        let settings = self.read(&settings_of(name));
        assert!(settings.contains("\nproduction = true\n"), "{name}");
        let moved = ["/etc/gpuaas", "/var/lib/gpuaas"]
            .iter()
            .fold(settings, |settings, dir| settings.replace(dir, &format!("{root}{dir}")));
        let file = self.path("moved.toml");
        fs::write(&file, moved).unwrap();
        let mut serve = Command::new(BINARY);
        tools::run(serve.args(["serve", name, "--check", "--config"]).arg(file)).await.succeeded();
    }
}

fn settings_of(name: &str) -> String {
    format!("/etc/gpuaas/config/{name}.toml")
}

fn servers() -> impl Iterator<Item = &'static str> {
    Service::ALL.iter().map(|service| service.name()).chain(["console"])
}

/// The services of every profile, as Compose understands them.
async fn compose_services() -> Value {
    let mut compose = tools::command("docker-compose");
    compose.arg("--file").arg(tools::in_repository("deploy/compose.yaml"));
    compose.args(["--profile=*", "config", "--format=json"]);
    tools::run(&mut compose).await.succeeded().parse::<Value>().unwrap()["services"].take()
}

#[tokio::test]
async fn the_settings_pass_in_production_mode_with_and_without_their_optional_lines() {
    let host = Host::prepare().await;
    let kept = ["ca/ca.key", "backup/key", "alert-relay/sealing-key", "stores/postgres.sql"];
    let read_kept = || kept.map(|file| host.read(&format!("{SECRETS}/{file}")));
    let before = read_kept();
    host.fill_in_secrets().await;
    assert_eq!(read_kept(), before);
    for name in servers() {
        host.check(name).await;
    }

    for name in servers() {
        let shipped = host.read(&settings_of(name));
        let lines = shipped.lines().filter(|line| !line.starts_with("# "));
        let whole = Vec::from_iter(lines.map(|line| line.trim_start_matches('#'))).join("\n");
        fs::write(host.path(&settings_of(name)), whole).unwrap();
        let dsn = host.path(&format!("{SECRETS}/{name}/sentry-dsn"));
        fs::write(dsn, "https://key@sentry.example.com/1").unwrap();
    }
    host.fill_in_secrets().await;
    for name in servers() {
        host.check(name).await;
    }
}

#[tokio::test]
async fn compose_gives_each_container_the_files_that_its_settings_name_and_no_other_secret() {
    let (host, services) = tokio::join!(Host::prepare(), compose_services());
    for (name, service) in services.as_object().unwrap() {
        for volume in
            service["volumes"].as_array().unwrap().iter().filter(|it| it["type"] == "bind")
        {
            assert!(host.path(text(&volume["source"])).exists(), "{name}: {volume}");
        }
    }
    for name in servers().chain(["backup"]) {
        let (service, file) = (&services[name], settings_of(name));
        assert!(service["command"].as_array().unwrap().contains(&file.as_str().into()), "{name}");
        let settings = host.read(&file);
        let named =
            Vec::from_iter(settings.split('"').filter(|it| it.contains("/gpuaas/")).map(Path::new));
        let volumes = service["volumes"].as_array().unwrap().iter();
        let mounts = Vec::from_iter(volumes.map(|volume| Path::new(text(&volume["target"]))));
        for path in &named {
            assert!(mounts.iter().any(|mount| path.starts_with(mount)), "{name} lacks {path:?}");
        }
        for mount in mounts.iter().filter(|mount| mount.starts_with(SECRETS)) {
            assert!(mount.ends_with(name) || named.contains(mount), "{name} gets {mount:?}");
        }
    }
}

#[tokio::test]
async fn systemd_finds_no_fault_in_the_units() {
    // It wants the program to exist.
    let dir = TempDir::new().unwrap();
    for unit in fs::read_dir(tools::in_repository("deploy/systemd")).unwrap().map(Result::unwrap) {
        let text =
            fs::read_to_string(unit.path()).unwrap().replace("/usr/local/bin/gpuaas", BINARY);
        fs::write(dir.path().join(unit.file_name()), text).unwrap();
    }
    let target = fs::read_to_string(dir.path().join("gpuaas.target")).unwrap();
    assert!(Service::ALL.iter().all(|it| target.contains(&format!("gpuaas@{it}.service"))));

    let units =
        ["gpuaas.target", "gpuaas@console.service", "gpuaas-backup.service", "gpuaas-backup.timer"];
    let mut verify = tools::command("systemd-analyze");
    verify.args(["verify", "--recursive-errors=no"]).args(units.map(|it| dir.path().join(it)));
    // It only warns of a key that it does not know.
    let output = verify.output().await.unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("gpuaas"), "{complaints}");
}
