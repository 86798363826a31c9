//! A piece of the firewall's configuration, in the one form that is both written and compared.

use std::fmt;

use quick_xml::escape::escape;
use roxmltree::Node;

/// Of its attributes only `name` is kept: the firewall adds others, such as `uuid`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    tag: String,
    name: Option<String>,
    text: String,
    children: Vec<Element>,
}

impl Element {
    pub fn entry(name: impl ToString, children: impl IntoIterator<Item = Self>) -> Self {
        Self { name: Some(name.to_string()), ..Self::node("entry", children) }
    }

    /// `path` is one tag, or several within each other: `protocol/tcp`.
    pub fn node(path: &str, children: impl IntoIterator<Item = Self>) -> Self {
        Self::nested(path, Self { children: children.into_iter().collect(), ..Self::default() })
    }

    pub fn leaf(path: &str, text: impl ToString) -> Self {
        Self::nested(path, Self { text: text.to_string(), ..Self::default() })
    }

    pub fn members(path: &str, members: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::node(path, members.into_iter().map(|member| Self::leaf("member", member)))
    }

    fn nested(path: &str, innermost: Self) -> Self {
        match path.split_once('/') {
            Some((tag, rest)) => Self::node(tag, [Self::nested(rest, innermost)]),
            None => Self { tag: path.to_owned(), ..innermost },
        }
    }

    pub(super) fn read(node: Node) -> Self {
        let text = node.children().filter(Node::is_text).filter_map(|child| child.text());
        Self {
            tag: node.tag_name().name().to_owned(),
            name: node.attribute("name").map(str::to_owned),
            text: text.collect::<String>().trim().to_owned(),
            children: node.children().filter(Node::is_element).map(Self::read).collect(),
        }
    }

    /// What tells it from its siblings: an entry's name, or a member's text.
    pub fn key(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.text)
    }

    pub fn children(&self) -> &[Self] {
        &self.children
    }

    pub fn find(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |at, tag| at.children.iter().find(|it| it.tag == tag))
    }

    /// Empty if there is nothing at `path`.
    pub fn text_at(&self, path: &str) -> &str {
        self.find(path).map_or("", |found| &found.text)
    }

    /// The members or entries below `path`.
    pub fn keys_at(&self, path: &str) -> impl Iterator<Item = &str> {
        self.find(path).into_iter().flat_map(|found| &found.children).map(Self::key)
    }

    /// All of its text, at any depth.
    pub(super) fn words(&self) -> String {
        let parts = [self.text.clone()].into_iter().chain(self.children.iter().map(Self::words));
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// Within an object, order means nothing, and the firewall does not keep it.
    pub fn means_the_same(&self, other: &Self) -> bool {
        self.sorted() == other.sorted()
    }

    fn sorted(&self) -> Self {
        let mut children: Vec<_> = self.children.iter().map(Self::sorted).collect();
        children.sort();
        Self { tag: self.tag.clone(), name: self.name.clone(), text: self.text.clone(), children }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tag, name, text, children } = self;
        match name {
            Some(name) => {
                // In an attribute, these would read back as spaces.
                let name = escape(name).replace('\n', "&#10;").replace('\t', "&#9;");
                write!(f, "<{tag} name=\"{name}\">")?;
            }
            None => write!(f, "<{tag}>")?,
        }
        children.iter().try_for_each(|child| child.fmt(f))?;
        write!(f, "{}</{tag}>", escape(text))
    }
}
