//! Names, labels and taints, by Kubernetes' rules. What passes is safe in an argument list.

use std::collections::BTreeMap;

use agent::cluster::Taint;
use domain::{Error, Result, quoted};

const MOST: usize = 32;
const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
/// A kubelet may not set the first two, and the rest are the GPU Operator's and ours.
const RESERVED: [&str; 4] = ["kubernetes.io", "k8s.io", "nvidia.com", "gpuaas.io"];

/// One label of a DNS name.
pub fn name(field: &str, text: &str, longest: usize) -> Result<String> {
    if is_dns_label(text) && text.len() <= longest {
        return Ok(text.to_owned());
    }
    let allowed =
        format!("1 to {longest} lower-case letters, digits or '-', with no '-' at either end");
    Err(Error::invalid(field, format!("{} is not {allowed}", quoted(text))))
}

pub fn labels(field: &str, labels: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    check_count(field, labels.len())?;
    for (key, value) in &labels {
        check_pair(field, key, value)?;
        let domain = format!(".{}", key.split_once('/').unwrap_or_default().0);
        if let Some(owner) = RESERVED.iter().find(|it| domain.ends_with(&format!(".{it}"))) {
            return Err(Error::invalid(field, format!("the keys under {owner} are reserved")));
        }
    }
    Ok(labels)
}

pub fn taints(field: &str, texts: &[String]) -> Result<Vec<Taint>> {
    check_count(field, texts.len())?;
    let mut taints = Vec::<Taint>::new();
    for text in texts {
        let (pair, effect) = text.split_once(':').unwrap_or_default();
        let effect =
            EFFECTS.iter().find(|it| it.eq_ignore_ascii_case(effect)).ok_or_else(|| {
                let problem = format!(
                    "{} is not KEY=VALUE:EFFECT, with one of {}",
                    quoted(text),
                    EFFECTS.join(", ")
                );
                Error::invalid(field, problem)
            })?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        check_pair(field, key, value)?;
        if taints.iter().any(|it| it.key == key && it.effect == *effect) {
            return Err(Error::invalid(field, format!("{key} is given twice with {effect}")));
        }
        taints.push(Taint { key: key.into(), value: value.into(), effect: (*effect).into() });
    }
    Ok(taints)
}

pub fn is_label(key: &str, value: &str) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or(("none", key));
    domain.len() <= 253
        && domain.split('.').all(is_dns_label)
        && is_word(name)
        && (value.is_empty() || is_word(value))
}

fn check_pair(field: &str, key: &str, value: &str) -> Result<()> {
    if is_label(key, value) {
        return Ok(());
    }
    let pair = quoted(&format!("{key}={value}"));
    let rule =
        "at most 63 letters, digits, '-', '_' or '.' on each side, and perhaps DOMAIN/ in front";
    Err(Error::invalid(field, format!("{pair} does not follow Kubernetes' rule: {rule}")))
}

fn check_count(field: &str, count: usize) -> Result<()> {
    if count > MOST {
        Err(Error::invalid(field, format!("at most {MOST} are allowed")))
    } else {
        Ok(())
    }
}

fn is_dns_label(text: &str) -> bool {
    is_word(text) && !text.contains(|it: char| it.is_ascii_uppercase() || "_.".contains(it))
}

fn is_word(text: &str) -> bool {
    let is_solid = |it: char| it.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_solid)
        && text.ends_with(is_solid)
        && text.chars().all(|it| is_solid(it) || "-_.".contains(it))
}
