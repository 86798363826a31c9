//! Palo Alto PAN-OS, through its XML API.
//!
//! Writes go to a candidate configuration that all administrators share. We commit and revert only
//! our own administrator's part of it, and believe only the running configuration.

mod answer;
mod element;
mod shelf;

use std::time::Duration;

use anyhow::anyhow;
use domain::{Error, Result};
use mesh::{outside::Http, retry::Policy};
use reconcile::Claim;
use reqwest::{Method, header::HeaderValue};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

pub use self::{
    answer::Answer,
    element::Element,
    shelf::{Shelf, Shelves},
};
use crate::config::PanosConfig;

/// How long a commit may hold up the writer before its work is put off.
const COMMIT_PATIENCE: Duration = Duration::from_mins(10);

pub struct Panos {
    http: Http,
    key: HeaderValue,
    pub config: PanosConfig,
}

impl Panos {
    pub fn new(config: &PanosConfig) -> anyhow::Result<Self> {
        let PanosConfig { url, standby_urls, ca_file, timeout, api_key, .. } = config;
        let mut key = HeaderValue::try_from(api_key.expose_secret().trim())
            .map_err(|_| anyhow!("bad setting `panos.api_key`: expected printable ASCII"))?;
        key.set_sensitive(true);
        let http = Http::new("PAN-OS", url, ca_file.as_deref(), *timeout, Policy::UNAVAILABLE)?;
        Ok(Self { http: http.with_standbys(standby_urls)?, key, config: config.clone() })
    }

    /// What is in force.
    pub async fn running(&self) -> Result<Shelves> {
        self.shelves("show").await
    }

    /// What would be, if everyone committed.
    pub async fn candidate(&self) -> Result<Shelves> {
        self.shelves("get").await
    }

    async fn shelves(&self, action: &str) -> Result<Shelves> {
        let mut shelves = Shelves::default();
        for &shelf in Shelf::ALL {
            let Some(xpath) = shelf.xpath(&self.config) else { continue };
            let list = self.read(action, &xpath).await?;
            shelves.put(shelf, list.iter().flat_map(Element::children).cloned());
        }
        Ok(shelves)
    }

    /// Whether a layer-3 interface of this name is in force.
    pub async fn has_trunk(&self, name: &str) -> Result<bool> {
        let found = self.read("show", &shelf::trunk_xpath(name)).await?;
        Ok(found.is_some_and(|interface| interface.find("layer3").is_some()))
    }

    async fn read(&self, action: &str, xpath: &str) -> Result<Option<Element>> {
        let answer = self.ask(&[("type", "config"), ("action", action), ("xpath", xpath)]).await?;
        if answer.is_absence() {
            return Ok(None);
        }
        let response = answer.accepted("show its configuration")?;
        Ok(response.find("result").and_then(|result| result.children().first().cloned()))
    }

    /// Creates or replaces an object. `set` would merge, and keep members that should go.
    pub async fn put(&self, claim: &Claim, shelf: Shelf, element: &Element) -> Result<()> {
        let (action, xpath) = match shelf {
            // The list is the operator's too, so this one is merged.
            Shelf::Imports => ("set", self.xpath(shelf)?),
            _ => ("edit", self.xpath_of(shelf, element.key())?),
        };
        let answer =
            self.write(claim, action, &xpath, &[("element", &element.to_string())]).await?;
        answer.accepted("change its configuration").map(drop)
    }

    pub async fn delete(&self, claim: &Claim, shelf: Shelf, key: &str) -> Result<()> {
        match self.write(claim, "delete", &self.xpath_of(shelf, key)?, &[]).await? {
            answer if answer.is_absence() => Ok(()),
            answer => answer.accepted("delete an object").map(drop),
        }
    }

    pub async fn move_rule(&self, claim: &Claim, name: &str, before: &str) -> Result<()> {
        let to = &[("where", "before"), ("dst", before)];
        match self.write(claim, "move", &self.xpath_of(Shelf::SecurityRules, name)?, to).await? {
            answer if answer.is_needless() => Ok(()),
            answer => answer.accepted("move a rule").map(drop),
        }
    }

