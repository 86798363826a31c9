//! The configuration that all administrators edit together.

use chrono::Utc;

use super::edit::Edit;
use super::firewall::Admin;
use super::locks::Locks;
use super::marks::{self, Mark};
use super::reply::{Failure, Reply};
use super::tree::{Node, Step};
use super::{references, schema};
use crate::http::Refusal;

#[derive(Clone)]
pub struct Candidate {
    pub config: Node,
    /// Oldest first.
    pub marks: Vec<Mark>,
}

/// Who edits, and what may stand in their way.
pub struct Editor<'a> {
    pub admin: &'a Admin,
    pub locks: &'a Locks,
    pub rejects_additions: bool,
    /// Marks up to this one belong to a commit that is under way.
    pub last_committing: u64,
}

impl Candidate {
    pub fn edit(&mut self, editor: &Editor<'_>, edit: &Edit) -> Result<Reply, Failure> {
        editor.locks.admit_edit(editor.admin, &[])?;
        let Some(config) = edit.apply(&self.config)? else {
            return Ok(Reply::success(7, "<msg>Object doesn't exist</msg>"));
        };
        schema::check(&config, &self.config)?;
        references::check(&config, &self.config)?;
        let (paths, moved) = match edit {
            Edit::Move(path, _) => (vec![path.clone()], true),
            _ => (marks::differences(&self.config, &config), false),
        };
        for path in &paths {
            editor.locks.admit_edit(editor.admin, path)?;
            if editor.rejects_additions && !moved && config.at(path).is_some() {
                return Err(Failure::invalid(Refusal::rejected().message));
            }
        }
        self.config = config;
        paths.into_iter().for_each(|path| self.mark(editor, path, moved));
        Ok(Reply::done())
    }

    fn mark(&mut self, editor: &Editor<'_>, path: Vec<Step>, moved: bool) {
        let id = self.marks.last().map_or(0, |mark| mark.id).max(editor.last_committing) + 1;
        let admin = editor.admin.clone();
        let earlier = self.marks.iter().position(|it| it.admin == admin && it.path == path);
        let moved = earlier.is_some_and(|index| self.marks.remove(index).moved) || moved;
        self.marks.push(Mark { id, admin, path, moved, time: Utc::now() });
    }

    /// The changes of these administrators. `None` is everyone.
    pub fn marks_of(&self, admins: Option<&[Admin]>) -> Vec<Mark> {
        self.marks.iter().filter(|mark| is_among(mark, admins)).cloned().collect()
    }

    /// Refuses if someone else's change names what would go.
    pub fn revert(&mut self, running: &Node, admins: Option<&[Admin]>) -> Result<(), Failure> {
        let config = marks::graft(&self.config, running, &self.marks_of(admins));
        references::check(&config, &self.config)?;
        self.config = config;
        self.marks.retain(|mark| !is_among(mark, admins));
        Ok(())
    }

    /// Forgets the changes that make no difference any more.
    pub fn settle(&mut self, running: &Node) {
        self.marks.retain(|mark| {
            let (ours, theirs) = (self.config.at(&mark.path), running.at(&mark.path));
            ours != theirs || (mark.moved && ours.is_some())
        });
        if self.marks.is_empty() {
            self.config = running.clone();
        }
    }
}

fn is_among(mark: &Mark, admins: Option<&[Admin]>) -> bool {
    admins.is_none_or(|admins| admins.contains(&mark.admin))
}
