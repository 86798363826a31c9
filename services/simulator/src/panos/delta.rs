//! One tree in terms of an earlier one, so that the journal grows with the change alone.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tree::Node;

/// Children of a node.
#[derive(Deserialize, Serialize)]
pub enum Delta {
    /// These of the earlier ones, from the first index up to the second.
    Kept(usize, usize),
    /// This earlier one, with other children.
    Changed(usize, Vec<Delta>),
    New(Arc<Node>),
}

/// The children of `new`, in terms of those of `old`.
pub fn between(old: &Node, new: &Node) -> Vec<Delta> {
    let indices: HashMap<_, _> = old.children.iter().map(|it| it.identity()).zip(0..).collect();
    let mut deltas = Vec::new();
    for child in &new.children {
        let earlier = indices.get(&child.identity()).map(|&index| (index, &old.children[index]));
        match (earlier, deltas.last_mut()) {
            (Some((index, it)), Some(Delta::Kept(_, end))) if *end == index && it == child => {
                *end += 1;
            }
            (Some((index, it)), _) if it == child => deltas.push(Delta::Kept(index, index + 1)),
            (Some((index, it)), _) if (it.uuid, &it.text) == (child.uuid, &child.text) => {
                deltas.push(Delta::Changed(index, between(it, child)));
            }
            _ => deltas.push(Delta::New(child.clone())),
        }
    }
    deltas
}

pub fn apply(old: &Node, deltas: Vec<Delta>) -> Node {
    let mut children = Vec::new();
    for delta in deltas {
        match delta {
            Delta::Kept(start, end) => {
                children.extend_from_slice(old.children.get(start..end).unwrap_or_default());
            }
            Delta::Changed(index, deltas) => {
                children.extend(old.children.get(index).map(|it| Arc::new(apply(it, deltas))));
            }
            Delta::New(child) => children.push(child),
        }
    }
    Node { children, ..old.clone() }
}
