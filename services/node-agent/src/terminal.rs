//! A login shell on a pseudo-terminal.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use agent::{Shown, Size};
use pty_process::{Command, OwnedReadPty, OwnedWritePty};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::users::User;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A job in the background may keep the terminal open after the shell has ended.
const LAST_OUTPUT: Duration = Duration::from_millis(200);

pub struct Screen {
    output: OwnedReadPty,
    shell: Child,
}

pub struct Keyboard(OwnedWritePty);

pub async fn open(name: &str, size: Size) -> io::Result<(Screen, Keyboard)> {
    let user = User::find(name).await?;
    let command = if user.uid == rustix::process::geteuid().as_raw() {
        Command::new(&user.shell).arg("-l")
    } else {
        // Through PAM, for the user's groups and limits, and a session outside the agent's own unit.
        Command::new("runuser").args(["--login", name])
    };
    let (pty, tty) = pty_process::open().map_err(io::Error::other)?;
    let (output, input) = pty.into_split();
    let mut keyboard = Keyboard(input);
    agent::Keyboard::resize(&mut keyboard, size)?;
    let command = (command.env_clear().env("HOME", &user.home).env("SHELL", &user.shell))
        .envs([("USER", name), ("LOGNAME", name), ("TERM", "xterm-256color"), ("PATH", PATH)])
        .current_dir(if user.home.is_dir() {
            &user.home
        } else {
            "/".as_ref() as &std::path::Path
        });
    Ok((Screen { output, shell: command.spawn(tty).map_err(io::Error::other)? }, keyboard))
}

impl agent::Screen for Screen {
    async fn next(&mut self) -> io::Result<Shown> {
        let mut bytes = vec![0; 8 << 10];
        let ended = async {
            let _ = self.shell.wait().await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        let read = tokio::select! {
            biased;
            // Linux ends a terminal's output with an error.
            read = self.output.read(&mut bytes) => read.unwrap_or(0),
            () = ended => 0,
        };
        if read > 0 {
            bytes.truncate(read);
            return Ok(Shown::Output(bytes));
        }
        let status = self.shell.wait().await?;
        Ok(Shown::Exit(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))))
    }
}

impl agent::Keyboard for Keyboard {
    async fn write(&mut self, input: &[u8]) -> io::Result<()> {
        self.0.write_all(input).await
    }

    fn resize(&mut self, Size { columns, rows }: Size) -> io::Result<()> {
        self.0.resize(pty_process::Size::new(rows, columns)).map_err(io::Error::other)
    }
}
