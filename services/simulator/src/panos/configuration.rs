//! `type=config`: reads, edits and batches of edits.

use super::api::Call;
use super::candidate::{Candidate, Editor};
use super::edit::Edit;
use super::jobs::Staged;
use super::marks;
use super::operations::commit_in_progress;
use super::reply::{Code, Failure, Reply};
use super::tree::{self, Node};
use super::xpath::XPath;
use crate::faults::Device;
use crate::world::World;

pub fn answer(call: &Call<'_>) -> Result<Reply, Failure> {
    let action = call.required("action")?;
    let mut world = match action {
        "get" => return get(call),
        "show" => return show(call),
        _ => call.write()?,
    };
    // Edits go to a copy, so that a batch takes effect whole or not at all.
    let mut candidate = world.panos.candidate.clone();
    let reply = if action == "multi-config" {
        batch(call, &world, &mut candidate)?
    } else {
        let element = Node::parse(&format!("<a>{}</a>", call.get("element").unwrap_or_default()))?;
        let edit = Edit::parse(action, |name| call.get(name), element.children)?;
        candidate.edit(&editor(call, &world), &edit)?
    };
    if reply.succeeded {
        world.panos.candidate = candidate;
        world.panos.settle();
    }
    Ok(reply)
}

fn editor<'a>(call: &'a Call<'_>, world: &'a World) -> Editor<'a> {
    Editor {
        admin: &call.admin,
        locks: &world.panos.status.locks,
        rejects_additions: world.faults.rejects(Device::Panos),
        last_committing: world.panos.staged.as_ref().map_or(0, Staged::last_mark),
    }
}

fn get(call: &Call<'_>) -> Result<Reply, Failure> {
    let xpath = XPath::parse(call.required("xpath")?)?;
    let Candidate { config, marks } = call.site.read().panos.candidate.clone();
    let (found, marks) = (xpath.select(&config), Vec::from_iter(&marks));
    let mut xml = String::new();
    for (path, node) in &found {
        if xpath.names_only {
            let name = node.name.clone();
            xml += &Node { tag: node.tag.clone(), name, ..Node::default() }.xml();
        } else {
            marks::annotate(&mut xml, node, path, &marks);
        }
    }
    Ok(match found.len() {
        0 => Reply::success(7, "<result/>"),
        n => Reply::success(19, format!(r#"<result total-count="{n}" count="{n}">{xml}</result>"#)),
    })
}

fn show(call: &Call<'_>) -> Result<Reply, Failure> {
    let xpath = XPath::parse(call.get("xpath").unwrap_or("/config"))?;
    let running = call.site.read().panos.running().clone();
    match xpath.select(&running).as_slice() {
        [(_, node)] if !xpath.names_only => Ok(Reply::result(node.xml())),
        [] => Err(Failure::uncoded("No such node")),
        _ => Err(Failure::new(Code::NotUnique, "The XPath must select exactly one node")),
    }
}

/// Stops at the first failure, which is then the last of the nested replies.
fn batch(call: &Call<'_>, world: &World, candidate: &mut Candidate) -> Result<Reply, Failure> {
    let document = tree::document(call.required("element")?)?;
    if !document.root_element().has_tag_name("multi-configure-request") {
        return Err(Failure::new(Code::Malformed, "Malformed Request"));
    }
    if call.get("strict-transactional") == Some("yes") {
        if world.panos.staged.is_some() {
            return Err(commit_in_progress());
        }
        candidate.revert(world.panos.running(), Some(std::slice::from_ref(&call.admin)))?;
    }
    let editor = editor(call, world);
    let mut whole = Reply::success(20, "");
    for request in document.root_element().children().filter(|it| it.is_element()) {
        let Node { tag: action, children, .. } = Node::from_element(request);
        let edit = Edit::parse(&action, |name| request.attribute(name), children);
        let reply = edit.and_then(|it| candidate.edit(&editor, &it)).unwrap_or_else(Reply::from);
        whole.body += &reply.xml(request.attribute("id"));
        if !reply.succeeded {
            return Ok(Reply { body: whole.body, ..reply });
        }
    }
    Ok(whole)
}
