//! The keys that sign our access tokens and passports. All replicas share them, and they rotate.
//!
//! Nothing is cached, so no replica signs with a key, or trusts one, that another has revoked.

use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use domain::EventId;
use jsonwebtoken::{
    Algorithm, EncodingKey,
    jwk::{AlgorithmParameters, Jwk},
};
use mesh::passport::Signer;
use prost::Message;
use proto::auth::v1::SigningKey;
use sqlx::{PgConnection, PgExecutor};
use store::{Database, Error, Postgres, Result, Sealed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type, strum::Display)]
#[sqlx(type_name = "text", rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Purpose {
    /// RSA, published as a [`SigningKey`].
    Tokens,
    /// Ed25519, published as a `PassportKey`.
    Passports,
}

pub(crate) struct PrivateKey {
    pub(crate) key_id: String,
    /// PEM for RSA, and PKCS#8 for Ed25519.
    pub(crate) bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct SigningKeys(Postgres);

impl Purpose {
    pub(crate) const ALL: [Self; 2] = [Self::Tokens, Self::Passports];

    /// A private key, and its encoded public half.
    fn generate(self) -> anyhow::Result<(PrivateKey, Vec<u8>)> {
        match self {
            Self::Passports => {
                let bytes = Ed25519KeyPair::generate()?.to_pkcs8v1()?.as_ref().to_vec();
                let public = Signer::new(&bytes)?.public_key().clone();
                Ok((PrivateKey { key_id: public.key_id.clone(), bytes }, public.encode_to_vec()))
            }
            Self::Tokens => {
                let bytes = pki::Key::generate_rsa()?.to_pem().into_bytes();
                let jwk =
                    Jwk::from_encoding_key(&EncodingKey::from_rsa_pem(&bytes)?, Algorithm::RS256)?;
                let AlgorithmParameters::RSA(rsa) = jwk.algorithm else { anyhow::bail!("not RSA") };
                let key_id = EventId::generate().to_string();
                let [kty, r#use, alg] = ["RSA", "sig", "RS256"].map(String::from);
                let public =
                    SigningKey { kid: key_id.clone(), kty, r#use, alg, n: rsa.n, e: rsa.e };
                Ok((PrivateKey { key_id, bytes }, public.encode_to_vec()))
            }
        }
    }
}

impl SigningKeys {
    pub fn new(db: &Postgres) -> Self {
        Self(db.clone())
    }

    /// The key to sign with. The first is made when it is first needed.
    pub(crate) async fn present(
        &self,
        db: &mut PgConnection,
        purpose: Purpose,
    ) -> Result<PrivateKey> {
        loop {
            let query = sqlx::query_as::<_, (String, Sealed)>(
                "SELECT key_id, private FROM signing_keys WHERE purpose = $1 AND retired_at IS NULL",
            );
            match query.bind(purpose).fetch_optional(&mut *db).await? {
                Some((key_id, sealed)) => {
                    return Ok(PrivateKey {
                        bytes: self.0.sealer().open(&key_id, &sealed)?,
                        key_id,
                    });
                }
                None => self.add(db, purpose).await?,
            }
        }
    }

    /// The present key first, then those that may have signed something that is still valid.
    pub(crate) async fn published<M: Message + Default>(
        db: impl PgExecutor<'_>,
        purpose: Purpose,
    ) -> Result<Vec<M>> {
        let query = sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT public FROM signing_keys WHERE purpose = $1
             AND (retired_at IS NULL OR retired_at > now() - interval '20 minutes')
             ORDER BY retired_at DESC",
        );
        let keys = query.bind(purpose).fetch_all(db).await?;
        keys.iter().map(|key| M::decode(&**key).map_err(Error::broken)).collect()
    }

    /// Replaces the present key if it is at least this old, and says whether it did. Of replicas
    /// that try together, one does. `tx` must be a transaction.
    pub(crate) async fn rotate(
        &self,
        tx: &mut PgConnection,
        purpose: Purpose,
        age: Duration,
    ) -> Result<bool> {
        let retire = sqlx::query(
            "UPDATE signing_keys SET retired_at = now() WHERE purpose = $1 AND retired_at IS NULL
             AND created_at <= clock_timestamp() - make_interval(secs => $2)",
        );
        let retired = retire.bind(purpose).bind(age.as_secs_f64()).execute(&mut *tx).await?;
        if retired.rows_affected() > 0 {
            self.add(tx, purpose).await?;
        }
        Ok(retired.rows_affected() > 0)
    }

    /// Destroys the keys that were retired at least this long ago.
    pub(crate) async fn destroy_retired(db: &mut PgConnection, ago: Duration) -> Result<()> {
        let delete = sqlx::query(
            "DELETE FROM signing_keys WHERE retired_at <= clock_timestamp() - make_interval(secs => $1)",
        );
        delete.bind(ago.as_secs_f64()).execute(db).await?;
        Ok(())
    }

    /// Does nothing if another replica has just added one.
    async fn add(&self, db: &mut PgConnection, purpose: Purpose) -> Result<()> {
        let generated = tokio::task::spawn_blocking(move || purpose.generate()).await;
        let (private, public) = generated.map_err(Error::broken)?.map_err(Error::broken)?;
        let sealed = self.0.sealer().seal(&private.key_id, &private.bytes)?;
        let insert = sqlx::query(
            "INSERT INTO signing_keys (key_id, purpose, private, public) VALUES ($1, $2, $3, $4)
             ON CONFLICT DO NOTHING",
        );
        insert.bind(private.key_id).bind(purpose).bind(sealed).bind(public).execute(db).await?;
        Ok(())
    }
}
