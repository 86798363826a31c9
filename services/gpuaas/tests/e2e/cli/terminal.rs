use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Child,
    time::timeout,
};

use super::{PATIENCE, User};
use crate::harness::BINARY;

struct Terminal {
    pty: pty_process::Pty,
    child: Child,
    screen: String,
}

impl Terminal {
    fn open(user: &User, line: &str) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(pty_process::Size::new(30, 200)).unwrap();
        let command = pty_process::Command::new(BINARY).env_clear().envs(&user.env);
        let command = command.env("TERM", "xterm").args(line.split(' ')).kill_on_drop(true);
        Self { child: command.spawn(pts).unwrap(), pty, screen: String::new() }
    }

    /// Returns whether there may be more.
    async fn read(&mut self) -> bool {
        let mut buffer = [0; 4096];
        let count = timeout(PATIENCE, self.pty.read(&mut buffer)).await.unwrap().unwrap_or(0);
        self.screen += &String::from_utf8_lossy(&buffer[..count]);
        count > 0
    }

    async fn answer(mut self, prompt: &str, keys: &str) -> Self {
        while !self.screen.contains(prompt) {
            assert!(self.read().await, "{prompt:?} is not in {:?}", self.screen);
        }
        self.pty.write_all(keys.as_bytes()).await.unwrap();
        self
    }

    async fn ends(mut self, code: i32) -> String {
        while self.read().await {}
        assert_eq!(self.child.wait().await.unwrap().code(), Some(code), "{}", self.screen);
        self.screen
    }
}

#[tokio::test]
async fn at_a_terminal_it_asks_colours_and_passes_every_key_to_a_shell() {
    let (_site, tenant, user) = User::of_new_tenant("cli-terminal", json!({})).await;
    let order = || Terminal::open(&user, "node order h100-8 --name train");
    let declined = order().answer("Place the order? [Y/n]", "n\n").await.ends(9).await;
    assert!(declined.find("USD an hour").unwrap() < declined.find("Place").unwrap());
    assert_eq!(tenant.nodes().await.len(), 0);
    let ordered = order().answer("[Y/n]", "\n").await.ends(0).await;
    assert!(ordered.contains("\u{1b}[32mACTIVE"), "{ordered:?}");

    // Ctrl-C would end the command itself, were the terminal not raw.
    let shell =
        Terminal::open(&user, "node shell train").answer("$ ", "typo\u{3}stty size\r").await;
    shell.answer("30 200", "\u{4}").await.ends(0).await;

    let user = user.with("NO_COLOR", "1");
    let listed = Terminal::open(&user, "node list").ends(0).await;
    assert!(listed.contains("ACTIVE") && !listed.contains('\u{1b}'), "{listed:?}");

    let release = || Terminal::open(&user, "node release train");
    release().answer("erase its disks? [y/N]", "\n").await.ends(9).await;
    assert_eq!(tenant.nodes().await[0]["state"], "ACTIVE");
    release().answer("[y/N]", "y\n").await.ends(0).await;
    tenant.assert_holds_nothing().await;
}
