//! One attempt over SMTP.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use domain::{Error, Result};
use lettre::{
    Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
    transport::smtp::{
        authentication::Credentials,
        client::{Certificate, Tls, TlsParameters},
    },
};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::{
    SmtpConfig, SmtpSecurity,
    model::{Letter, Refusal, one_line},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_SUBJECT: usize = 200;

#[derive(Clone)]
pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    domains: Vec<String>,
}

pub struct Recipient(Mailer, Address);

impl Mailer {
    pub fn new(config: &SmtpConfig) -> anyhow::Result<Self> {
        let tls = || {
            let mut tls = TlsParameters::builder(config.host.clone());
            if let Some(path) = &config.ca_file {
                mesh::outside::read_roots(path)?;
                tls = tls.add_root_certificate(Certificate::from_pem(&std::fs::read(path)?)?);
            }
            anyhow::Ok(tls.build()?)
        };
        let tls = || tls().context("bad setting `smtp.ca_file`");
        let mut transport =
            AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&config.host).port(config.port);
        transport = transport.tls(match config.security {
            SmtpSecurity::Starttls => Tls::Required(tls()?),
            SmtpSecurity::Tls => Tls::Wrapper(tls()?),
            SmtpSecurity::None => Tls::None,
        });
        match (&config.username, &config.password) {
            (Some(username), Some(password)) => {
                let is_private = config.security != SmtpSecurity::None;
                ensure!(
                    is_private,
                    "bad setting `smtp.security`: a password needs `starttls` or `tls`"
                );
                transport = transport.credentials(Credentials::new(
                    username.clone(),
                    password.expose_secret().into(),
                ));
            }
            (None, None) => {}
            _ => bail!("bad setting `smtp.username`: goes together with `password`"),
        }
        let from = config
            .from
            .parse()
            .ok()
            .context("bad setting `smtp.from`: is not an e-mail address")?;
        Ok(Self { transport: transport.build(), from, domains: config.domains.clone() })
    }

    pub fn to(&self, address: &str) -> Result<Recipient> {
        let plain = address.parse::<Address>().ok().filter(|_| !address.contains(['"', '[']));
        let address = plain.ok_or_else(|| {
            Error::invalid("email", "must be one address, such as ops@example.com")
        })?;
        if self.domains.is_empty()
            || self.domains.iter().any(|it| it.eq_ignore_ascii_case(address.domain()))
        {
            Ok(Recipient(self.clone(), address))
        } else {
            Err(Error::invalid("email", "is not in a domain that the operator allows"))
        }
    }
}

impl Recipient {
    pub async fn send(&self, letter: &Letter) -> Result<(), Refusal> {
        let Self(Mailer { transport, from, .. }, to) = self;
        let event: Value = serde_json::from_slice(&letter.body).unwrap_or_default();
        let subject = subject(&letter.r#type, &event);
        let message = Message::builder()
            .from(from.clone())
            .to(to.clone().into())
            // The same in every attempt, so that a mail program shows it once.
            .message_id(Some(format!("<{}@{}>", letter.event_id, from.email.domain())))
            .subject(&subject)
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{subject}\n\n{event:#}\n"));
        let message =
            message.map_err(|error| Refusal::new(format!("cannot write the mail: {error}")))?;
        // The server's own words and address are the operator's to know, and a tenant reads the reason.
        match tokio::time::timeout(TIMEOUT, transport.send(message)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => {
                tracing::warn!(%error, "the mail server did not take a mail");
                Err(Refusal::new(match error.status() {
                    Some(code) => format!("the mail server answered {code}"),
                    None => "the mail server cannot be reached".to_owned(),
                }))
            }
            Err(_) => Err(Refusal::new("the mail server did not answer in time")),
        }
    }
}

/// Labels reach this header, so it is made one line. `=?` would begin an encoded word, which a mail
/// program would turn into any text at all.
fn subject(kind: &str, event: &Value) -> String {
    let field = |name: &str| event["data"][name].as_str();
    let text = match (field("status"), field("severity"), field("name"), field("summary")) {
        (Some("RESOLVED"), _, Some(name), Some(summary)) => format!("[RESOLVED] {name}: {summary}"),
        (_, Some(severity), Some(name), Some(summary)) => format!("[{severity}] {name}: {summary}"),
        _ => format!("{kind}: {}", event["subject"].as_str().unwrap_or_default()),
    };
    one_line(&text.replace("=?", "= ?"), MAX_SUBJECT)
}
