//! The programs and files that the tasks of clusters and apps use.

use std::io::{self, SeekFrom};
use std::path::Path;

use agent::cluster::{Command, Output, System};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

use crate::linux::{Linux, write_private};
use crate::program;

impl System for Linux {
    async fn execute(
        &self,
        Command { program, arguments, input, limit }: &Command,
    ) -> io::Result<Output> {
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        let output = program::feed(program.into(), &arguments, input, *limit).await?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output {
            success: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    fn apps_home(&self) -> String {
        self.state.with_file_name("apps").display().to_string()
    }

    async fn write_file(&self, path: &str, text: &str) -> io::Result<()> {
        write_private(Path::new(path), text).await
    }

    async fn read_file(&self, path: &str, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(path).await?, Vec::new());
        file.seek(SeekFrom::Start(offset)).await?;
        file.take(length as u64).read_to_end(&mut bytes).await.map(|_| bytes)
    }
}
