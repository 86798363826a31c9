//! Runs `gpuaas dev` as a child that cannot outlive this process.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    ops::Deref,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::Site;

/// Stops the stack once our end of standard input closes, which happens even if we are killed.
/// The directory goes too, unless we wrote a line first. Stores whose data goes need not save it,
/// but they die just after their parent, and may write a last file while it is being removed.
const GUARD: &str = r#"
    dir=$1; shift
    "$@" & dev=$!
    if read -r keep; then kill $dev; wait; exit; fi
    kill -KILL $dev; wait
    rm -rf "$dir" || { sleep 1; rm -rf "$dir"; }
"#;

/// The flag that names the program under test.
#[derive(Clone, clap::Args)]
pub struct Binary {
    /// The gpuaas binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    gpuaas: Option<PathBuf>,
}

impl Binary {
    pub fn path(&self) -> Result<PathBuf> {
        match &self.gpuaas {
            Some(path) => Ok(path.clone()),
            None => Ok(env::current_exe()?.with_file_name("gpuaas")),
        }
    }
}

/// What to start.
#[derive(Clone)]
pub struct Spec {
    pub gpuaas: PathBuf,
    pub machines: u32,
    pub replicas: u8,
    pub mongo_members: u8,
    /// The text of `overrides.toml`. API servers are models, unless it has `simulator.kubernetes`.
    pub overrides: String,
}

impl Spec {
    /// One process of each kind, with dev mode's own settings.
    pub fn new(gpuaas: impl Into<PathBuf>, machines: u32) -> Self {
        let overrides = String::new();
        Self { gpuaas: gpuaas.into(), machines, replicas: 1, mongo_members: 1, overrides }
    }

    fn settings(&self) -> Result<String> {
        let mut settings: serde_json::Value = toml::from_str(&self.overrides)?;
        if settings["simulator"]["kubernetes"].is_null() {
            settings["simulator"]["kubernetes"]["api_server"] = "model".into();
        }
        Ok(toml::to_string(&settings)?)
    }

    fn arguments(&self) -> Vec<String> {
        let mut arguments =
            vec!["dev".into(), "--port=0".into(), format!("--machines={}", self.machines)];
        let counts = [("replicas", self.replicas), ("mongo-members", self.mongo_members)];
        let unusual = counts.into_iter().filter(|&(_, count)| count != 1);
        arguments.extend(unusual.map(|(flag, count)| format!("--{flag}={count}")));
        arguments
    }
}

/// A site of our own, in a new directory. Dropping it stops the site and removes the directory.
pub struct Stack {
    site: Site,
    guard: Guard,
}

impl Stack {
    pub async fn start(spec: &Spec) -> Result<Self> {
        ensure!(spec.gpuaas.is_file(), "{} is not built", spec.gpuaas.display());
        // Here, where its progress can be seen.
        devstack::install(&devstack::Store::ALL).await?;
        let parent = devstack::testing::chosen_scratch_dir()?.unwrap_or_else(env::temp_dir);
        let dir = tempfile::Builder::new().prefix("gpuaas-site-").tempdir_in(parent)?.keep();
        fs::write(dir.join("overrides.toml"), spec.settings()?)?;
        let mut guard = Guard::spawn(spec, &dir)?;
        match Site::await_ready(&dir).await {
            Ok(site) => Ok(Self { site, guard }),
            Err(error) => {
                guard.keep()?;
                Err(error.context(format!("the site in {} did not start", dir.display())))
            }
        }
    }

    /// Stops the site, and leaves its directory for a post-mortem.
    pub fn keep(mut self) -> Result<PathBuf> {
        self.guard.keep()?;
        Ok(self.site.dir)
    }
}

impl Deref for Stack {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

struct Guard(Child);

impl Guard {
    fn spawn(spec: &Spec, dir: &Path) -> Result<Self> {
        let log = File::create(dir.join("dev.log"))?;
        let guard = Command::new("sh")
            .args(["-c", GUARD, "sh"])
            .args([dir, &spec.gpuaas])
            .args(spec.arguments())
            .arg("--dir")
            .arg(dir)
            // The client commands of whoever runs this should not find the site.
            .env("XDG_STATE_HOME", dir)
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            // Out of the reach of Ctrl-C, which it must outlast.
            .process_group(0)
            .spawn();
        guard.map(Self).context("cannot run sh")
    }

    fn keep(&mut self) -> io::Result<()> {
        self.0.stdin.as_mut().map_or(Ok(()), |stdin| writeln!(stdin, "keep"))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Waiting closes standard input first.
        let _ = self.0.wait();
    }
}
