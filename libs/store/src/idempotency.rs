//! A repeated request gets the first answer, which was committed together with what it created.

use chrono::TimeDelta;
use domain::{
    Code,
    time::{self, Time},
};
use mesh::{RepeatKey, headers};
use prost::Message;
use tonic::{Response, metadata::MetadataValue};

use crate::{Database, Error, Result, Sealed, Transaction, retry};

/// How long an idempotency key is honoured.
const RETENTION: TimeDelta = TimeDelta::hours(48);

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct FirstAnswer {
    pub(crate) id: String,
    pub(crate) fingerprint: String,
    /// Always sealed, so that no reply with a secret in it can be overlooked.
    pub(crate) reply: Sealed,
    /// `None` for an implied key, which lasts as long as its resource.
    pub(crate) expires_at: Option<Time>,
}

/// The answer that a request already got.
pub struct Replay<M> {
    pub reply: M,
    stored: FirstAnswer,
}

impl<M: Message + Default> Replay<M> {
    /// Fails if the key was used for a different request.
    pub async fn find(db: &impl Database, key: &RepeatKey) -> Result<Option<Self>> {
        let Some(stored) = db.find_answer(&key.id).await? else { return Ok(None) };
        if stored.fingerprint != key.fingerprint {
            let detail = "this Idempotency-Key was already used with a different request";
            return Err(domain::Error::new(Code::IdempotencyKeyReused, detail).into());
        }
        let reply = db.sealer().open(&key.id, &stored.reply)?;
        Ok(Some(Self { reply: M::decode(&*reply).map_err(Error::broken)?, stored }))
    }

    /// Frees the key, once the resource behind an implied one is gone.
    pub async fn forget(self, db: &impl Database) -> Result<()> {
        db.remove_answer(&self.stored).await
    }

    pub fn into_response(self) -> Response<M> {
        let mut response = Response::new(self.reply);
        let replayed = MetadataValue::from_static("true");
        response.metadata_mut().insert(headers::IDEMPOTENT_REPLAYED, replayed);
        response
    }
}

/// Stores answers in the transaction that makes them true.
pub async fn remember<D: Database, M: Message>(
    db: &D,
    tx: &mut D::Tx,
    replies: &[(&RepeatKey, &M)],
) -> Result<()> {
    if replies.is_empty() {
        return Ok(());
    }
    let answer = |&(key, reply): &(&RepeatKey, &M)| {
        Ok(FirstAnswer {
            id: key.id.clone(),
            fingerprint: key.fingerprint.clone(),
            reply: db.sealer().seal(&key.id, &reply.encode_to_vec())?,
            expires_at: (!key.implied).then(|| time::now() + RETENTION),
        })
    };
    let answers = replies.iter().map(answer).collect::<Result<_>>()?;
    db.save_answers(tx, answers).await.map_err(Error::lost_race)
}

/// Runs a handler's transaction at most once per key, starting over under contention.
///
/// `work` is given the transaction, and hands it back uncommitted with the reply. Authorize the
/// request before calling this, so that a repeat is authorized afresh.
pub async fn once<D, M, F>(
    db: &D,
    key: Option<&RepeatKey>,
    work: impl Fn(D::Tx) -> F,
) -> Result<Response<M>>
where
    D: Database,
    M: Message + Default,
    F: Future<Output = Result<(D::Tx, M)>>,
{
    let replay = || async {
        let Some(key) = key else { return Ok(None) };
        Replay::find(db, key).await.map(|found| found.map(Replay::into_response))
    };
    retry(|| async {
        if let Some(response) = replay().await? {
            return Ok(response);
        }
        let (mut tx, reply) = match work(db.begin().await?).await {
            Ok(done) => done,
            // What stood in the way may be the work of this request's twin.
            Err(error @ (Error::Refused(_) | Error::Duplicate)) => {
                return replay().await?.ok_or(error);
            }
            Err(error) => return Err(error),
        };
        if let Some(key) = key {
            remember(db, &mut tx, &[(key, &reply)]).await?;
        }
        tx.commit().await?;
        Ok(Response::new(reply))
    })
    .await
}
