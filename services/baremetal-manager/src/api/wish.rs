//! Checks an order before anything is stored.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use domain::{Code, Error, Owner, Result, page::Page, parse, parse_optional, quoted};
use proto::baremetal::v1::AllocateRequest;

use crate::{
    admission::Wish,
    model::{Flavor, Image},
    store::Store,
};

const MAX_NODES: u16 = 1024;
const MAX_USER_DATA: usize = 64 * 1024;
const MAX_SSH_KEYS: usize = 64;
const MAX_SSH_KEY: usize = 8 * 1024;
/// Labels are repeated on every node of the reply.
const MAX_LABELS: usize = 4 * 1024;
const MAX_LABEL_KEYS: usize = 64;

pub async fn validate(store: &Store, owner: Owner, request: AllocateRequest) -> Result<Wish> {
    let count = u16::try_from(request.count.unwrap_or(1))
        .ok()
        .filter(|count| (1..=MAX_NODES).contains(count))
        .ok_or_else(|| Error::invalid("count", format!("must be from 1 to {MAX_NODES}")))?;
    let (flavor, image) =
        tokio::join!(flavor(store, "flavor", &request.flavor), image(store, &request.os_image));
    Ok(Wish {
        owner,
        count,
        network_id: parse_optional("network_id", &request.network_id)?,
        ssh_keys: ssh_keys(&request.ssh_keys)?,
        user_data: user_data(&request.user_data)?,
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

async fn image(store: &Store, name: &str) -> Result<Image> {
    if let Some(image) = store.image(&parse("os_image", name)?).await? {
        return Ok(image);
    }
    let known = store.list_images(&Page::parse(0, "")?).await?;
    Err(unknown("os_image", name, known.iter().map(|image| image.name.as_str())))
}

fn unknown<'a>(field: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known = known.collect::<Vec<_>>().join(", ");
    Error::invalid(field, format!("{} is unknown; the choices are [{known}]", quoted(name)))
}

/// An error never quotes the text, which may be a private key pasted by mistake.
fn ssh_keys(keys: &[String]) -> Result<Vec<String>> {
    if keys.len() > MAX_SSH_KEYS {
        return Err(Error::invalid("ssh_keys", format!("at most {MAX_SSH_KEYS} are allowed")));
    }
    let check = |(index, key): (usize, &String)| {
        let key = key.trim();
        let one_line = key.len() <= MAX_SSH_KEY && !key.contains(char::is_control);
        (one_line && is_public_key(key)).then(|| key.to_owned()).ok_or_else(|| {
            let expected = "must be one OpenSSH public key, such as \"ssh-ed25519 AAAA… comment\"";
            Error::invalid(&format!("ssh_keys[{index}]"), expected)
        })
    };
    keys.iter().enumerate().map(check).collect()
}

/// A key's base64 part starts with a length, and then the key's type again.
fn is_public_key(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let (Some(kind), Some(Ok(blob))) = (words.next(), words.next().map(|it| STANDARD.decode(it)))
    else {
        return false;
    };
    blob.get(4..).is_some_and(|rest| rest.starts_with(kind.as_bytes()))
}

fn user_data(text: &str) -> Result<Option<String>> {
    if text.len() > MAX_USER_DATA {
        let detail = format!("user_data: at most {} KiB are allowed", MAX_USER_DATA / 1024);
        return Err(Error::new(Code::TooLarge, detail));
    }
    // As an editor on Windows saves it, cloud-init would not recognise the first line.
    let text = text.trim_start_matches('\u{feff}').trim_start().replace("\r\n", "\n");
    if text.is_empty() {
        Ok(None)
    } else if text.starts_with("#cloud-config") || text.starts_with("#!") {
        Ok(Some(text))
    } else {
        Err(Error::invalid("user_data", "must start with \"#cloud-config\" or \"#!\""))
    }
}

fn labels(labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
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
