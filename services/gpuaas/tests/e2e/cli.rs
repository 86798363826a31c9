//! The client commands, run as a person or a script would.

mod apply;
mod help;
mod login;
mod manual;
mod nodes;
mod nouns;
mod scripted;
mod terminal;

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    process::{Output, Stdio},
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader, Lines},
    process::{Child, Command},
    time::timeout,
};

use crate::harness::{BINARY, Site, Tenant};

const PATIENCE: Duration = Duration::from_mins(5);

/// Someone with an empty home, who works in it.
struct User {
    home: TempDir,
    env: BTreeMap<&'static str, String>,
}

#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl User {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let at = |folder| home.path().join(folder).display().to_string();
        let env = [("XDG_CONFIG_HOME", at("config")), ("XDG_STATE_HOME", at("state"))].into();
        Self { home, env }
    }

    fn operator(site: &Site) -> Self {
        Self::new().with("GPUAAS_DIR", site.dir.to_str().unwrap())
    }

    /// The administrator of a new tenant on the shared stack, in its project `main`.
    async fn of_new_tenant(id: &str, quota: Value) -> (Site, Tenant, Self) {
        let site = Site::shared().await;
        let tenant = site.onboard(id, quota).await;
        let user = Self::operator(&site).with("GPUAAS_AS", "tenant-administrator");
        (site, tenant, user.with("GPUAAS_TENANT", id).with("GPUAAS_PROJECT", "main"))
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.env.insert(name, value.to_owned());
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.home).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, line: &str) -> Child {
        self.program(BINARY).args(shlex::split(line).unwrap()).spawn().unwrap()
    }

    async fn feed(&self, line: &str, input: &str) -> Ran {
        let mut child = self.start(line);
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        finish(child).await
    }

    async fn run(&self, line: &str) -> Ran {
        finish(self.start(line)).await
    }

    /// Asserts success, and gives standard output.
    async fn ok(&self, line: &str) -> String {
        let ran = self.run(line).await;
        assert_eq!(ran.code, Some(0), "{line}: {ran:#?}");
        ran.out
    }

    async fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} -o json")).await.parse().unwrap()
    }

    /// Asserts success, and that standard output holds each of these.
    async fn sees(&self, line: &str, words: &[&str]) {
        assert_holds(&self.ok(line).await, words);
    }

    /// Asserts this exit code, and that standard error holds `cause`.
    async fn fails(&self, line: &str, code: i32, cause: &str) -> Ran {
        let ran = self.run(line).await;
        assert!(ran.code == Some(code) && ran.err.contains(cause), "{line}: {ran:#?}");
        ran
    }

    /// Repeats a command until its output holds `words`, for what travels as an event.
    async fn awaits(&self, line: &str, words: &[&str]) -> String {
        crate::harness::eventually(&format!("{words:?} from {line}"), || async {
            Some(self.run(line).await.out).filter(|out| words.iter().all(|it| out.contains(it)))
        })
        .await
    }
}

async fn finish(child: Child) -> Ran {
    let Output { status, stdout, stderr } =
        timeout(PATIENCE, child.wait_with_output()).await.unwrap().unwrap();
    let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: status.code(), out, err }
}

/// Reads on to the first line with `words`, and gives what follows them.
async fn after(lines: &mut Lines<BufReader<impl AsyncRead + Unpin>>, words: &str) -> String {
    let mut passed = Vec::new();
    while let Some(line) = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap() {
        match line.split_once(words) {
            Some((_, rest)) => return rest.to_owned(),
            None => passed.push(line),
        }
    }
    panic!("{words:?} is not in {passed:#?}");
}

fn lines<R: AsyncRead>(pipe: &mut Option<R>) -> Lines<BufReader<R>> {
    BufReader::new(pipe.take().unwrap()).lines()
}

#[track_caller]
fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}
