//! `gpuaas node shell`.

use std::{
    convert::Infallible,
    io::{IsTerminal, Read, stdin, stdout},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use client::terminal::{Keyboard, Screen, Shown, Size};
use proto::baremetal::v1::{Agent, CreateTerminalTicketRequest, GetAgentRequest, Node, NodeState};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{Instant, interval_at, sleep},
};

use crate::{
    access::tokens::MARGIN,
    failure::{Exit, ShellExit},
    output,
    session::{Session, permitted},
};

const END_OF_INPUT: u8 = 4;
const AGENT_PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(session: &Session, node: Node) -> Result<()> {
    await_agent(session, &node).await?;
    let ticket = session.send(&CreateTerminalTicketRequest { node_id: node.node_id }).await?;
    let (keyboard, screen) = session.api.terminal(ticket, size()).await?;
    let mut terminate = signal(SignalKind::terminate())?;
    let _raw = RawMode::enter()?;
    // Apart, so that input which the node has yet to take never holds up its output.
    tokio::select! {
        shown = show(screen) => shown,
        Err(error) = type_in(session, keyboard) => Err(error),
        _ = terminate.recv() => bail!(Exit::Failed.because("the terminal was closed by SIGTERM")),
    }
}

/// The agent of a node that has just started may be a moment behind.
async fn await_agent(session: &Session, node: &Node) -> Result<()> {
    if node.state() != NodeState::Active || node.powered_off {
        return Ok(());
    }
    let request = GetAgentRequest { node_id: node.node_id.clone() };
    for attempt in 0..AGENT_PATIENCE.as_secs() {
        let agent: Option<Agent> = permitted(session.api.call(&request).await)?;
        if agent.is_none_or(|agent| agent.connected) {
            break;
        }
        if attempt == 1 {
            output::note("Waiting for the node's agent to connect.");
        }
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

async fn show(mut screen: Screen) -> Result<()> {
    loop {
        match screen.next().await? {
            Shown::Output(bytes) if output::write(&bytes)? => {}
            Shown::Output(_) | Shown::Exit(0) => return Ok(()),
            Shown::Exit(code) => bail!(ShellExit(code.try_into().unwrap_or(u8::MAX))),
            Shown::Closed(why) => {
                bail!(Exit::Unavailable.because(format!("the terminal was closed: {why}")))
            }
        }
    }
}

async fn type_in(session: &Session, mut keyboard: Keyboard) -> Result<Infallible> {
    let (mut keys, mut resized) = (read_keys(), signal(SignalKind::window_change())?);
    let period = MARGIN.to_std()? / 2;
    let mut renewals = interval_at(Instant::now() + period, period);
    let mut token = String::new();
    loop {
        let sent = tokio::select! {
            Some(keys) = keys.recv() => keyboard.write(keys).await,
            _ = resized.recv() => keyboard.resize(size()).await,
            _ = renewals.tick() => match session.target.tokens.current().await {
                Ok(newer) if newer != token => {
                    token = newer;
                    keyboard.renew(&token).await
                }
                // If the token runs out meanwhile, the API closes the terminal and says so.
                _ => Ok(()),
            },
        };
        if sent.is_err() {
            // The screen has the last output, and the reason.
            return std::future::pending().await;
        }
    }
}

/// On a thread of its own, since a read cannot be cancelled and must not delay the exit.
fn read_keys() -> mpsc::Receiver<Vec<u8>> {
    let (sender, keys) = mpsc::channel(1);
    thread::spawn(move || {
        let (mut buffer, mut last) = ([0; 4096], b'\n');
        while let Ok(count @ 1..) = stdin().read(&mut buffer) {
            last = buffer[count - 1];
            sender.blocking_send(buffer[..count].to_vec())?;
        }
        // A shell takes Ctrl-D as the end only at the start of a line.
        let end = if last == b'\n' { vec![END_OF_INPUT] } else { vec![b'\n', END_OF_INPUT] };
        sender.blocking_send(end)
    });
    keys
}

fn size() -> Size {
    let window = termios::tcgetwinsize(stdout()).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
    let (columns, rows) = window.map_or((80, 24), |it| (it.ws_col, it.ws_row));
    Size { columns, rows }
}

/// Passes every key to the node, Ctrl-C included, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Option<Self>> {
        if !stdin().is_terminal() {
            return Ok(None);
        }
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