    /// Drops all of our changes that are not committed.
    pub async fn revert(&self, claim: &Claim) -> Result<()> {
        let command = Element::node("revert/config", [self.only_ours()]).to_string();
        let answer = claim.fence(self.ask(&[("type", "op"), ("cmd", &command)])).await?;
        answer.accepted("revert our changes").map(drop)
    }

    /// Commits our changes, and waits for the job to end.
    pub async fn commit(&self, claim: &Claim) -> Result<()> {
        let command = Element::node("commit", [self.only_ours()]).to_string();
        let form = [("type", "commit"), ("action", "partial"), ("cmd", &command)];
        let queued = claim.fence(self.ask(&form)).await?.accepted("commit")?;
        match queued.text_at("result/job") {
            // There was nothing to commit.
            "" => Ok(()),
            job => self.await_job(job).await,
        }
    }

    async fn await_job(&self, id: &str) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < COMMIT_PATIENCE {
            let shown = self.show(Element::leaf("jobs/id", id)).await?;
            let mut jobs = shown.find("result").into_iter().flat_map(Element::children);
            let job = jobs.find(|job| job.text_at("id") == id && job.text_at("status") == "FIN");
            match job {
                Some(job) if job.text_at("result") == "OK" => return Ok(()),
                Some(job) => {
                    let details = job.find("details").map(Element::words).unwrap_or_default();
                    let failed = Error::conflict("the firewall's commit failed");
                    return Err(failed.caused_by(format!("job {id}: {details:.500}")));
                }
                None => {}
            }
            let pause = started.elapsed() / 4;
            sleep(pause.clamp(Duration::from_millis(20), Duration::from_secs(5))).await;
        }
        Err(Error::unavailable("the firewall is still committing"))
    }

    /// Holds `sw-version` and `advanced-routing`, among others.
    pub async fn system(&self) -> Result<Element> {
        let shown = self.show(Element::node("system/info", [])).await?;
        Ok(shown.find("result/system").cloned().unwrap_or_default())
    }

    /// Asks to delete an address that we never make, so only a refusal tells anything.
    pub async fn may_write(&self) -> Result<bool> {
        let xpath = self.xpath_of(Shelf::Addresses, "gpuaas-probe")?;
        match self.ask(&[("type", "config"), ("action", "delete"), ("xpath", &xpath)]).await? {
            answer if answer.lacks_rights() => Ok(false),
            answer if answer.is_absence() => Ok(true),
            answer => answer.accepted("delete an object").map(|_| true),
        }
    }

    async fn show(&self, what: Element) -> Result<Element> {
        let command = Element::node("show", [what]).to_string();
        self.ask(&[("type", "op"), ("cmd", &command)]).await?.accepted("show its state")
    }

    async fn write(
        &self,
        claim: &Claim,
        action: &str,
        xpath: &str,
        more: &[(&str, &str)],
    ) -> Result<Answer> {
        let form = [&[("type", "config"), ("action", action), ("xpath", xpath)], more].concat();
        claim.fence(self.ask(&form)).await
    }

    /// A passive firewall does nothing but say so, and its peer is then asked.
    async fn ask(&self, form: &[(&str, &str)]) -> Result<Answer> {
        let mut peers = 1..self.http.address_count();
        loop {
            let request = self.http.request(Method::POST, "/api/").form(form);
            let reply = self.http.send(request.header("X-PAN-KEY", self.key.clone())).await?;
            let answer = Answer::read(reply.status, reply.text())?;
            if !answer.is_from_standby() || peers.next().is_none() {
                return Ok(answer);
            }
            self.http.fail_over(&reply);
        }
    }

    fn only_ours(&self) -> Element {
        Element::members("partial/admin", [&self.config.username])
    }

    fn xpath(&self, shelf: Shelf) -> Result<String> {
        let missing = || Error::conflict("this site offers no egress NAT");
        shelf.xpath(&self.config).ok_or_else(missing)
    }

    /// XPath has no way to escape a quote. We make no name with one, but we also read names back.
    fn xpath_of(&self, shelf: Shelf, key: &str) -> Result<String> {
        if key.contains('\'') {
            return Err(Error::conflict("an object on the firewall has a quote in its name"));
        }
        let list = self.xpath(shelf)?;
        Ok(match shelf {
            Shelf::Imports => format!("{list}/member[text()='{key}']"),
            _ => format!("{list}/entry[@name='{key}']"),
        })
    }
}
