use mongodb::error::{
    ErrorKind, TRANSIENT_TRANSACTION_ERROR, UNKNOWN_TRANSACTION_COMMIT_RESULT, WriteFailure,
};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Another writer got there first. [`retry`](crate::retry) starts over.
    #[error("the record changed meanwhile")]
    Contended,
    /// What was decided before the transaction no longer holds, so starting it over is no use.
    #[error("the records no longer allow this change")]
    Stale,
    /// A unique index refused the write.
    #[error("the record already exists")]
    Duplicate,
    /// The work itself said no, and its transaction is rolled back.
    #[error(transparent)]
    Refused(#[from] domain::Error),
    /// A write may have happened all the same.
    #[error("the database is unavailable")]
    Unavailable(#[source] Cause),
    #[error("a database operation failed")]
    Broken(#[source] Cause),
}

impl Error {
    pub fn broken(cause: impl Into<Cause>) -> Self {
        Self::Broken(cause.into())
    }

    /// For an insert of what was just seen to be absent: a duplicate then means that another writer
    /// won, and starting over finds its record.
    #[must_use]
    pub fn lost_race(self) -> Self {
        match self {
            Self::Duplicate => Self::Contended,
            other => other,
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let state = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
        match (&error, &*state) {
            (_, "23505") => Self::Duplicate,
            // Serialization failure, and deadlock.
            (_, "40001" | "40P01") => Self::Contended,
            // A migration added a column under a prepared statement, which sqlx has now forgotten.
            (sqlx::Error::Database(cause), "0A000") if is_stale_plan(&**cause) => Self::Contended,
            (sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut, _) => Self::Unavailable(error.into()),
            // A primary that has become a standby, and a transaction that we were frozen in.
            (_, "25006" | "25P03") => Self::Unavailable(error.into()),
            // The classes for connections, resources and shutdown.
            _ if ["08", "53", "57"].iter().any(|class| state.starts_with(class)) => {
                Self::Unavailable(error.into())
            }
            _ => Self::broken(error),
        }
    }
}

fn is_stale_plan(error: &dyn sqlx::error::DatabaseError) -> bool {
    let error = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>();
    error.and_then(|error| error.routine()) == Some("RevalidateCachedQuery")
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        const DUPLICATE_KEY: i32 = 11000;
        /// What a server says while it starts, stops, loses an election or cannot reach the others.
        const FAILING_OVER: [i32; 15] =
            [6, 7, 50, 89, 91, 134, 189, 262, 9001, 10058, 10107, 11600, 11602, 13435, 13436];
        /// The server ended an operation or its transaction: killed, out of time, or short of cache.
        const CUT_OFF: [i32; 4] = [24, 290, 365, 11601];

        let (codes, unconfirmed) = match &*error.kind {
            ErrorKind::Io(_)
            | ErrorKind::DnsResolve { .. }
            | ErrorKind::ServerSelection { .. }
            | ErrorKind::ConnectionPoolCleared { .. } => return Self::Unavailable(error.into()),
            ErrorKind::Command(command) => (vec![command.code], false),
            ErrorKind::Write(WriteFailure::WriteError(write)) => (vec![write.code], false),
            ErrorKind::Write(WriteFailure::WriteConcernError(_)) => (Vec::new(), true),
            ErrorKind::InsertMany(many) => (
                many.write_errors.iter().flatten().map(|write| write.code).collect(),
                many.write_concern_error.is_some(),
            ),
            ErrorKind::BulkWrite(bulk) => (
                bulk.write_errors.values().map(|write| write.code).collect(),
                !bulk.write_concern_errors.is_empty(),
            ),
            _ => (Vec::new(), false),
        };
        // What no majority confirmed may yet stand or fall, so nothing can be concluded from it.
        if unconfirmed || error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT) {
            Self::Unavailable(error.into())
        } else if codes.contains(&DUPLICATE_KEY) {
            Self::Duplicate
        } else if error.contains_label(TRANSIENT_TRANSACTION_ERROR) {
            Self::Contended
        } else if codes.iter().any(|code| FAILING_OVER.contains(code) || CUT_OFF.contains(code)) {
            Self::Unavailable(error.into())
        } else {
            Self::broken(error)
        }
    }
}

impl From<mongodb::bson::error::Error> for Error {
    fn from(error: mongodb::bson::error::Error) -> Self {
        Self::broken(error)
    }
}

impl From<Error> for domain::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Contended | Error::Stale => {
                Self::unavailable("too many changes at once; try again")
            }
            Error::Unavailable(cause) => {
                Self::unavailable("the database is unavailable; try again").caused_by(cause)
            }
            // Where a duplicate is the caller's doing, the handler says so in its own words.
            Error::Duplicate | Error::Broken(_) => Self::internal(error),
        }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        domain::Error::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use mongodb::bson::{Document, deserialize_from_document, doc};
    use serde::de::DeserializeOwned;

    use super::*;

    fn classify<T: DeserializeOwned>(kind: impl Fn(T) -> ErrorKind, reply: Document) -> Error {
        mongodb::error::Error::from(kind(deserialize_from_document(reply).unwrap())).into()
    }

    #[test]
    fn a_failover_is_an_outage_wherever_the_reply_mentions_it() {
        // NotWritablePrimary, InterruptedDueToReplStateChange, and ShutdownInProgress.
        for code in [10107, 11602, 91] {
            let failure = || doc! { "index": 0, "code": code };
            for error in [
                classify(ErrorKind::Command, failure()),
                classify(|it| ErrorKind::Write(WriteFailure::WriteError(it)), failure()),
                classify(|it| ErrorKind::Write(WriteFailure::WriteConcernError(it)), failure()),
                classify(ErrorKind::InsertMany, doc! { "writeErrors": [failure()] }),
            ] {
                assert!(matches!(error, Error::Unavailable(_)), "{error:?}");
            }
        }
        let bad_value = classify(ErrorKind::Command, doc! { "code": 2 });
        assert!(matches!(bad_value, Error::Broken(_)), "{bad_value:?}");
    }

    #[test]
    fn a_transaction_that_outlived_its_limit_can_be_tried_again() {
        let error = classify(ErrorKind::Command, doc! { "code": 290 });
        assert!(domain::Error::from(error).is_transient());
    }

    #[test]
    fn a_duplicate_counts_only_once_a_majority_has_the_original() {
        let mut reply = doc! { "writeErrors": [{ "index": 0, "code": 11000 }] };
        assert!(matches!(classify(ErrorKind::InsertMany, reply.clone()), Error::Duplicate));
        reply.insert("writeConcernError", doc! { "code": 64 });
        assert!(matches!(classify(ErrorKind::InsertMany, reply), Error::Unavailable(_)));
    }
}
