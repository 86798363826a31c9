//! A terminal with a toy shell, all in memory. It runs no program.

use std::io::{self, ErrorKind};

use agent::{Shown, Size};
use tokio::sync::mpsc;

use crate::inventory::{GPU_MODEL, MachineId};

/// As in Linux's line discipline.
const LONGEST_LINE: usize = 4095;
const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;
const DELETE: u8 = 127;
const HELP: &str = "This machine is simulated. Its shell knows: echo, exit, help, hostname, \
                    nvidia-smi, seq, stty size, whoami.";

pub struct Screen {
    prompt: Option<String>,
    shown: mpsc::Receiver<Shown>,
}

pub struct Keyboard {
    user: String,
    machine: MachineId,
    size: Size,
    line: Vec<u8>,
    screen: mpsc::Sender<Shown>,
}

pub fn open(user: &str, machine: MachineId, size: Size) -> (Screen, Keyboard) {
    let (screen, shown) = mpsc::channel(4);
    let keyboard = Keyboard { user: user.into(), machine, size, line: Vec::new(), screen };
    (Screen { prompt: Some(keyboard.prompt()), shown }, keyboard)
}

impl agent::Screen for Screen {
    async fn next(&mut self) -> io::Result<Shown> {
        match self.prompt.take() {
            Some(prompt) => Ok(Shown::Output(prompt.into())),
            None => self.shown.recv().await.ok_or_else(|| ErrorKind::BrokenPipe.into()),
        }
    }
}

impl agent::Keyboard for Keyboard {
    async fn write(&mut self, input: &[u8]) -> io::Result<()> {
        let mut echo = Vec::new();
        for &key in input {
            match key {
                b'\r' | b'\n' => {
                    echo.extend(b"\r\n");
                    self.print(std::mem::take(&mut echo)).await?;
                    let line = std::mem::take(&mut self.line);
                    self.execute(&String::from_utf8_lossy(&line)).await?;
                    echo.extend(self.prompt().bytes());
                }
                CTRL_C => {
                    self.line.clear();
                    echo.extend(format!("^C\r\n{}", self.prompt()).bytes());
                }
                CTRL_D if self.line.is_empty() => return self.show(Shown::Exit(0)).await,
                DELETE if self.line.pop().is_some() => echo.extend(b"\x08 \x08"),
                _ if key.is_ascii_control() || self.line.len() == LONGEST_LINE => {}
                _ => {
                    self.line.push(key);
                    echo.push(key);
                }
            }
        }
        self.print(echo).await
    }

    fn resize(&mut self, size: Size) -> io::Result<()> {
        self.size = size;
        Ok(())
    }
}

impl Keyboard {
    fn prompt(&self) -> String {
        format!("{}@{}:~$ ", self.user, self.machine.hostname())
    }

    async fn execute(&self, line: &str) -> io::Result<()> {
        let words = shlex::split(line).unwrap_or_default();
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ["echo", ref words @ ..] => self.print_lines([words.join(" ")]).await,
            ["exit"] => self.show(Shown::Exit(0)).await,
            ["exit", code] => self.show(Shown::Exit(code.parse::<u8>().unwrap_or(2).into())).await,
            ["help"] => self.print_lines([HELP.into()]).await,
            ["hostname"] => self.print_lines([self.machine.hostname()]).await,
            ["nvidia-smi", ..] => {
                let gpus = self.machine.gpu_uuids().enumerate();
                let lines = gpus.map(|(n, uuid)| format!("GPU {n}: {GPU_MODEL} (UUID: {uuid})"));
                self.print_lines(lines).await
            }
            ["seq", last] => {
                self.print_lines((1..=last.parse().unwrap_or(0_u32)).map(|n| n.to_string())).await
            }
            ["stty", "size"] => {
                self.print_lines([format!("{} {}", self.size.rows, self.size.columns)]).await
            }
            ["whoami"] => self.print_lines([self.user.clone()]).await,
            [program, ..] => self.print_lines([format!("{program}: command not found")]).await,
        }
    }

    async fn print_lines(&self, lines: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut chunk = Vec::new();
        for line in lines {
            chunk.extend(line.bytes().chain(*b"\r\n"));
            if chunk.len() > LONGEST_LINE {
                self.print(std::mem::take(&mut chunk)).await?;
            }
        }
        self.print(chunk).await
    }

    async fn print(&self, bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() { Ok(()) } else { self.show(Shown::Output(bytes)).await }
    }

    async fn show(&self, shown: Shown) -> io::Result<()> {
        self.screen.send(shown).await.map_err(|_| ErrorKind::BrokenPipe.into())
    }
}
