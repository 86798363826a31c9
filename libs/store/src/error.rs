use mongodb::error::{ErrorKind, TRANSIENT_TRANSACTION_ERROR, WriteFailure};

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
            (sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut, _) => Self::Unavailable(error.into()),
            // The classes for connections, resources and shutdown.
            _ if ["08", "53", "57"].iter().any(|class| state.starts_with(class)) => {
                Self::Unavailable(error.into())
            }
            _ => Self::broken(error),
        }
    }
}

impl From<mongodb::error::Error> for Error {
    fn from(error: mongodb::error::Error) -> Self {
        const DUPLICATE_KEY: i32 = 11000;
        match &*error.kind {
            ErrorKind::Write(WriteFailure::WriteError(write)) if write.code == DUPLICATE_KEY => {
                Self::Duplicate
            }
            ErrorKind::Command(command) if command.code == DUPLICATE_KEY => Self::Duplicate,
            ErrorKind::InsertMany(many)
                if many.write_errors.iter().flatten().any(|write| write.code == DUPLICATE_KEY) =>
            {
                Self::Duplicate
            }
            ErrorKind::BulkWrite(bulk)
                if bulk.write_errors.values().any(|write| write.code == DUPLICATE_KEY) =>
            {
                Self::Duplicate
            }
            ErrorKind::Io(_)
            | ErrorKind::ServerSelection { .. }
            | ErrorKind::ConnectionPoolCleared { .. } => Self::Unavailable(error.into()),
            _ if error.contains_label(TRANSIENT_TRANSACTION_ERROR) => Self::Contended,
            _ => Self::broken(error),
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
