use std::sync::Arc;

use mesh::context::Origin;

use crate::{
    Record, Resource,
    record::Addressed,
    storage::{Write, Writer},
};

/// A record's next version with its events, ready to be written. It belongs to the request during
/// which it was made, whichever task then commits it.
#[derive(Clone, Debug)]
pub struct Change<R> {
    pub(crate) write: Write<R>,
    pub(crate) events: Vec<Addressed>,
    /// The phase that it begins.
    pub(crate) entered: Option<&'static str>,
    pub(crate) origin: Origin,
}

impl<R: Resource> Change<R> {
    /// With no `after`, the record itself stays as it is.
    pub(crate) fn new(before: &Record<R>, after: Option<Arc<Record<R>>>, writer: Writer) -> Self {
        let phase = after.as_ref().map(|after| after.resource.phase());
        Self {
            events: after.iter().flat_map(|after| after.events(Some(&before.resource))).collect(),
            entered: phase.filter(|&phase| phase != before.resource.phase()),
            origin: after.as_deref().unwrap_or(before).origin.clone(),
            write: Write {
                id: before.id().to_owned(),
                version: before.version,
                record: after,
                writer,
            },
        }
    }
}

impl<R: Resource> Record<R> {
    /// A change to what is wanted. Once written, it discards a step under way.
    pub fn change(&self, change: impl FnOnce(&mut R)) -> Change<R> {
        self.changed(change).0
    }

    pub(crate) fn changed(&self, change: impl FnOnce(&mut R)) -> (Change<R>, Arc<Self>) {
        let mut resource = self.resource.clone();
        change(&mut resource);
        let after = Arc::new(Self { origin: Origin::current(), ..self.succeed(resource) });
        let writer = Writer::Handler { due_at: after.due_at() };
        (Change::new(self, Some(Arc::clone(&after)), writer), after)
    }
}
