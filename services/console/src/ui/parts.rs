//! Tables, badges and the other small parts.

use std::collections::BTreeMap;

use maud::{Markup, Render, html};

use super::{Word, nothing, sentence, short};
use crate::{fields::Fields, trouble::Result};

/// The query field that holds a list's page token.
pub const PAGE: &str = "page";
pub const PAGE_SIZE: u32 = 50;

pub fn badge(value: impl Word) -> Markup {
    badge_of(value.word())
}

pub fn badge_of(word: &str) -> Markup {
    let tone = match word {
        "ACTIVE"
        | "AVAILABLE"
        | "RUNNING"
        | "READY"
        | "HEALTHY"
        | "INTACT"
        | "OK"
        | "SERVING"
        | "RESOLVED"
        | "REGISTRATION_COMPLETE" => "good",
        "LEASED" | "OPEN" | "INFO" => "info",
        "PENDING" | "PROVISIONING" | "SCALING" | "STARTING" | "STOPPING" | "RELEASING"
        | "DELETING" | "DECOMMISSIONING" | "CLEANING" | "TESTING" | "ONBOARDING" | "CHANGING"
        | "JOINING" | "DRAINING" => "busy",
        "WARNING" | "DEGRADED" | "SUSPENDED" | "CORDONED" | "MAINTENANCE" | "UNKNOWN"
        | "AWAITING_APPROVAL" | "NOT_READY" | "AWAIT_HANDSHAKE" => "warn",
        "FAILED" | "QUARANTINED" | "CRITICAL" | "FIRING" | "DRIFTED" | "UNREACHABLE" | "LOST" => {
            "bad"
        }
        _ => "plain",
    };
    html! { span class={ "badge " (tone) } { (word.replace('_', " ")) } }
}

/// A heading that begins with `#` is of a column of numbers. `empty` stands in for no rows.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Markup>, empty: Markup) -> Markup {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return empty;
    }
    html! {
        .scroll tabindex="0" {
            table {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) }
                } } }
                tbody { @for row in rows { (row) } }
            }
        }
    }
}

pub fn empty(title: &str, help: impl Render) -> Markup {
    html! { .empty { strong { (title) } p { (help) } } }
}

/// `tone` is `info`, `warn` or `bad`. Nothing is shown for no text.
pub fn banner(tone: &str, title: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { div class={ "banner " (tone) } { strong { (title) } p.cause { (text) } } } }
}

pub fn section(title: &str, body: Markup) -> Markup {
    html! { section { h2 { (title) } (body) } }
}

/// One of several on a page, which its failure should not take along.
pub fn panel(title: &str, body: Result<Markup>) -> Markup {
    section(title, body.unwrap_or_else(|trouble| trouble.view()))
}

pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}

pub fn figure(name: &str, value: impl Render, note: impl Render) -> Markup {
    html! { .figure { span.caption { (name) } strong { (value) } small { (note) } } }
}

pub fn pairs(pairs: &BTreeMap<String, String>) -> Markup {
    if pairs.is_empty() {
        return nothing();
    }
    html! { @for (key, value) in pairs { span.chip title=(value) { span.faint { (key) "=" } (short(value)) } " " } }
}

/// What a resource is doing within its state.
pub fn doing(phase: &str, reason: &str) -> Markup {
    html! { (sentence(phase)) @if !reason.is_empty() { small.reason { (reason) } } }
}

/// Nothing is shown unless `offered`.
pub fn link_button(offered: bool, style: &str, label: &str, href: impl Render) -> Markup {
    html! { @if offered { a class={ "button " (style) } href=(href) { (label) } } }
}

pub fn pager(query: &Fields, next_page_token: &str) -> Markup {
    let is_first = query.get(PAGE).is_empty();
    html! {
        @if !is_first || !next_page_token.is_empty() {
            nav.pager aria-label="Pages" {
                (link_button(!is_first, "", "First page", query.with(PAGE, "")))
                (link_button(!next_page_token.is_empty(), "", "Next page", query.with(PAGE, next_page_token)))
            }
        }
    }
}

/// Links that switch one field of the query, each by its value and label. The first is the default.
pub fn tabs(query: &Fields, name: &str, choices: &[(&str, &str)]) -> Markup {
    let chosen = query.or(name, choices.first().map_or("", |(value, _)| value));
    let from_start = query.without(PAGE);
    html! {
        nav.tabs aria-label=(name) { @for (value, label) in choices {
            a href=(from_start.with(name, value)) aria-current=[(chosen == *value).then_some("true")] { (label) }
        } }
    }
}
