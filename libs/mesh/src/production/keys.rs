//! Tells dev mode's keys, and those that nobody drew at random, from real ones.

use std::{collections::HashSet, fs, path::Path};

use anyhow::{Context, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use pki::{Certificate, DEV_MARK};

use crate::{Config, config::Settings};

/// Settings that hold random bytes in base64.
const KEYS: [&str; 3] = ["sealing_key", "old_sealing_keys", "webhook_secret"];
/// How the names of credentials end.
const CREDENTIALS: [&str; 4] = ["password", "secret", "token", "_key"];
/// How the names of settings end that lead to certificates.
const CERTIFICATES: [&str; 2] = ["ca_file", "certificate"];
/// How the simulator's own credentials begin.
const SIMULATED: &str = "sim-";

/// Fails on the first setting that has no place in production.
pub fn check_settings(settings: &Settings) -> anyhow::Result<()> {
    let mut texts = settings.texts();
    let usual_dir = Config::default().pki_dir.display().to_string();
    texts.entry("mesh.pki_dir".into()).or_insert(&usual_dir);
    texts.iter().try_for_each(|(key, text)| check(key, text).with_context(|| refused(key)))
}

/// For the setting `key`, whose `text` should be random bytes in base64.
pub fn check_key(key: &str, text: &str) -> anyhow::Result<()> {
    check_random(text).with_context(|| refused(key))
}

fn refused(key: &str) -> String {
    format!("bad setting `{key}`: production mode refuses it")
}

fn check(key: &str, text: &str) -> anyhow::Result<()> {
    let name = key.rsplit('.').next().and_then(|name| name.split('[').next()).unwrap_or(key);
    let is_among = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    ensure!(name != "saboteur", "it lets a test crash and fail steps");
    if KEYS.contains(&name) {
        check_random(text)?;
    } else if is_among(&CREDENTIALS) {
        let is_simulated = text.starts_with(SIMULATED) || text.contains(DEV_MARK);
        ensure!(!is_simulated, "it belongs to the simulator or to dev mode");
    } else if is_among(&CERTIFICATES) {
        check_certificates(Path::new(text))?;
    } else if name == "pki_dir" {
        check_certificates(&Path::new(text).join("ca.pem"))?;
    }
    Ok(())
}

fn check_random(text: &str) -> anyhow::Result<()> {
    const ADVICE: &str = "make one with `openssl rand -base64 32`";
    ensure!(!text.contains(DEV_MARK), "dev mode made this key; {ADVICE}");
    // What is no key at all is for its reader to report.
    let bytes = STANDARD.decode(text.trim().trim_start_matches("whsec_")).unwrap_or_default();
    ensure!(bytes.len() < 16 || !is_pattern(&bytes), "this key is a placeholder; {ADVICE}");
    Ok(())
}

/// A word over and over, or a count. Random bytes, and random letters or hex digits, are neither.
fn is_pattern(bytes: &[u8]) -> bool {
    let repeats = (1..=bytes.len() / 2).any(|gap| bytes[gap..] == bytes[..bytes.len() - gap]);
    let counted = bytes.windows(2).filter(|pair| pair[1].wrapping_sub(pair[0]) == 1).count();
    repeats || counted > bytes.len() * 2 / 3 || HashSet::<&u8>::from_iter(bytes).len() <= 6
}

/// A file that cannot be read is for its reader to report.
fn check_certificates(path: &Path) -> anyhow::Result<()> {
    let held = Certificate::all_in(&fs::read_to_string(path).unwrap_or_default());
    ensure!(
        !held.iter().flatten().any(Certificate::is_for_dev),
        "{} is under dev mode's certificate authority; make one with `gpuaas pki init`",
        path.display()
    );
    Ok(())
}
