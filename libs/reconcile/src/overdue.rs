//! What an operator sees of work that is past its deadline.

use domain::time;
use proto::common::v1::{OverdueList, OverdueWork};
use store::Result;

use crate::{Record, Records, Resource, storage::Storage};

/// An outage makes thousands overdue for one reason, which a sample shows as well.
const MOST_OF_A_KIND: i64 = 100;

/// A service's overdue work, gathered kind by kind.
#[derive(Default)]
pub struct Overdue(OverdueList);

impl Overdue {
    pub async fn add<R: Resource, D: Storage>(&mut self, records: &Records<R, D>) -> Result<()> {
        let (db, now) = (records.db(), time::now());
        let found = db.most_overdue::<R>(now, MOST_OF_A_KIND).await?;
        if !found.is_empty() {
            self.0.total += db.overdue::<R>(now).await?.max(found.len() as u64);
            self.0.items.extend(found.iter().map(view));
        }
        Ok(())
    }

    pub fn finish(mut self) -> OverdueList {
        self.0.items.sort_by_key(|work| proto::time::decode(work.progress.as_ref()?.deadline?));
        self.0
    }
}

fn view<R: Resource>(record: &Record<R>) -> OverdueWork {
    OverdueWork {
        kind: R::KIND.to_owned(),
        id: record.id().to_owned(),
        tenant_id: record.resource.share().map(ToString::to_string).unwrap_or_default(),
        phase: record.resource.phase().to_owned(),
        progress: Some((&record.progress).into()),
        correlation_id: record.origin.correlation_id.to_string(),
    }
}
