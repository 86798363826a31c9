//! Who changed which part of the candidate, and how those parts alone are carried to another tree.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use quick_xml::escape::escape;
use serde::{Deserialize, Serialize};

use super::firewall::Admin;
use super::tree::{Node, Step};

pub const TIME_FORMAT: &str = "%Y/%m/%d %H:%M:%S";

/// An uncommitted change.
#[derive(Clone, Deserialize, Serialize)]
pub struct Mark {
    pub id: u64,
    pub admin: Admin,
    pub path: Vec<Step>,
    /// The node's place among its siblings is part of the change.
    pub moved: bool,
    pub time: DateTime<Utc>,
}

/// The paths at which two trees differ.
pub fn differences(old: &Node, new: &Node) -> Vec<Vec<Step>> {
    let mut found = Vec::new();
    compare(old, new, &mut Vec::new(), &mut found);
    found
}

fn compare(old: &Node, new: &Node, path: &mut Vec<Step>, found: &mut Vec<Vec<Step>>) {
    let mut earlier: HashMap<_, (&Arc<Node>, usize)> =
        old.children.iter().zip(0..).map(|(it, index)| (it.identity(), (it, index))).collect();
    let kept = new.children.iter().filter_map(|child| earlier.get(&child.identity()));
    if old.text != new.text || !kept.map(|(_, index)| index).is_sorted() {
        return found.push(path.clone());
    }
    for child in &new.children {
        let before = earlier.remove(&child.identity()).map(|(it, _)| it);
        if before == Some(child) {
            continue;
        }
        path.push(child.step());
        match before {
            Some(before) if before.uuid == child.uuid => compare(before, child, path, found),
            // A container is nobody's: another administrator's objects may go into it next.
            None if child.key().is_none() && !child.children.is_empty() => {
                compare(&Node::default(), child, path, found);
            }
            _ => found.push(path.clone()),
        }
        path.pop();
    }
    let gone = old.children.iter().filter(|it| earlier.contains_key(&it.identity()));
    found.extend(gone.map(|it| [path.as_slice(), &[it.step()]].concat()));
}

/// `target`, with the marked parts as `source` has them.
pub fn graft(target: &Node, source: &Node, marks: &[Mark]) -> Node {
    let mut grafted = target.clone();
    let mut marks = Vec::from_iter(marks);
    // In the source's order, each node finds its predecessor already in place.
    marks.sort_by_cached_key(|mark| {
        let depths = 0..mark.path.len();
        Vec::from_iter(depths.map(|at| source.at(&mark.path[..at])?.position(&mark.path[at])))
    });
    for mark in marks {
        match source.at(&mark.path) {
            Some(_) if mark.path.is_empty() => grafted = source.clone(),
            Some(_) => copy(&mut grafted, source, &mark.path, mark.moved),
            None => erase(&mut grafted, source, &mark.path),
        }
    }
    grafted
}

fn copy(target: &mut Node, source: &Node, path: &[Step], moved: bool) {
    let Some((last, parent)) = path.split_last() else { return };
    let Some((from, index)) = source.at(parent).and_then(|it| Some((it, it.position(last)?)))
    else {
        return;
    };
    let (node, into) = (from.children[index].clone(), target.ensure(parent));
    match into.position(last) {
        Some(at) if !moved && into.children[at].uuid == node.uuid => into.children[at] = node,
        at => {
            if let Some(at) = at {
                into.children.remove(at);
            }
            let mut before = from.children[..index].iter().rev();
            let after = before.find_map(|sibling| into.position(&sibling.step()));
            into.children.insert(after.map_or(0, |at| at + 1), node);
        }
    }
}

/// Also takes the containers that existed only to hold the node.
fn erase(target: &mut Node, source: &Node, path: &[Step]) {
    target.remove(path);
    for parent in (1..path.len()).rev().map(|depth| &path[..depth]) {
        if source.at(parent).is_none() && target.at(parent).is_some_and(|it| it.children.is_empty())
        {
            target.remove(parent);
        }
    }
}

/// Writes the node at `path` as `get` does: whatever is above or below a change names its author.
pub fn annotate(xml: &mut String, node: &Node, path: &[Step], marks: &[&Mark]) {
    let related = |mark: &&Mark| mark.path.iter().zip(path).all(|(its, ours)| its == ours);
    let marks = Vec::from_iter(marks.iter().copied().filter(related));
    let Some(Mark { id, admin, time, .. }) = marks.last() else {
        return xml.push_str(&node.xml());
    };
    let (admin, time) = (escape(&admin.0), time.format(TIME_FORMAT));
    let attributes = format!(r#" admin="{admin}" dirtyId="{id}" time="{time}""#);
    node.write(xml, &attributes, |xml, child| {
        annotate(xml, child, &[path, &[child.step()]].concat(), &marks);
    });
}
