//! A real OpenSSH server on loopback, whose only command forwards to the simulated Lustre.

use std::{fs, net::SocketAddr, path::Path};

use devstack::{Process, Supervisor, ports};
use storage_plugin::config;
use tokio::{net::TcpStream, process::Command};

use crate::tools;

pub struct Sshd {
    /// What the driver needs to log in.
    pub settings: config::Lustre,
    _supervisor: Supervisor,
    _port: ports::Port,
}

impl Sshd {
    /// Keeps its keys, configuration and log in `dir`.
    pub async fn start(dir: &Path, simulator: SocketAddr) -> Self {
        let host_key = generate_key(&dir.join("host_key"), "ed25519").await;
        // Real servers have several host keys, and the driver must ask for the pinned one.
        generate_key(&dir.join("other_host_key"), "ecdsa").await;
        generate_key(&dir.join("client_key"), "ed25519").await;

        let port = ports::pick().unwrap();
        let address = format!("127.0.0.1:{}", port.number());
        let (config, log) = (dir.join("sshd_config"), dir.join("sshd.log"));
        fs::write(&config, configuration(dir, &address, simulator)).unwrap();
        let sshd = Process::new("sshd", tools::path("sshd"), log).args(["-D", "-e", "-f"]);
        let mut supervisor = Supervisor::new();
        supervisor.start([sshd.arg(config)]).await.unwrap();
        supervisor
            .ready("sshd", || async { Ok(TcpStream::connect(&address).await?) })
            .await
            .unwrap();

        let host = config::Host { standbys: Vec::new(), address, host_key };
        let mut settings = config::Lustre::new(host, dir.join("client_key"));
        // Unless it runs as root, sshd can log in only its own user.
        let user = tools::run(Command::new("id").arg("-un")).await.succeeded();
        settings.username = user.trim().to_owned();
        Self { settings, _supervisor: supervisor, _port: port }
    }
}

/// Writes a new private key to `path`, and gives its public key.
pub async fn generate_key(path: &Path, kind: &str) -> String {
    let mut keygen = tools::command("ssh-keygen");
    tools::run(keygen.args(["-q", "-N", "", "-t", kind, "-f"]).arg(path)).await.succeeded();
    fs::read_to_string(path.with_extension("pub")).unwrap()
}

fn configuration(dir: &Path, address: &str, simulator: SocketAddr) -> String {
    let (python, forward) = (tools::path("python"), tools::script("forward_command.py"));
    let (dir, python, forward) = (dir.display(), python.display(), forward.display());
    format!(
        r#"
        ListenAddress {address}
        HostKey "{dir}/other_host_key"
        HostKey "{dir}/host_key"
        AuthorizedKeysFile "{dir}/client_key.pub"
        AuthenticationMethods publickey
        # Everyone may write to the folder of temporary files.
        StrictModes no
        PidFile none
        PermitUserRC no
        DisableForwarding yes
        ForceCommand "{python}" "{forward}" {simulator}
        "#
    )
}
