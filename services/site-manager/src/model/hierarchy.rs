//! The CA's own certificates, and how one follows another.

use std::time::Duration;

use domain::{
    Error, Identity, Result,
    time::{self, Time},
};
use pki::{
    Authority, Certificate, Fingerprint, Key, Lifetimes, Profile, Root, Roots, SigningRequest,
};
use serde::{Deserialize, Serialize};
use store::{Sealed, Sealer};

const PLACE: &str = "the certificate authority";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// The one above the intermediate comes first.
    pub roots: Vec<TrustedRoot>,
    pub retired: Vec<Fingerprint>,
    /// The intermediate, and what stands above it.
    chain: String,
    key: Sealed,
    /// Made in advance, so that an offline root can sign for a key that never leaves us.
    next_key: Sealed,
    /// Every intermediate that has served, so that an old file cannot bring one back.
    served: Vec<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedRoot {
    pub id: Fingerprint,
    pub certificate: String,
    /// Only for a root that we made ourselves, and only until it is replaced.
    key: Option<Sealed>,
    /// The names of the intermediates that have served under it.
    pub issuers: Vec<String>,
    pub superseded_at: Option<Time>,
}

impl Hierarchy {
    /// From the files of `pki init`, or of whoever else made the intermediate.
    pub fn begin(sealer: &Sealer, roots: &str, chain: &str, key: &str) -> Result<Self> {
        let blank = new_key(sealer)?;
        let (chain_so_far, retired, served) = Default::default();
        let mut hierarchy = Self {
            roots: Vec::new(),
            retired,
            chain: chain_so_far,
            key: blank.clone(),
            next_key: blank,
            served,
        };
        hierarchy.add_roots(roots)?;
        hierarchy.install(sealer, chain, key)?;
        Ok(hierarchy)
    }

    pub fn authority(&self, sealer: &Sealer) -> Result<Authority> {
        Authority::from_pem(&self.chain, &open(sealer, &self.key)?).map_err(Error::internal)
    }

    pub fn bundle(&self) -> String {
        self.roots.iter().map(|root| root.certificate.as_str()).collect()
    }

    pub fn has_known(&self, root: &Fingerprint) -> bool {
        self.retired.contains(root) || self.root(root).is_ok()
    }

    pub fn has_served(&self, intermediate: &Fingerprint) -> bool {
        self.served.contains(intermediate)
    }

    pub fn next_request(&self, sealer: &Sealer) -> Result<String> {
        let key = Key::from_pem(&open(sealer, &self.next_key)?);
        key.and_then(|key| key.signing_request()).map_err(Error::internal)
    }

    /// The present root, if its key is ours or is `key_file`.
    pub fn online_root(&self, sealer: &Sealer, key_file: Option<String>) -> Result<Option<Root>> {
        let Some(present) = self.roots.first() else { return Ok(None) };
        let own = present.key.as_ref().map(|key| open(sealer, key)).transpose()?;
        let certificates = present.certificate.clone() + &self.chain;
        Ok(own.or(key_file).and_then(|key| Root::from_pem(&certificates, &key).ok()))
    }

    /// Trusts further roots, unless they were retired.
    pub fn add_roots(&mut self, bundle: &str) -> Result<()> {
        for root in Certificate::all_in(bundle).map_err(Error::internal)? {
            if !self.retired.contains(&root.facts.fingerprint) {
                self.place_of(&root);
            }
        }
        Ok(())
    }

    pub fn rotate_issuer(
        &mut self,
        sealer: &Sealer,
        root: &Root,
        lifetimes: &Lifetimes,
    ) -> Result<()> {
        let request = SigningRequest::from_pem(&self.next_request(sealer)?);
        let chain = request.and_then(|request| root.sign_issuer(&request, lifetimes.issuer));
        self.install_next(sealer, &chain.map_err(Error::internal)?)
    }

    pub fn rotate_root(
        &mut self,
        sealer: &Sealer,
        root: &Root,
        lifetimes: &Lifetimes,
    ) -> Result<()> {
        let next = root.successor(lifetimes.root).map_err(Error::internal)?;
        let place = self.place_of(next.certificate());
        self.roots[place].key = Some(sealer.seal(PLACE, next.key_pem().as_bytes())?);
        self.rotate_issuer(sealer, &next, lifetimes)
    }

    /// Takes the answer to [`Self::next_request`].
    pub fn install_next(&mut self, sealer: &Sealer, chain: &str) -> Result<()> {
        self.install(sealer, chain, &open(sealer, &self.next_key)?)
    }

