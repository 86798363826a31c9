//! The phases that a resource has been through, and the one that it is in.

use domain::time;
use maud::{Markup, html};
use proto::common::v1::Progress;

use super::{ago, duration, instant, sentence};

/// While it `is_moving`, the last phase is under way.
pub fn timeline(progress: Option<&Progress>, is_moving: bool) -> Markup {
    let Some(Progress { history, waiting_for, deadline, .. }) = progress else { return html! {} };
    let ends = history.iter().skip(1).map(|next| instant(next.at)).chain([None]);
    let is_overdue = instant(*deadline).is_some_and(|deadline| deadline < time::now());
    html! {
        ol.timeline { @for (entry, end) in history.iter().zip(ends) {
            @let (start, is_running) = (instant(entry.at), end.is_none() && is_moving);
            li.running[is_running] {
                span.phase { (sentence(&entry.phase)) }
                @if let Some(start) = start {
                    @if end.is_some() || is_running {
                        span.took { (duration((end.unwrap_or_else(time::now) - start).as_seconds_f64())) }
                    }
                    time.faint datetime=(start.to_rfc3339()) { (start.format("%b %-d, %H:%M:%S")) }
                }
                @if is_running && !waiting_for.is_empty() {
                    small.reason {
                        "Waiting: " (waiting_for) "."
                        @if deadline.is_some() {
                            @if is_overdue { " It was due " } @else { " Its deadline is " } (ago(*deadline)) "."
                        }
                    }
                }
            }
        } }
    }
}
