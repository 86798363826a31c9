//! An app's images, each pinned by its digest.

use domain::{AppId, ArtifactId, Error, Owner, Result, Scope, Service};
use proto::apps::v1::{self as api, ArtifactState};
use reconcile::{Announcement, Record, Resource};
use serde::{Deserialize, Serialize};

const MUTABLE: &str = "a tag can move; pin the image by its digest, as REPOSITORY@sha256:…";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub id: ArtifactId,
    pub app_id: AppId,
    /// The app's.
    owner: Option<Owner>,
    repository: Repository,
    pub image: Option<String>,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Stage {
    Intended,
    Published,
    Promoted,
    Withdrawn(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository(String);

impl Repository {
    /// An error never quotes it, since it may hold a password.
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        let (registry, path) = text.trim().split_once('/').unwrap_or(("", text));
        let (host, port) = registry.split_once(':').unwrap_or((registry, "443"));
        let is_solid = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
        let is_name = |it: &str| {
            it.starts_with(is_solid)
                && it.ends_with(is_solid)
                && it.chars().all(|it| is_solid(it) || "._-".contains(it))
        };
        let problem = if registry.contains('@') {
            "must not hold registry credentials"
        } else if path.contains(':') && !path.contains('@') {
            MUTABLE
        } else if !is_name(host)
            || port.parse::<u16>().is_err()
            || !(registry.contains(['.', ':']) || host == "localhost")
        {
            "must begin with its registry's host, as in registry.example.com/team/server"
        } else if text.len() > 255 || !path.split('/').all(is_name) {
            "must be at most 255 lower-case letters, digits, '.', '_', '-' and '/', without a tag or a digest"
        } else {
            return Ok(Self(text.trim().to_owned()));
        };
        Err(Error::invalid(field, problem))
    }
}

pub fn digest<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    let digits = text.trim().strip_prefix("sha256:").unwrap_or_default();
    if digits.len() == 64 && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f')) {
        return Ok(text.trim());
    }
    Err(Error::invalid(
        field,
        "must be a digest, and no tag: sha256: and 64 lower-case hexadecimal digits",
    ))
}

pub fn check_image(field: &str, image: &str) -> Result<()> {
    let (repository, pinned) =
        image.rsplit_once('@').ok_or_else(|| Error::invalid(field, MUTABLE))?;
    if repository.rsplit('/').next().is_some_and(|name| name.contains(':')) {
        return Err(Error::invalid(field, "has a tag beside its digest; leave the tag out"));
    }
    Repository::parse(field, repository).and(digest(field, pinned)).map(drop)
}

impl Artifact {
    pub fn new(app: &super::App, repository: Repository) -> Self {
        let (app_id, owner) = (app.id.clone(), app.owner.clone());
        Self {
            id: ArtifactId::generate(),
            app_id,
            owner,
            repository,
            image: None,
            stage: Stage::Intended,
        }
    }

    pub fn is_owned_within(&self, scope: &Scope) -> bool {
        super::catalog::owns(scope, self.owner.as_ref())
    }

    pub fn publish(&mut self, digest: &str) -> Result<()> {
        let image = Some(format!("{}@{digest}", self.repository.0));
        match self.stage {
            Stage::Intended => (self.image, self.stage) = (image, Stage::Published),
            Stage::Published | Stage::Promoted if self.image == image => {}
            _ => return Err(self.is_not("intended")),
        }
        Ok(())
    }

    pub fn promote(&mut self) -> Result<()> {
        match self.stage {
            Stage::Published | Stage::Promoted => self.stage = Stage::Promoted,
            Stage::Intended | Stage::Withdrawn(_) => return Err(self.is_not("published")),
        }
        Ok(())
    }

    pub fn withdraw(&mut self, reason: &str) {
        if !matches!(self.stage, Stage::Withdrawn(_)) {
            self.stage = Stage::Withdrawn(reason.into());
        }
    }

    /// `runner` is `None` for the app's own use of it, in a new version.
    pub fn check_usable(&self, field: &str, runner: Option<&Owner>) -> Result<()> {
        match &self.stage {
            Stage::Withdrawn(reason) => {
                Err(Error::conflict(format!("{field}: its image was withdrawn: {reason}")))
            }
            Stage::Published if runner.is_some() && runner != self.owner.as_ref() => {
                Err(Error::conflict(format!(
                    "{field}: its image is not promoted yet, so only the app's own project may run it"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn view(record: &Record<Self>) -> api::Artifact {
        let Self { id, app_id, repository, image, stage, .. } = &record.resource;
        let (state, reason) = match stage {
            Stage::Intended => (ArtifactState::Intended, ""),
            Stage::Published => (ArtifactState::Published, ""),
            Stage::Promoted => (ArtifactState::Promoted, ""),
            Stage::Withdrawn(reason) => (ArtifactState::Withdrawn, reason.as_str()),
        };
        let image = image.clone().unwrap_or_default();
        api::Artifact {
            artifact_id: id.to_string(),
            app_id: app_id.to_string(),
            repository: repository.0.clone(),
            digest: image.split_once('@').unwrap_or_default().1.into(),
            image,
            state: state.into(),
            reason: reason.into(),
            created_at: Some(proto::time::encode(record.progress.created_at)),
        }
    }

    fn is_not(&self, wanted: &str) -> Error {
        Error::conflict(format!(
            "artifact {} is {}, and no longer or not yet {wanted}",
            self.id,
            self.phase()
        ))
    }
}

impl Resource for Artifact {
    const KIND: &'static str = "artifacts";
    const SERVICE: Service = Service::CompassOrchestrator;
    const CONSUMERS: &'static [Service] = &[Service::AlertRelay];
    type Id = ArtifactId;

    fn id(&self) -> &ArtifactId {
        &self.id
    }

    fn phase(&self) -> &'static str {
        (&self.stage).into()
    }

    fn due_in(&self) -> Option<std::time::Duration> {
        None
    }

    fn announce(
        before: Option<&Self>,
        after: &Record<Self>,
    ) -> impl IntoIterator<Item = Announcement> {
        let artifact = &after.resource;
        if artifact.stage == Stage::Intended || before.is_some_and(|it| it.stage == artifact.stage)
        {
            return None;
        }
        let news = Announcement::new(format!("artifact.{}", artifact.phase()), &Self::view(after));
        Some(match &artifact.owner {
            Some(owner) => news.about(&owner.tenant_id, Some(&owner.project_id)),
            None => news,
        })
    }
}
