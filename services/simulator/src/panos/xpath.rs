//! The XPath that clients use: absolute, and selecting by `@name` or `text()`.

use super::reply::{Code, Failure};
use super::tree::{MAX_DEPTH, Node, Step};

pub struct XPath {
    /// Those below `/config`.
    selectors: Vec<Selector>,
    /// It ends in `/@name`.
    pub names_only: bool,
}

struct Selector {
    tag: String,
    /// Any of these. None at all selects every node with the tag.
    keys: Vec<String>,
}

fn bad() -> Failure {
    Failure::new(Code::BadXPath, "Bad Xpath")
}

impl XPath {
    pub fn parse(text: &str) -> Result<Self, Failure> {
        let names = text.strip_suffix("/@name");
        let mut rest = names.unwrap_or(text).strip_prefix("/config").ok_or_else(bad)?;
        let mut selectors = Vec::new();
        while !rest.is_empty() {
            let selector;
            (selector, rest) = Selector::parse(rest).ok_or_else(bad)?;
            selectors.push(selector);
        }
        let xpath = Self { selectors, names_only: names.is_some() };
        (xpath.selectors.len() <= MAX_DEPTH).then_some(xpath).ok_or_else(bad)
    }

    /// The one place that it names, whether or not a node is there.
    pub fn exact(&self) -> Result<Vec<Step>, Failure> {
        let step = |Selector { tag, keys }: &Selector| {
            let exact = keys.len() == usize::from(matches!(tag.as_str(), "entry" | "member"));
            (exact && !self.names_only)
                .then(|| Step { tag: tag.clone(), key: keys.first().cloned() })
                .ok_or_else(bad)
        };
        self.selectors.iter().map(step).collect()
    }

    pub fn select<'a>(&self, root: &'a Node) -> Vec<(Vec<Step>, &'a Node)> {
        self.selectors.iter().fold(vec![(Vec::new(), root)], |parents, selector| {
            let below = parents.iter().flat_map(|(path, parent)| {
                let children = parent.children.iter().filter(|child| selector.matches(child));
                children.map(|child| ([path.as_slice(), &[child.step()]].concat(), &**child))
            });
            below.collect()
        })
    }
}

impl Selector {
    /// Also returns what follows it.
    fn parse(text: &str) -> Option<(Self, &str)> {
        let text = text.strip_prefix('/')?;
        let is_end = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
        let (tag, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
        let mut selector = Self { tag: (!tag.is_empty()).then(|| tag.into())?, keys: Vec::new() };
        let Some(mut rest) = rest.strip_prefix('[') else { return Some((selector, rest)) };
        let subject = if tag == "member" { "text()" } else { "@name" };
        loop {
            let literal = rest.trim_start().strip_prefix(subject)?;
            let literal = literal.trim_start().strip_prefix('=')?.trim_start();
            let quote = literal.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
            let (key, after) = literal[1..].split_once(quote)?;
            selector.keys.push(key.to_owned());
            match after.trim_start().strip_prefix(']') {
                Some(after) => return Some((selector, after)),
                None => rest = after.trim_start().strip_prefix("or")?,
            }
        }
    }

    fn matches(&self, node: &Node) -> bool {
        node.tag == self.tag
            && (self.keys.is_empty() || self.keys.iter().any(|key| Some(&**key) == node.key()))
    }
}
