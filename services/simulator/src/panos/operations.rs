//! `type=op` and `type=commit`.

use super::api::Call;
use super::firewall::{Peer, Settings};
use super::jobs;
use super::locks::{Kind, Lock, Scope};
use super::reply::{Code, Failure, Reply, elements};
use super::tree::Node;

fn invalid_command() -> Failure {
    Failure::new(Code::InvalidCommand, "Invalid command")
}

pub fn commit_in_progress() -> Failure {
    Failure::uncoded("A commit is in progress. Please try again later")
}

/// A misspelt `partial` must not turn into a commit, or a revert, of everyone's changes.
fn check_scope(command: &Node, others: &[&str]) -> Result<(), Failure> {
    let is_known = |node: &Node| match node.tag.as_str() {
        "partial" => node.children.iter().all(|it| it.tag == "admin" && !it.children.is_empty()),
        tag => others.contains(&tag),
    };
    command.children.iter().all(|it| is_known(it)).then_some(()).ok_or_else(invalid_command)
}

pub fn commit(call: &Call<'_>) -> Result<Reply, Failure> {
    let mut world = call.write()?;
    let mut command = Node::parse(call.required("cmd")?)?;
    if command.tag != "commit" || call.get("action").is_some_and(|action| action != "partial") {
        return Err(invalid_command());
    }
    if let Some(index) = command.children.iter().position(|it| it.tag == "partial") {
        let partial = std::sync::Arc::make_mut(&mut command.children[index]);
        partial.children.retain(|it| it.tag != "description");
    }
    check_scope(&command, &["description"])?;
    jobs::enqueue(call.site, &mut world.panos, &call.admin, jobs::partial_admins(&command))
}

pub fn answer(call: &Call<'_>) -> Result<Reply, Failure> {
    let command = Node::parse(call.required("cmd")?)?;
    // A command is a chain of elements, like the words of a command line.
    let chain = std::iter::successors(Some(&command), |node| node.children.first().map(|it| &**it));
    let words = Vec::from_iter(chain.map(|node| node.tag.as_str()));
    match words.as_slice() {
        ["request", "config-lock", verb, ..] => lock(call, Kind::Config, verb, &command),
        ["request", "commit-lock", verb, ..] => lock(call, Kind::Commit, verb, &command),
        ["revert", "config", ..] => revert(call, command.find("config").unwrap_or(&command)),
        _ => read(call, &words, &command),
    }
}

fn read(call: &Call<'_>, words: &[&str], command: &Node) -> Result<Reply, Failure> {
    let world = call.site.read();
    let firewall = &world.panos;
    Ok(match words {
        ["show", "system", "info"] => system_info(call.peer, &firewall.status.settings),
        ["show", "high-availability", "state" | "all"] => {
            let state = |peer| if peer == firewall.status.active { "active" } else { "passive" };
            Reply::result(format!(
                "<enabled>yes</enabled><group><mode>Active-Passive</mode>\
                 <local-info><state>{}</state></local-info><peer-info><state>{}</state></peer-info>\
                 <running-sync>synchronized</running-sync></group>",
                state(call.peer),
                state(call.peer.other()),
            ))
        }
        ["show", "jobs", "id"] => jobs::show(firewall, command.value("jobs/id").unwrap_or(""))?,
        ["show", "jobs", "all"] => jobs::show_all(firewall),
        ["show", "config-locks", ..] => Reply::result(firewall.status.locks.xml(Kind::Config)),
        ["show", "commit-locks", ..] => Reply::result(firewall.status.locks.xml(Kind::Commit)),
        ["check", "pending-changes"] => {
            Reply::result(if firewall.candidate.marks.is_empty() { "no" } else { "yes" })
        }
        _ => return Err(invalid_command()),
    })
}

fn system_info(peer: Peer, settings: &Settings) -> Reply {
    let number = if peer == Peer::First { 1 } else { 2 };
    let fields = elements(&[
        ("hostname", &format!("firewall-{number}")),
        ("model", "PA-5430"),
        ("serial", &format!("00000000000{number}")),
        ("sw-version", &settings.version),
        ("app-version", "8800-8500"),
        ("multi-vsys", "off"),
        ("advanced-routing", if settings.advanced_routing { "on" } else { "off" }),
        ("operational-mode", "normal"),
    ]);
    Reply::result(format!("<system>{fields}</system>"))
}

fn lock(call: &Call<'_>, kind: Kind, verb: &str, command: &Node) -> Result<Reply, Failure> {
    let mut world = call.write()?;
    let scope = call.get("vsys").map_or(Ok(Scope::Shared), str::parse);
    let scope = scope.map_err(|_| Failure::new(Code::BadRequest, "Illegal value for vsys"))?;
    let locks = &mut world.panos.status.locks;
    match verb {
        "add" => {
            let comment = command.value(&format!("{kind}-lock/add/comment")).unwrap_or_default();
            locks.add(Lock { kind, scope, admin: call.admin.clone(), comment: comment.into() })?;
            Ok(Reply::result(format!("Successfully acquired {kind} lock for scope {scope}")))
        }
        "remove" => {
            locks.remove(kind, scope, &call.admin)?;
            Ok(Reply::result(format!("Successfully released {kind} lock for scope {scope}")))
        }
        _ => Err(invalid_command()),
    }
}

fn revert(call: &Call<'_>, command: &Node) -> Result<Reply, Failure> {
    let mut world = call.write()?;
    check_scope(command, &[])?;
    let firewall = &mut world.panos;
    firewall.status.locks.admit_edit(&call.admin, &[])?;
    if firewall.staged.is_some() {
        return Err(commit_in_progress());
    }
    let running = firewall.running().clone();
    firewall.candidate.revert(&running, jobs::partial_admins(command).as_deref())?;
    firewall.settle();
    Ok(Reply::result("<msg><line>All changes were reverted from configuration</line></msg>"))
}
