//! The configuration as a tree. Copies share the branches in which they do not differ.

use std::fmt::{self, Write};
use std::sync::Arc;

use quick_xml::escape::escape;
use quick_xml::events::Event;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::reply::{Code, Failure};

pub const MAX_DEPTH: usize = 32;

#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Node {
    pub tag: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The server gives one to each rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Uuid>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Arc<Node>>,
}

/// What tells a node from its siblings: its tag, and an entry's name or a member's text.
#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub struct Step {
    pub tag: String,
    pub key: Option<String>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key.as_ref().unwrap_or(&self.tag))
    }
}

/// Parses XML that is not so deep as to exhaust the stack.
pub fn document(xml: &str) -> Result<roxmltree::Document<'_>, Failure> {
    let malformed = || Failure::new(Code::Malformed, "Malformed Request");
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut depth = 0_usize;
    while depth <= MAX_DEPTH {
        match reader.read_event().map_err(|_| malformed())? {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Eof => return roxmltree::Document::parse(xml).map_err(|_| malformed()),
            _ => {}
        }
    }
    Err(malformed())
}

impl Node {
    pub fn parse(xml: &str) -> Result<Self, Failure> {
        Ok(Self::from_element(document(xml)?.root_element()))
    }

    /// Any attribute but the name is the server's, and is dropped.
    pub fn from_element(element: roxmltree::Node<'_, '_>) -> Self {
        let texts = element.children().filter(|it| it.is_text()).filter_map(|it| it.text());
        let children = element.children().filter(|it| it.is_element());
        Self {
            tag: element.tag_name().name().to_owned(),
            name: element.attribute("name").map(str::to_owned),
            uuid: None,
            text: texts.collect::<String>().trim().to_owned(),
            children: children.map(|child| Arc::new(Self::from_element(child))).collect(),
        }
    }

    pub fn key(&self) -> Option<&str> {
        if self.tag == "member" { Some(&self.text) } else { self.name.as_deref() }
    }

    /// Its key, or else its tag.
    pub fn label(&self) -> &str {
        self.key().unwrap_or(&self.tag)
    }

    pub fn identity(&self) -> (&str, Option<&str>) {
        (&self.tag, self.key())
    }

    pub fn step(&self) -> Step {
        Step { tag: self.tag.clone(), key: self.key().map(str::to_owned) }
    }

    pub fn position(&self, step: &Step) -> Option<usize> {
        self.children.iter().position(|it| it.tag == step.tag && it.key() == step.key.as_deref())
    }

    pub fn at(&self, path: &[Step]) -> Option<&Self> {
        path.iter().try_fold(self, |node, step| Some(&*node.children[node.position(step)?]))
    }

    /// The node at `path`, which is created along with whatever leads to it.
    pub fn ensure(&mut self, path: &[Step]) -> &mut Self {
        path.iter().fold(self, |node, step| {
            let index = node.position(step).unwrap_or_else(|| {
                let mut child = Self { tag: step.tag.clone(), ..Self::default() };
                if step.tag == "member" {
                    child.text = step.key.clone().unwrap_or_default();
                } else {
                    child.name.clone_from(&step.key);
                }
                node.children.push(Arc::new(child));
                node.children.len() - 1
            });
            Arc::make_mut(&mut node.children[index])
        })
    }

    pub fn remove(&mut self, path: &[Step]) -> Option<Arc<Self>> {
        let (last, parent) = path.split_last()?;
        let index = self.at(parent)?.position(last)?;
        Some(self.ensure(parent).children.remove(index))
    }

    /// The first node down a path of tags, such as `nexthop/next-vr`.
    pub fn find(&self, tags: &str) -> Option<&Self> {
        tags.split('/').try_fold(self, |node, tag| {
            node.children.iter().map(|it| &**it).find(|it| it.tag == tag)
        })
    }

    pub fn value(&self, tags: &str) -> Option<&str> {
        self.find(tags).map(|node| node.text.as_str())
    }

    /// The children of the node at `tags`.
    pub fn list<'a>(&'a self, tags: &str) -> impl Iterator<Item = &'a Self> + use<'a> {
        self.find(tags).into_iter().flat_map(|node| &node.children).map(|child| &**child)
    }

    /// The names of its entries, or the texts of its members.
    pub fn keys<'a>(&'a self, tags: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.list(tags).filter_map(Self::key)
    }

    pub fn xml(&self) -> String {
        let mut xml = String::new();
        self.write(&mut xml, "", |xml, child| xml.push_str(&child.xml()));
        xml
    }

    /// Writes the element with further `attributes`, and leaves each child to `inner`.
    pub fn write(&self, xml: &mut String, attributes: &str, inner: impl Fn(&mut String, &Self)) {
        // Writing to a string cannot fail.
        let _ = write!(xml, "<{}", self.tag);
        if let Some(name) = &self.name {
            let _ = write!(xml, r#" name="{}""#, escape(name));
        }
        if let Some(uuid) = self.uuid {
            let _ = write!(xml, r#" uuid="{uuid}""#);
        }
        xml.push_str(attributes);
        if self.text.is_empty() && self.children.is_empty() {
            return xml.push_str("/>");
        }
        let _ = write!(xml, ">{}", escape(&self.text));
        self.children.iter().for_each(|child| inner(xml, child));
        let _ = write!(xml, "</{}>", self.tag);
    }
}
