//! What surrounds a page.

use maud::{DOCTYPE, Markup, html};
use url::Url;

use super::{csrf, navigation};
use crate::{
    assets,
    reply::{Notice, Page},
    visit::Visit,
};

fn head(title: &str) -> Markup {
    html! {
        meta charset="utf-8";
        meta name="viewport" content="width=device-width, initial-scale=1";
        title { (title) " · gpuaas" }
        link rel="stylesheet" href=(assets::url("console.css"));
    }
}

fn icon_and_script() -> Markup {
    html! {
        link rel="icon" href=(assets::url("icon.svg"));
        // Not deferred, since it sets the theme before anything is drawn.
        script src=(assets::url("console.js")) {}
    }
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src=(assets::url("icon.svg")) alt="" width="22" height="22"; "gpuaas" } }
}

pub fn full(visit: &Visit, page: &Page, notice: Option<Notice>) -> String {
    let caller = &visit.caller;
    let mut roles = Vec::from_iter(
        caller.roles.iter().chain(caller.projects.iter().flat_map(|it| &it.roles)).cloned(),
    );
    roles.sort();
    roles.dedup();
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head { (head(&page.title)) (icon_and_script()) }
            body.shell {
                a.skip href="#content" { "Skip to the content" }
                aside.sidebar {
                    .top {
                        (brand())
                        button.button.menu type="button" data-menu aria-expanded="false" { "Menu" }
                    }
                    (navigation::menu(visit))
                    .account {
                        strong { (caller.name) }
                        small { (roles.join(", ")) }
                        .buttons {
                            button.button.with-script type="button" data-theme-switch { "Theme" }
                            form method="post" action="/logout" { (csrf(visit)) button.button { "Log out" } }
                        }
                    }
                }
                .content {
                    #stale.banner.warn role="status" hidden {}
                    @if let Some(Notice(notice)) = notice { .banner.good role="status" { (notice) } }
                    main #content tabindex="-1" data-refresh=[page.refresh] { (heading(page)) (page.body) }
                }
            }
        }
    };
    markup.into_string()
}

fn heading(page: &Page) -> Markup {
    html! {
        header {
            div {
                @if let Some((name, path)) = &page.parent { a.parent href=(path) { "← " (name) } }
                .title { h1 { (page.title) } span aria-live="polite" { (page.badge) } }
                @if !page.lead.is_empty() { p.lead { (page.lead) } }
            }
            .buttons { (page.actions) }
        }
    }
}

/// For someone who is not logged in. With `onward`, the browser goes there at once.
pub fn bare(title: &str, onward: Option<&Url>, body: &Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                (head(title)) (icon_and_script())
                @if let Some(url) = onward { meta http-equiv="refresh" content={ "0;url=" (url) }; }
            }
            body.bare { main { (brand()) (body) } }
        }
    };
    markup.into_string()
}

/// For another site's frame. `theme` is `light`, `dark`, or anything else for the system's.
pub fn framed(theme: &str, body: &Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" data-theme=(theme) { head { (head("GPU metrics")) } body.framed { main { (body) } } }
    };
    markup.into_string()
}
