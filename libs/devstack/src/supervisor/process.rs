//! What to run, and how to start it so that it cannot outlive this process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, geteuid, getpid, getppid};
use tokio::process::{Child, Command};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

/// An account to run a child under. Only root can choose one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub const NOBODY: Self = Self { uid: 65_534, gid: 65_534 };

    /// The account for a program that refuses to run as root, if we are root.
    pub(crate) fn instead_of_root() -> Option<Self> {
        geteuid().is_root().then_some(Self::NOBODY)
    }
}

/// A named program for the [`Supervisor`](super::Supervisor) to keep running.
#[derive(Clone)]
#[must_use]
pub struct Process {
    pub(super) name: String,
    program: PathBuf,
    log: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, Option<OsString>)>,
    current_dir: Option<PathBuf>,
    user: Option<User>,
    pub(super) stop_signal: Signal,
    orphan_signal: Signal,
}

impl Process {
    /// The child inherits our environment, and appends all its output to `log`.
    pub fn new(
        name: impl Into<String>,
        program: impl Into<PathBuf>,
        log: impl Into<PathBuf>,
    ) -> Self {
        Self {
            name: name.into(),
            program: program.into(),
            log: log.into(),
            args: Vec::new(),
            env: Vec::new(),
            current_dir: None,
            user: None,
            stop_signal: Signal::TERM,
            orphan_signal: Signal::KILL,
        }
    }

    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, key: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((key.into(), Some(value.into())));
        self
    }

    pub fn env_remove(mut self, key: impl Into<OsString>) -> Self {
        self.env.push((key.into(), None));
        self
    }

    /// Entered before the change of [`user`](Self::user), who thus needs no way to reach it.
    pub fn current_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.current_dir = Some(dir.into());
        self
    }

    pub fn user(mut self, user: impl Into<Option<User>>) -> Self {
        self.user = user.into();
        self
    }

    /// The signal that asks for a graceful stop, in place of SIGTERM.
    pub fn stop_signal(mut self, signal: Signal) -> Self {
        self.stop_signal = signal;
        self
    }

    /// The signal that ends the child when this process dies, in place of SIGKILL.
    pub(crate) fn orphan_signal(mut self, signal: Signal) -> Self {
        self.orphan_signal = signal;
        self
    }

    /// Runs the program once, to its end.
    pub(crate) async fn run(&self) -> Result<()> {
        let status = self.spawn().await?.wait().await?;
        if status.success() { Ok(()) } else { Err(self.failure(&format!("failed ({status})"))) }
    }

    pub(super) async fn spawn(&self) -> Result<Child> {
        spawn_from_lasting_thread(self.command()?)
            .await
            .with_context(|| format!("cannot run {} ({})", self.name, self.program.display()))
    }

    /// An error that says `what` the child did, and quotes the end of its log.
    pub(super) fn failure(&self, what: &str) -> anyhow::Error {
        let tail = self.log_tail().unwrap_or_else(|error| format!("(unreadable: {error})"));
        anyhow!("{} {what}. The end of {}:\n{tail}", self.name, self.log.display())
    }

    fn command(&self) -> Result<Command> {
        let log = self.open_log().with_context(|| format!("cannot open {}", self.log.display()))?;
        let mut command = Command::new(&self.program);
        command.args(&self.args).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // A group of its own keeps Ctrl-C away, so that we decide the order of the shutdown.
        command.process_group(0).kill_on_drop(true);
        for (key, value) in &self.env {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        if let Some(dir) = &self.current_dir {
            command.current_dir(dir);
        }
        let (user, signal, parent) = (self.user, self.orphan_signal, getpid());
        // SAFETY: the hook only makes system calls; it neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || before_exec(user, signal, parent));
        }
        Ok(command)
    }

    fn open_log(&self) -> io::Result<File> {
        if let Some(dir) = self.log.parent() {
            fs::create_dir_all(dir)?;
        }
        File::options().create(true).append(true).open(&self.log)
    }

    fn log_tail(&self) -> io::Result<String> {
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(8192)))?;
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        Ok(lines[lines.len().saturating_sub(20)..].join("\n"))
    }
}

/// Runs in the child, between fork and exec.
#[cfg(target_os = "linux")]
fn before_exec(user: Option<User>, orphan_signal: Signal, parent: Pid) -> io::Result<()> {
    use rustix::process::{Gid, Uid, set_parent_process_death_signal};
    use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

    if let Some(user) = user {
        set_thread_groups(&[])?;
        set_thread_gid(Gid::from_raw(user.gid))?;
        set_thread_uid(Uid::from_raw(user.uid))?;
    }
    // Only now, because a change of user clears it.
    set_parent_process_death_signal(Some(orphan_signal))?;
    // The parent may have died before the signal was armed.
    if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
}

#[cfg(not(target_os = "linux"))]
fn before_exec(_: Option<User>, _: Signal, _: Pid) -> io::Result<()> {
    Err(io::Error::from_raw_os_error(rustix::io::Errno::NOTSUP.raw_os_error()))
}

/// The kernel sends the parent-death signal when the *thread* that forked ends, and a runtime's
/// threads come and go. So every child is forked by one thread that lasts as long as the process.
async fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Request = (Command, Handle, oneshot::Sender<io::Result<Child>>);

    static SPAWNER: LazyLock<mpsc::UnboundedSender<Request>> = LazyLock::new(|| {
        let (sender, mut requests) = mpsc::unbounded_channel::<Request>();
        std::thread::spawn(move || {
            while let Some((mut command, runtime, reply)) = requests.blocking_recv() {
                let _context = runtime.enter();
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    let (reply, child) = oneshot::channel();
    // A refused request drops `reply`, which the next line reports.
    let _ = SPAWNER.send((command, Handle::current(), reply));
    Ok(child.await.context("the thread that starts children has ended")??)
}
