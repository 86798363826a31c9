//! Replaces this program with one that has shown that it can reach the control plane.
//!
//! The new one is first run as a child. Only when that has attached does it take our file's place,
//! so a release that is broken never becomes the one that systemd starts.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use agent::Release;
use aws_lc_rs::digest::{Context, SHA256};
use tokio::fs::{self, File};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

/// Set for a program on trial, which then prints [`ATTACHED`] once it is. Every release must.
pub const ON_TRIAL: &str = "GPUAAS_AGENT_ON_TRIAL";
pub const ATTACHED: &str = "attached";
const TRIAL_TIME: Duration = Duration::from_mins(3);

pub struct Installation {
    program: PathBuf,
    pub release: Release,
}

pub struct Download(File);

impl Installation {
    pub fn find() -> io::Result<Self> {
        let program = std::env::current_exe()?;
        let release =
            Release { version: env!("CARGO_PKG_VERSION").into(), sha256: sha256(&program)? };
        Ok(Self { program, release })
    }

    pub async fn start_download(&self) -> io::Result<Download> {
        // A file that is being run cannot be written, but it can be removed.
        let _ = fs::remove_file(self.beside("new")).await;
        File::options()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(self.beside("new"))
            .await
            .map(Download)
    }

    pub async fn kept(&self, release: &Release) -> io::Result<Option<Download>> {
        if sha256(&self.beside("previous"))? != release.sha256 {
            return Ok(None);
        }
        let mut download = self.start_download().await?;
        tokio::io::copy(&mut File::open(self.beside("previous")).await?, &mut download.0).await?;
        Ok(Some(download))
    }

    /// Returns only if the old program stays.
    pub async fn switch_to(&self, Download(mut file): Download) -> io::Error {
        let (new, previous) = (self.beside("new"), self.beside("previous"));
        let install = async {
            file.flush().await?;
            file.sync_all().await?;
            // Closed here and now, or it could not be run.
            drop(file.into_std().await);
            try_out(&new).await?;
            let _ = fs::remove_file(&previous).await;
            fs::hard_link(&self.program, &previous).await?;
            fs::rename(&new, &self.program).await
        };
        if let Err(error) = install.await {
            let _ = fs::remove_file(&new).await;
            return error;
        }
        let error =
            std::process::Command::new(&self.program).args(std::env::args_os().skip(1)).exec();
        fs::rename(&previous, &self.program).await.err().unwrap_or(error)
    }

    fn beside(&self, extension: &str) -> PathBuf {
        self.program.with_added_extension(extension)
    }
}

impl agent::Download for Download {
    async fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.0.write_all(chunk).await
    }
}

async fn try_out(program: &Path) -> io::Result<()> {
    let mut command = Command::new(program);
    command.args(std::env::args_os().skip(1)).env(ON_TRIAL, "1");
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
    let attached = async {
        while let Some(line) = lines.next_line().await? {
            if line == ATTACHED {
                return child.kill().await;
            }
        }
        Err(io::Error::other(format!("it ended with {}", child.wait().await?)))
    };
    let late = |_| io::Error::other(format!("it did not connect within {TRIAL_TIME:?}"));
    tokio::time::timeout(TRIAL_TIME, attached).await.map_err(late)?
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut digest, mut chunk) =
        (std::fs::File::open(path)?, Context::new(&SHA256), [0; 16 << 10]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(digest.finish())),
            read => digest.update(&chunk[..read]),
        }
    }
}