    /// Issues under this intermediate from now on. A root in its chain becomes the present one.
    pub fn install(&mut self, sealer: &Sealer, chain: &str, key: &str) -> Result<()> {
        let unfit = |problem: pki::Error| Error::invalid("chain", problem);
        let authority = Authority::from_pem(chain, key).map_err(unfit)?;
        let root = self.root_above(&authority, chain).map_err(unfit)?;
        if self.retired.contains(&root.facts.fingerprint) {
            return Err(Error::invalid("chain", "its root was retired"));
        }

        let place = self.place_of(&root);
        if place > 0 && !self.served.is_empty() {
            (self.roots[0].superseded_at, self.roots[0].key) = (Some(time::now()), None);
        }
        self.roots[..=place].rotate_right(1);
        self.roots[0].superseded_at = None;
        self.roots[0].issuers.push(authority.facts().subject.clone());
        self.served.push(authority.facts().fingerprint);
        let chain = Certificate::all_in(chain).map_err(unfit)?;
        self.chain = chain.iter().map(Certificate::to_pem).collect();
        (self.key, self.next_key) = (sealer.seal(PLACE, key.as_bytes())?, new_key(sealer)?);
        Ok(())
    }

    pub fn root(&self, id: &Fingerprint) -> Result<&TrustedRoot> {
        self.roots.iter().find(|root| root.id == *id).ok_or_else(|| Error::not_found("root", id))
    }

    pub fn superseded(&self) -> impl Iterator<Item = &TrustedRoot> {
        self.roots.iter().filter(|root| root.superseded_at.is_some())
    }

    pub fn oldest_superseded(&self) -> Option<&TrustedRoot> {
        self.superseded().min_by_key(|root| root.superseded_at)
    }

    /// Whether a root that is still trusted had been superseded by then.
    pub fn was_overlapping(&self, at: Time) -> bool {
        self.superseded().any(|root| root.superseded_at <= Some(at))
    }

    pub fn retire(&mut self, id: &Fingerprint) -> Result<()> {
        if self.retired.contains(id) {
            return Ok(());
        }
        let root = self.root(id)?;
        if Some(root) == self.roots.first() {
            return Err(Error::conflict("this is the present root; rotate it first"));
        }
        // Its predecessor has signed a bridge to it, and would keep it trusted.
        if let Some(older) = self.superseded().find(|it| it.superseded_at < root.superseded_at) {
            let older = older.id;
            return Err(Error::conflict(format!("the older root {older} must be retired first")));
        }
        self.roots.retain(|root| root.id != *id);
        self.retired.push(*id);
        Ok(())
    }

    /// Tries the intermediate out: what it signs must pass with those who know today's roots.
    fn root_above(&self, authority: &Authority, chain: &str) -> pki::Result<Certificate> {
        if !authority.facts().is_authority {
            return Err(pki::Error::NotAnAuthority);
        }
        let (request, profile) =
            (Key::generate()?.signing_request()?, Profile::Member(Identity::Portal));
        let trial = authority.issue(&request, &profile, Duration::from_mins(1))?;
        Roots::from_pem(&self.bundle())?.vouch_for(&trial)?;

        let own = Certificate::all_in(chain)?.into_iter().filter(Certificate::is_root);
        let vouches = |root: &Certificate| {
            Roots::from_pem(&root.to_pem()).is_ok_and(|root| root.vouch_for(&trial).is_ok())
        };
        let mut candidates: Vec<_> =
            own.chain(Certificate::all_in(&self.bundle())?).filter(vouches).collect();
        // Through a bridge, the old root vouches as well as the new.
        candidates.sort_by_key(|root| root.facts.subject != authority.facts().issuer);
        candidates.into_iter().next().ok_or(pki::Error::BadCertificate)
    }

    /// Adds it at the end if it is new.
    fn place_of(&mut self, root: &Certificate) -> usize {
        let id = root.facts.fingerprint;
        self.roots.iter().position(|known| known.id == id).unwrap_or_else(|| {
            let certificate = root.to_pem();
            self.roots.push(TrustedRoot {
                id,
                certificate,
                key: None,
                issuers: Vec::new(),
                superseded_at: None,
            });
            self.roots.len() - 1
        })
    }
}

fn new_key(sealer: &Sealer) -> Result<Sealed> {
    sealer.seal(PLACE, Key::generate().map_err(Error::internal)?.to_pem().as_bytes())
}

fn open(sealer: &Sealer, key: &Sealed) -> Result<String> {
    String::from_utf8(sealer.open(PLACE, key)?)
        .map_err(|_| Error::internal("a sealed key is not text"))
}
