//! Times, numbers and ids, as people read them.

pub use domain::text::short;
use domain::time::{self, Time};
use maud::{Markup, html};
use proto::time::Timestamp;
use rust_decimal::Decimal;

const ACRONYMS: [&str; 7] = ["GPU", "CPU", "GB", "IB", "TB", "VRF", "NFS"];

/// `AWAITING_APPROVAL` becomes `Awaiting approval`.
pub fn sentence(word: &str) -> String {
    let case = |(index, part): (usize, &str)| match part.split_at_checked(1) {
        _ if part == "PKEY" => "PKey".to_owned(),
        _ if ACRONYMS.contains(&part) => part.to_owned(),
        Some((first, rest)) if index == 0 => first.to_uppercase() + &rest.to_lowercase(),
        _ => part.to_lowercase(),
    };
    Vec::from_iter(word.split('_').enumerate().map(case)).join(" ")
}

pub fn instant(at: Option<Timestamp>) -> Option<Time> {
    at.and_then(proto::time::decode)
}

pub fn nothing() -> Markup {
    html! { span.faint { "–" } }
}

/// The text, or a dash for none.
pub fn text(text: &str) -> Markup {
    if text.is_empty() {
        nothing()
    } else {
        html! { (text) }
    }
}

pub fn date_time(at: Option<Timestamp>) -> Markup {
    let Some(at) = instant(at) else { return nothing() };
    html! { time datetime=(at.to_rfc3339()) { (at.format("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn ago(at: Option<Timestamp>) -> Markup {
    let Some(at) = instant(at) else { return nothing() };
    let seconds = (time::now() - at).as_seconds_f64();
    html! {
        time datetime=(at.to_rfc3339()) title=(at.format("%Y-%m-%d %H:%M:%S UTC")) {
            @if seconds <= -60.0 { "in " (duration(-seconds)) }
            @else if seconds < 60.0 { "just now" }
            @else { (duration(seconds)) " ago" }
        }
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{:.1} s", seconds.max(0.0)),
        ..60.0 => format!("{:.0} s", seconds.floor()),
        ..7200.0 => format!("{:.0} min", (seconds / 60.0).floor()),
        ..172_800.0 => format!("{:.0} h", (seconds / 3600.0).floor()),
        _ => format!("{:.0} days", (seconds / 86_400.0).floor()),
    }
}

/// With a comma between thousands, and every digit kept.
pub fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let first = usize::from(text.starts_with('-'));
    let mut end = text.find('.').unwrap_or(text.len());
    while end > first + 3 && text.is_ascii() {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

pub fn money(amount: &str, currency: &str) -> Markup {
    html! { span.money { (grouped(amount)) " " span.faint { (currency) } } }
}

/// Hours and the like come with nine places, of which three are worth reading.
pub fn quantity(decimal: &str) -> String {
    decimal
        .parse::<Decimal>()
        .map_or_else(|_| decimal.to_owned(), |it| grouped(it.round_dp(3).normalize()))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// `path` is completed by the id.
pub fn id_link(path: &str, id: &str) -> Markup {
    if id.is_empty() {
        return nothing();
    }
    html! { a.mono href={ (path) "/" (id) } title=(id) { (short(id)) } }
}
