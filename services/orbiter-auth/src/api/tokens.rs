//! The OAuth routes. Their refusals carry OAuth's own word as the error's reason.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Code, Error, RealmName, Result, Scope, parse};
use mesh::{Reply, UserCall, audit::Trail, headers};
use percent_encoding::percent_decode_str;
use proto::auth::v1::{
    self as api, EndLoginRequest, EndLoginResponse, GetSigningKeysRequest, IssueTokenRequest,
    RotateSigningKeysRequest, Token, token_service_server::TokenService,
};
use tonic::{Request, Response};

use crate::{
    access::{Access, Client, Issued},
    model::Secret,
    refusal::Attempt,
    signing::{Purpose, SigningKeys},
    store::{Store, Walled},
};

const EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// Keycloak's clients ask for the second to get both tokens, and some call any token the third.
const REFRESH_TOKEN: &str = "urn:ietf:params:oauth:token-type:refresh_token";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

pub(crate) struct TokenApi {
    pub(crate) access: Arc<Access>,
    pub(crate) store: Store,
    pub(crate) trail: Trail,
    pub(crate) lifetime: Duration,
}

#[tonic::async_trait]
impl TokenService for TokenApi {
    /// The realm is not looked at, so that nobody can find out here which tenants there are.
    async fn get_signing_keys(&self, _: Request<GetSigningKeysRequest>) -> Reply<api::SigningKeys> {
        let mut db = self.store.within(&Scope::Platform).await?;
        let keys = self.published(&mut db).await?;
        db.commit().await?;
        Ok(Response::new(keys))
    }

    async fn issue_token(&self, request: Request<IssueTokenRequest>) -> Reply<Token> {
        let mut attempt = attempt(&request);
        let basic = headers::get(request.metadata().as_ref(), headers::AUTHORIZATION);
        let form = request.get_ref();
        let realm: RealmName = parse("realm", &form.realm)?;
        let (issued, refusal) = match form.grant_type.as_str() {
            "client_credentials" => {
                let client = client(basic, form)?;
                (
                    self.access.grant_to_client(realm, &client, &form.reason, &mut attempt).await,
                    "invalid_client",
                )
            }
            EXCHANGE => {
                check_type("subject_token_type", &form.subject_token_type, &[ACCESS_TOKEN, JWT])?;
                check_type(
                    "requested_token_type",
                    &form.requested_token_type,
                    &[ACCESS_TOKEN, REFRESH_TOKEN, JWT],
                )?;
                let token = required("subject_token", &form.subject_token)?;
                (self.access.exchange(&realm, token, &mut attempt).await, "invalid_request")
            }
            "refresh_token" => {
                let token = required("refresh_token", &form.refresh_token)?;
                (self.access.refresh(realm, token, &mut attempt).await, "invalid_grant")
            }
            _ => {
                let allowed = format!("must be client_credentials, refresh_token or {EXCHANGE}");
                return Err(Error::invalid("grant_type", allowed)
                    .because("unsupported_grant_type")
                    .into());
            }
        };
        let Issued { access_token, refresh_token } =
            issued.map_err(|error| attempt.conceal(&self.trail, "IssueToken", error, refusal))?;
        Ok(Response::new(Token {
            access_token,
            token_type: "Bearer".to_owned(),
            expires_in: u32::try_from(self.lifetime.as_secs()).map_err(Error::internal)?,
            refresh_token: refresh_token.map(Secret::reveal),
            issued_token_type: (form.grant_type == EXCHANGE).then(|| ACCESS_TOKEN.to_owned()),
        }))
    }

    async fn end_login(&self, request: Request<EndLoginRequest>) -> Reply<EndLoginResponse> {
        let (mut attempt, form) = (attempt(&request), request.get_ref());
        let ended = self
            .access
            .end_login(&parse("realm", &form.realm)?, form.logout_token.trim(), &mut attempt)
            .await;
        ended
            .map_err(|error| attempt.conceal(&self.trail, "EndLogin", error, "invalid_request"))?;
        Ok(Response::new(EndLoginResponse {}))
    }

    async fn rotate_signing_keys(
        &self,
        request: Request<RotateSigningKeysRequest>,
    ) -> Reply<api::SigningKeys> {
        let (call, request) = UserCall::split(request)?;
        let rotate = |mut db: Walled| async move {
            for purpose in Purpose::ALL {
                SigningKeys::new(self.store.db()).rotate(db.tx(), purpose, Duration::ZERO).await?;
            }
            if request.revoke {
                db.revoke_every_token().await?;
            }
            let keys = self.published(&mut db).await?;
            Ok((db, keys))
        };
        Ok(self.store.change(&call.grant.scope, call.repeat_key.as_ref(), rotate).await?)
    }
}

impl TokenApi {
    async fn published(&self, db: &mut Walled) -> store::Result<api::SigningKeys> {
        // A verifier may fetch the set before the first token is issued.
        SigningKeys::new(self.store.db()).present(db.tx(), Purpose::Tokens).await?;
        Ok(api::SigningKeys {
            keys: SigningKeys::published(&mut **db.tx(), Purpose::Tokens).await?,
        })
    }
}

fn attempt<M>(request: &Request<M>) -> Attempt {
    Attempt::coming_from(
        headers::get(request.metadata().as_ref(), headers::SOURCE_ADDRESS).unwrap_or_default(),
    )
}

/// From the form, or else from a Basic header.
fn client(authorization: Option<&str>, form: &IssueTokenRequest) -> Result<Client> {
    let from_header = || {
        let (scheme, encoded) = authorization?.split_once(' ')?;
        let pair = STANDARD
            .decode(encoded.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        // No secret holds a colon, while an emergency account's id does, and not all clients escape it.
        let (id, secret) = str::from_utf8(&pair).ok()?.rsplit_once(':')?;
        let [id, secret] =
            [id, secret].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        Some(Client { id, secret })
    };
    let from_form =
        Client { id: form.client_id.clone(), secret: form.client_secret.trim().to_owned() };
    Some(from_form).filter(|client| !client.secret.is_empty()).or_else(from_header).ok_or_else(
        || {
            let detail = "give client_id and client_secret, in the form or in a Basic header";
            Error::new(Code::Unauthenticated, detail)
        },
    )
}

fn required<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    Some(text.trim())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Error::invalid(field, "is required"))
}

fn check_type(field: &str, given: &str, allowed: &[&str]) -> Result<()> {
    if given.is_empty() || allowed.contains(&given) {
        return Ok(());
    }
    Err(Error::invalid(field, format!("must be one of [{}]", allowed.join(", "))))
}
