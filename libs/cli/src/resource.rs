//! What the kinds of resource have in common, and finding one by what a person calls it.

use anyhow::{Result, bail};
use domain::text::short;
use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::{failure::Exit, output::Column, session::Session};

/// Less of an id than this is more likely a mistyped name.
const SHORTEST: usize = 4;
pub const AT_ONCE: usize = 8;

#[expect(async_fn_in_trait, reason = "a command runs on one task, so no future need be Send")]
pub trait Resource: prost::Name + Default + Clone {
    const NOUN: &str;
    /// The command that lists them, after `gpuaas`.
    const LIST: &str;
    const COLUMNS: &[Column<'static>];
    /// The fields that would only clutter its details.
    const OMITTED: &[&str] = &["version"];

    fn id(&self) -> &str;

    /// Empty if it has none.
    fn name(&self) -> &str {
        ""
    }

    fn has_ended(&self) -> bool {
        false
    }

    /// Its tenant and its project. Either is empty if it belongs to none.
    fn home(&self) -> (&str, &str) {
        ("", "")
    }

    /// All in the session's scope.
    async fn list(session: &Session) -> Result<Vec<Self>>;

    async fn get(session: &Session, id: String) -> Result<Self>;

    /// Reads these again, in the same order.
    async fn refresh(session: &Session, stale: &[&Self]) -> Result<Vec<Self>> {
        get_each(session, stale).await
    }

    /// Finds one by its id, its name, or either end of a generated id.
    async fn find(session: &Session, text: &str) -> Result<Self> {
        if let Ok(id) = Uuid::try_parse(text) {
            let found = Self::get(session, id.to_string()).await?;
            return check_scope(session, &found).await.map(|()| found);
        }
        let all = Self::list(session).await?;
        Self::get(session, pick(&all, text)?.id().to_owned()).await
    }

    /// As people are told of it, such as `node train (5f1c09ab) of acme/lab`.
    fn title(&self) -> String {
        let home = match self.home() {
            ("", _) => String::new(),
            (tenant, "") => format!(" of {tenant}"),
            (tenant, project) => format!(" of {tenant}/{project}"),
        };
        match (self.name(), short(self.id())) {
            (name, id) if name.is_empty() || name == id => format!("{} {id}{home}", Self::NOUN),
            (name, id) => format!("{} {name} ({id}){home}", Self::NOUN),
        }
    }
}

/// A whole id must not reach beyond `--tenant` and `--project`, although the caller's roles may.
async fn check_scope<R: Resource>(session: &Session, found: &R) -> Result<()> {
    let ((tenant, project), home) = (session.filter(), found.home());
    let differs = |meant: &str, own: &str| !meant.is_empty() && !own.is_empty() && meant != own;
    // What another project shares is in the list too.
    let is_outside = differs(&tenant, home.0)
        || differs(&project, home.1)
            && R::list(session).await?.iter().all(|it| it.id() != found.id());
    if is_outside {
        let cause = format!("{} lies outside the tenant and project that are set", found.title());
        bail!(Exit::NotFound.because(cause).next("name its own with --tenant and --project"));
    }
    Ok(())
}

pub async fn get_each<R: Resource>(session: &Session, stale: &[&R]) -> Result<Vec<R>> {
    let reads = stream::iter(stale).map(|it| R::get(session, it.id().to_owned()));
    reads.buffered(AT_ONCE).try_collect().await
}

pub fn pick<'a, R: Resource>(all: &'a [R], text: &str) -> Result<&'a R> {
    let matching = |test: &dyn Fn(&R) -> bool| Vec::from_iter(all.iter().filter(|it| test(it)));
    let is_named = |it: &R| !text.is_empty() && it.name() == text;
    // An id that someone chose is never abbreviated: `acme` must not mean `acme-prod`.
    let is_abbreviated = |it: &R| {
        let (id, part) = (it.id(), text.to_lowercase());
        short(id) != id && part.len() >= SHORTEST && (id.starts_with(&part) || id.ends_with(&part))
    };
    let ways = [
        matching(&|it| it.id() == text),
        matching(&|it| is_named(it) && !it.has_ended()),
        all.iter().rfind(|it| is_named(it)).into_iter().collect(),
        matching(&is_abbreviated),
    ];
    let (noun, list) = (R::NOUN, R::LIST);
    match ways.iter().find(|found| !found.is_empty()).map(Vec::as_slice) {
        Some([one]) => Ok(one),
        Some(several) => {
            let ids = some_of(&Vec::from_iter(several.iter().map(|it| short(it.id()))));
            let cause = format!("the {noun} {text:?} could be {ids}");
            bail!(Exit::BadInput.because(cause).next("name it by one of those ids"))
        }
        None => {
            let cause = format!("there is no {noun} {text:?}");
            bail!(Exit::NotFound.because(cause).next(format!("see `gpuaas {list}`")))
        }
    }
}

/// `a, b or c`, cut short where there are many.
pub fn some_of(choices: &[&str]) -> String {
    const MOST: usize = 6;
    match choices {
        [first @ .., last] if (1..MOST).contains(&first.len()) => {
            format!("{} or {last}", first.join(", "))
        }
        _ if choices.len() > MOST => {
            format!("{} or {} more", choices[..MOST].join(", "), choices.len() - MOST)
        }
        _ => choices.concat(),
    }
}
