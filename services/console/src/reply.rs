//! What a page's function gives back.

use axum::{body::Bytes, http::StatusCode};
use maud::Markup;
use serde::{Deserialize, Serialize};

use crate::{cookies::Kept, trouble::Result};

pub enum Reply {
    Page(Box<Page>),
    /// To a path of ours, where the notice is shown once.
    Go(String, Option<Notice>),
    Csv {
        name: String,
        body: Bytes,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Notice(pub String);

impl Kept for Notice {
    const NAME: &'static str = "notice";
}

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// The page above it, by name and path.
    pub parent: Option<(String, String)>,
    pub badge: Markup,
    pub lead: &'static str,
    pub actions: Markup,
    pub body: Markup,
    /// The seconds after which the browser brings it up to date.
    pub refresh: Option<u8>,
    pub status: StatusCode,
}

impl Reply {
    pub fn done(path: impl Into<String>, notice: impl Into<String>) -> Result<Self> {
        Ok(Self::Go(path.into(), Some(Notice(notice.into()))))
    }
}

impl Page {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    pub fn under(self, name: impl Into<String>, path: impl Into<String>) -> Self {
        Self { parent: Some((name.into(), path.into())), ..self }
    }

    pub fn badge(self, badge: Markup) -> Self {
        Self { badge, ..self }
    }

    pub fn lead(self, lead: &'static str) -> Self {
        Self { lead, ..self }
    }

    pub fn actions(self, actions: Markup) -> Self {
        Self { actions, ..self }
    }

    pub fn live(self, seconds: u8) -> Self {
        Self { refresh: Some(seconds), ..self }
    }

    pub fn show(self, body: Markup) -> Result<Reply> {
        Ok(Reply::Page(Box::new(Self { body, ..self })))
    }
}
