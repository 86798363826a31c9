//! Checks an order before anything is stored.

use std::collections::BTreeMap;

use domain::{Error, Owner, Result, Scope, page::Page, parse, parse_optional, quoted};
use proto::baremetal::v1::AllocateRequest;
use ssh_key::PublicKey;

use crate::{
    admission::Wish,
    cloud_init,
    model::{Flavor, Image},
    placement::Placement,
    store::Store,
};

const MAX_NODES: u16 = 1024;
const MAX_SSH_KEYS: usize = 64;
const MAX_SSH_KEY: usize = 8 * 1024;
/// Labels are repeated on every node of the reply.
const MAX_LABELS: usize = 4 * 1024;
const MAX_LABEL_KEYS: usize = 64;

pub async fn validate(
    store: &Store,
    caller: &Scope,
    owner: Owner,
    request: AllocateRequest,
) -> Result<Wish> {
    let count = u16::try_from(request.count.unwrap_or(1))
        .ok()
        .filter(|count| (1..=MAX_NODES).contains(count))
        .ok_or_else(|| Error::invalid("count", format!("must be from 1 to {MAX_NODES}")))?;
    let (flavor, image) = tokio::join!(
        flavor(store, "flavor", &request.flavor),
        image(store, caller, &request.os_image)
    );
    Ok(Wish {
        owner,
        cluster_id: None,
        count,
        placement: Placement { strategy: request.placement(), by: request.placement_by() },
        protected: request.protected,
        auto_replace: request.auto_replace,
        network_id: parse_optional("network_id", &request.network_id)?,
        ssh_keys: ssh_keys(&request.ssh_keys)?,
        user_data: cloud_init::check(&request.user_data)?,
        labels: labels(request.labels)?,
        flavor: flavor?,
        image: image?,
    })
}

pub async fn flavor(store: &Store, field: &str, name: &str) -> Result<Flavor> {
    if let Some(flavor) = store.flavor(&parse(field, name)?).await? {
        return Ok(flavor);
    }
    let known = store.list_flavors(&Page::parse(0, "")?).await?;
    Err(unknown(field, name, known.iter().map(|flavor| flavor.name.as_str())))
}

/// `text` is a name, or `NAME@VERSION`.
pub async fn image(store: &Store, caller: &Scope, text: &str) -> Result<Image> {
    let (name, version) = text.split_once('@').unwrap_or((text, ""));
    let version = parse_optional("os_image", version)?;
    let versions = store.image(&parse("os_image", name)?).await?;
    if let Some(image) = versions.and_then(|versions| versions.open_to(caller).get(version)) {
        return Ok(image);
    }
    let known = store.list_images(&Page::parse(0, "")?).await?;
    Err(unknown(
        "os_image",
        text,
        known.into_iter().flat_map(|it| Vec::from_iter(it.open_to(caller).choices())),
    ))
}

fn unknown(field: &str, name: &str, known: impl Iterator<Item = impl Into<String>>) -> Error {
    let known = known.map(Into::into).collect::<Vec<_>>().join(", ");
    Error::invalid(field, format!("{} is unknown; the choices are [{known}]", quoted(name)))
}

/// An error never quotes the text, which may be a private key pasted by mistake.
pub fn ssh_keys(keys: &[String]) -> Result<Vec<String>> {
    if keys.len() > MAX_SSH_KEYS {
        return Err(Error::invalid("ssh_keys", format!("at most {MAX_SSH_KEYS} are allowed")));
    }
    let check = |(index, key): (usize, &String)| {
        let words: Vec<_> =
            domain::text::trim(key).split([' ', '\t']).filter(|it| !it.is_empty()).collect();
        let line = words.join(" ");
        // The comment is left out, since it may be in any script.
        let is_key =
            words.get(..2).is_some_and(|key| PublicKey::from_openssh(&key.join(" ")).is_ok());
        (is_key && line.len() <= MAX_SSH_KEY && !line.contains(char::is_control))
            .then_some(line)
            .ok_or_else(|| {
                let expected =
                    "must be one whole OpenSSH public key, such as \"ssh-ed25519 AAAA… comment\"";
                Error::invalid(&format!("ssh_keys[{index}]"), expected)
            })
    };
    keys.iter().enumerate().map(check).collect()
}

pub fn labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    if labels.len() > MAX_LABEL_KEYS {
        return Err(Error::invalid("labels", format!("at most {MAX_LABEL_KEYS} are allowed")));
    }
    if labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_LABELS {
        let problem = format!("at most {} KiB in all are allowed", MAX_LABELS / 1024);
        return Err(Error::invalid("labels", problem));
    }
    let valid = |key: &str| {
        (1..=63).contains(&key.len())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    };
    match labels.keys().find(|key| !valid(key)) {
        Some(key) => {
            let allowed = "1 to 63 letters, digits, '-', '_', '.' or '/'";
            Err(Error::invalid("labels", format!("the key {} is not {allowed}", quoted(key))))
        }
        None => Ok(labels),
    }
}
