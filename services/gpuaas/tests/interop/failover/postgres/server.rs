//! One PostgreSQL host, as the runbook's reader finds it.

use std::{
    fs,
    io::Write,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use devstack::{Store, User, ports};
use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::{
    failover::{Ground, step},
    tools,
};

/// Ends the server once its input closes, which happens even if the test is killed. The runbook's
/// `pg_ctl` detaches it from us.
const GUARD: &str = r#"
    read -r _
    pid=$(head -n 1 "$PGDATA/postmaster.pid") && [ "/proc/$pid/cwd" -ef "$PGDATA" ] || exit
    kill -CONT $(cat "/proc/$pid/task/$pid/children") "$pid"
    pg_ctl stop --mode immediate
"#;

pub struct Server {
    data: PathBuf,
    port: ports::Port,
    environment: [(&'static str, String); 7],
    guard: Option<Child>,
}

fn owner() -> Option<User> {
    geteuid().is_root().then_some(User::NOBODY)
}

impl Server {
    /// A running primary, and a host with no data yet.
    pub async fn pair(ground: &Ground) -> (Self, Self) {
        for name in ["", "api.pem", "api.key"] {
            let user = owner();
            chown(ground.path(name), user.map(|it| it.uid), user.map(|it| it.gid)).unwrap();
        }
        let programs = Store::Postgres.programs().await.unwrap();
        let (first, second) = (ports::pick().unwrap(), ports::pick().unwrap());
        let host = |name, port: ports::Port, peer: u16| {
            let environment = [
                ("PATH", format!("{}:/usr/bin:/bin", programs.display())),
                ("PGDATA", ground.path(name).display().to_string()),
                ("PGHOST", "127.0.0.1".into()),
                ("PGPORT", port.number().to_string()),
                ("PGUSER", "postgres".into()),
                ("PEER", format!("host=127.0.0.1 port={peer} user=postgres dbname=postgres")),
                ("TZ", "UTC".into()),
            ];
            let mut server = Self { data: ground.path(name), port, environment, guard: None };
            let mut guard = server.shell(GUARD);
            guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            server.guard = Some(guard.process_group(0).spawn().unwrap());
            server
        };
        let numbers = (first.number(), second.number());
        let (primary, standby) = (host("a", first, numbers.1), host("b", second, numbers.0));

        primary.run("initdb -U postgres --auth trust --locale C -E UTF8 --no-sync").await;
        let file = fs::File::options().append(true).open(primary.data.join("postgresql.conf"));
        let settings = "
            listen_addresses = '127.0.0.1'\nunix_socket_directories = ''
            dynamic_shared_memory_type = mmap\nshared_buffers = 32MB
            wal_log_hints = on\nwal_keep_size = 256MB
            ssl = on\nssl_cert_file = '../api.pem'\nssl_key_file = '../api.key'\n";
        file.unwrap().write_all(settings.as_bytes()).unwrap();
        primary.run(r#"pg_ctl start --log "$PGDATA.log""#).await;
        (primary, standby)
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number())
    }

    pub async fn follow(&self, heading: &str) {
        println!("{heading}, on {}", self.address());
        self.run(&step(heading)).await;
    }

    pub async fn run(&self, script: &str) -> String {
        tools::run_at_length(&mut self.shell(&format!("set -e\n{script}")).into()).await.succeeded()
    }

    /// Signals every process of the server, as a failure of its host would reach them all.
    pub fn signal(&self, signal: Signal) {
        let file = fs::read_to_string(self.data.join("postmaster.pid")).unwrap();
        let parent = file.lines().next().unwrap();
        let pid = |text: &str| Pid::from_raw(text.parse().unwrap()).unwrap();
        // So that it starts no further child.
        kill_process(pid(parent), Signal::STOP).unwrap();
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
        for process in children.unwrap().split_whitespace().chain([parent]) {
            kill_process(pid(process), signal).unwrap();
        }
        if signal == Signal::KILL {
            // As after a reboot. PostgreSQL would take an unreaped process for a live one.
            fs::remove_file(self.data.join("postmaster.pid")).unwrap();
        }
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).env_clear().envs(self.environment.clone());
        shell.current_dir(self.data.parent().unwrap());
        if let Some(User { uid, gid }) = owner() {
            shell.uid(uid).gid(gid);
        }
        shell
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.guard.as_mut().map(Child::wait);
    }
}
