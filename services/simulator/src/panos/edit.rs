//! The four ways to change a configuration.

use std::collections::HashMap;
use std::sync::Arc;

use uuid::Uuid;

use super::layout::{NAT_RULES, SECURITY_RULES};
use super::reply::{Code, Failure};
use super::tree::{Node, Step};
use super::xpath::XPath;

pub enum Edit {
    /// The path is that of the nodes' parent.
    Set(Vec<Step>, Vec<Arc<Node>>),
    Replace(Vec<Step>, Arc<Node>),
    Delete(XPath),
    Move(Vec<Step>, Place),
}

pub enum Place {
    Top,
    Bottom,
    Before(String),
    After(String),
}

pub fn missing_parameter(name: &str) -> Failure {
    Failure::new(Code::BadRequest, format!("Missing value for parameter {name}"))
}

impl Edit {
    /// `parameter` reads the query of a single call, or the attributes of one in a batch.
    pub fn parse<'a>(
        action: &str,
        parameter: impl Fn(&str) -> Option<&'a str>,
        mut nodes: Vec<Arc<Node>>,
    ) -> Result<Self, Failure> {
        let required = |name| parameter(name).ok_or_else(|| missing_parameter(name));
        let xpath = XPath::parse(required("xpath")?)?;
        match action {
            "set" | "edit" if nodes.is_empty() => Err(missing_parameter("element")),
            "set" => Ok(Self::Set(xpath.exact()?, nodes)),
            "edit" => {
                let path = xpath.exact()?;
                let node = nodes.pop().filter(|it| path.last() == Some(&it.step()));
                let node = node.filter(|_| nodes.is_empty());
                let node = node.ok_or_else(|| Failure::invalid("Edit breaks config validity"))?;
                Ok(Self::Replace(path, node))
            }
            "delete" if xpath.names_only => Err(Failure::new(Code::BadXPath, "Bad Xpath")),
            "delete" => Ok(Self::Delete(xpath)),
            "move" => {
                let place = match required("where")? {
                    "top" => Place::Top,
                    "bottom" => Place::Bottom,
                    "before" => Place::Before(required("dst")?.into()),
                    "after" => Place::After(required("dst")?.into()),
                    _ => return Err(Failure::new(Code::BadRequest, "Illegal value for where")),
                };
                Ok(Self::Move(xpath.exact()?, place))
            }
            _ => Err(Failure::new(Code::InvalidCommand, format!("Invalid action {action}"))),
        }
    }

    /// The changed configuration, not yet checked. `None` if there was nothing to delete.
    pub fn apply(&self, before: &Node) -> Result<Option<Node>, Failure> {
        let mut config = before.clone();
        match self {
            Self::Set(path, nodes) => merge(config.ensure(path), nodes),
            Self::Replace(path, node) => *config.ensure(path) = Node::clone(node),
            Self::Delete(xpath) => {
                let selected = xpath.select(before);
                if selected.iter().filter_map(|(path, _)| config.remove(path)).count() == 0 {
                    return Ok(None);
                }
            }
            Self::Move(path, place) => shift(&mut config, path, place)?,
        }
        identify_rules(&mut config, before);
        Ok(Some(config))
    }
}

/// Never removes anything, so a list keeps its old members.
fn merge(into: &mut Node, nodes: &[Arc<Node>]) {
    for node in nodes {
        let target = into.ensure(&[node.step()]);
        target.text.clone_from(&node.text);
        merge(target, &node.children);
    }
}

fn shift(config: &mut Node, path: &[Step], place: &Place) -> Result<(), Failure> {
    let absent = || Failure::new(Code::Absent, "Object doesn't exist");
    let impossible = |why| Failure::new(Code::Impossible, why);
    if config.at(path).ok_or_else(absent)?.uuid.is_none() {
        return Err(impossible("only a rule can be moved"));
    }
    let (last, parent) = path.split_last().ok_or_else(absent)?;
    let list = config.ensure(parent);
    let from = list.position(last).ok_or_else(absent)?;
    let rule = list.children.remove(from);
    let position = |name: &str| {
        let found = list.children.iter().position(|it| it.label() == name);
        found.ok_or_else(|| impossible("the destination is not another rule"))
    };
    let to = match place {
        Place::Top if from == 0 => return Err(impossible("already at the top")),
        Place::Bottom if from == list.children.len() => {
            return Err(impossible("already at the bottom"));
        }
        Place::Top => 0,
        Place::Bottom => list.children.len(),
        Place::Before(name) => position(name)?,
        Place::After(name) => position(name)? + 1,
    };
    list.children.insert(to, rule);
    Ok(())
}

/// Gives each rule a UUID: the one that it had `before`, if it is not new.
pub fn identify_rules(config: &mut Node, before: &Node) {
    for list in [SECURITY_RULES, NAT_RULES] {
        if config.list(list).all(|rule| rule.uuid.is_some()) {
            continue;
        }
        let known: HashMap<_, _> = before.list(list).map(|it| (it.label(), it.uuid)).collect();
        let rules = list.split('/').try_fold(&mut *config, |node, tag| {
            node.children.iter_mut().find(|it| it.tag == tag).map(Arc::make_mut)
        });
        for rule in rules.into_iter().flat_map(|it| &mut it.children).filter(|it| it.uuid.is_none())
        {
            let uuid = known.get(rule.label()).copied().flatten();
            Arc::make_mut(rule).uuid = uuid.or_else(|| Some(Uuid::new_v4()));
        }
    }
}
