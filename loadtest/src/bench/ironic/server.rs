//! Installs Ironic, and runs its API and conductor as one service on PostgreSQL.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use devstack::{
    Postgres, Process, Supervisor,
    ports::{self, Port},
};
use tokio::process::Command;

pub const VERSION: &str = "39.0.0";
pub const DRIVER: &str = "fake-hardware";
const NAME: &str = "ironic";
const FAKE_INTERFACES: [&str; 11] = [
    "bios",
    "boot",
    "console",
    "deploy",
    "firmware",
    "inspect",
    "management",
    "power",
    "raid",
    "rescue",
    "vendor",
];

/// Returns the directory of Ironic's programs.
pub async fn install(under: &Path) -> Result<PathBuf> {
    let venv = path::absolute(under)?.join(format!("{NAME}-{VERSION}"));
    let (programs, complete) = (venv.join("bin"), venv.join(".complete"));
    if !complete.exists() {
        eprintln!("Installing Ironic {VERSION} into {}", venv.display());
        let packages = [&format!("{NAME}=={VERSION}"), "psycopg2-binary"];
        let hint = "cannot install Ironic, which needs Python 3.11; --no-ironic goes without";
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))
            .await
            .context(hint)?;
        run(Command::new(programs.join("pip")).arg("install").args(packages))
            .await
            .context(hint)?;
        fs::write(complete, "")?;
    }
    Ok(programs)
}

/// Returns once the conductor has registered. The ports are ours while they are held.
pub async fn start(
    supervisor: &mut Supervisor,
    programs: &Path,
    dir: &Path,
) -> Result<(SocketAddr, [Port; 2])> {
    eprintln!("Starting Ironic");
    let (api_port, database_port) = (ports::pick()?, ports::pick()?);
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, api_port.number()));
    let database =
        Postgres::start(supervisor, dir, database_port.number()).await?.url(NAME).await?;
    let file = dir.join("ironic.conf");
    fs::write(&file, settings(dir, address, &database)?)?;

    let dbsync = programs.join("ironic-dbsync");
    run(Command::new(dbsync).arg("--config-file").arg(&file).arg("create_schema")).await?;
    let ironic = Process::new(NAME, programs.join(NAME), dir.join("logs/ironic.log"));
    supervisor.start([ironic.arg("--config-file").arg(file)]).await?;

    let api = super::client(address)?;
    let has_driver = || async {
        ensure!(api.get("/drivers").await?.text.contains(DRIVER), "no conductor offers {DRIVER}");
        Ok(())
    };
    supervisor.ready(NAME, has_driver).await?;
    Ok((address, [api_port, database_port]))
}

/// Its smallest layout: no authentication, message bus, networking, storage or cleaning.
fn settings(dir: &Path, address: SocketAddr, database: &str) -> Result<String> {
    let (dir, ip, port) = (dir.display(), address.ip(), address.port());
    let (_scheme, database) = database.split_once("://").context("PostgreSQL's URL is odd")?;
    let fakes = FAKE_INTERFACES.map(|kind| format!("enabled_{kind}_interfaces = fake")).join("\n");
    Ok(format!(
        "\
[DEFAULT]
host = localhost
my_ip = {ip}
auth_strategy = noauth
rpc_transport = none
state_path = {dir}
tempdir = {dir}
enabled_hardware_types = {DRIVER}
enabled_network_interfaces = noop
enabled_storage_interfaces = noop
{fakes}

[api]
host_ip = {ip}
port = {port}

[conductor]
automated_clean = false
enable_mdns = false

[database]
connection = postgresql+psycopg2://{database}

[dhcp]
dhcp_provider = none

[oslo_concurrency]
lock_path = {dir}
"
    ))
}

async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}):\n{complaint}", output.status);
    Ok(())
}
