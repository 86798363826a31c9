//! Forms. A refused one comes back with its cause, and with all that was typed.

use axum::http::StatusCode;
use maud::{Markup, Render, html};
use uuid::Uuid;

use super::Word;
use crate::{
    fields::Fields,
    guard::CSRF_FIELD,
    reply::{Page, Reply},
    trouble::Result,
    visit::{ONCE_FIELD, Visit},
};

/// With this field a form only asks for its price.
const PREVIEW_FIELD: &str = "preview";

/// A page that asks, and then acts. Its page needs a parent, which Cancel leads to.
pub struct Form {
    page: Page,
    submit: String,
    is_dangerous: bool,
    body: Markup,
    price: Option<Markup>,
}

impl Form {
    pub fn new(page: Page, submit: &str, body: Markup) -> Self {
        Self { page, submit: submit.to_owned(), is_dangerous: false, body, price: None }
    }

    pub fn dangerous(self) -> Self {
        Self { is_dangerous: true, ..self }
    }

    pub fn priced(self, price: Markup) -> Self {
        Self { price: Some(price), ..self }
    }

    /// Runs `act` if the form was sent, and shows the form unless that succeeds.
    pub async fn run(
        self,
        visit: &Visit,
        act: impl Future<Output = Result<Reply>>,
    ) -> Result<Reply> {
        let mut refusal = None;
        if visit.is_post && !visit.fields.has(PREVIEW_FIELD) {
            match act.await {
                Err(trouble) if trouble.status() != StatusCode::UNAUTHORIZED => {
                    refusal = Some(trouble)
                }
                settled => return settled,
            }
        }
        let Self { mut page, submit, is_dangerous, body, price } = self;
        page.status = refusal.as_ref().map_or(StatusCode::OK, |it| it.status());
        // The same key again, since an answer that was lost may have been a yes.
        let fresh = Uuid::new_v4().to_string();
        let once = if visit.is_post { visit.fields.or(ONCE_FIELD, &fresh) } else { &fresh };
        let form = html! {
            @if let Some(refusal) = refusal { (refusal.view()) }
            form.stack method="post" action=(visit.path) data-priced[price.is_some()] {
                (csrf(visit))
                input type="hidden" name=(ONCE_FIELD) value=(once);
                (body)
                @if let Some(price) = &price { #price.price aria-live="polite" { (price) } }
                .buttons {
                    button.button.primary[!is_dangerous].danger[is_dangerous] { (submit) }
                    @if price.is_some() {
                        button.button.no-script name=(PREVIEW_FIELD) formnovalidate { "Update the price" }
                    }
                    @if let Some((_, back)) = &page.parent { a.button href=(back) { "Cancel" } }
                }
            }
        };
        page.show(form)
    }
}

pub fn csrf(visit: &Visit) -> Markup {
    html! { input type="hidden" name=(CSRF_FIELD) value=(visit.csrf); }
}

/// A button that acts at once, for what is harmless to repeat.
pub fn post_button(visit: &Visit, label: &str, action: impl Render) -> Markup {
    html! { form method="post" action=(action) { (csrf(visit)) button.button { (label) } } }
}

/// A row of fields that narrow a list.
pub fn filters(fields: Markup) -> Markup {
    html! { form.filters role="search" { (fields) button.button { "Filter" } } }
}

/// One labelled control, showing what was sent or else its default.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    sent: &'a Fields,
    name: &'a str,
    label: &'a str,
    hint: &'a str,
    default: &'a str,
    is_required: bool,
}

impl Fields {
    pub fn field<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        Field { sent: self, name, label, hint: "", default: "", is_required: false }
    }
}

impl<'a> Field<'a> {
    pub fn hint(self, hint: &'a str) -> Self {
        Self { hint, ..self }
    }

    pub fn default(self, default: &'a str) -> Self {
        Self { default, ..self }
    }

    pub fn required(self) -> Self {
        self.required_if(true)
    }

    pub fn required_if(self, is_required: bool) -> Self {
        Self { is_required, ..self }
    }

    fn value(&self) -> &str {
        if self.sent.has(self.name) { self.sent.raw(self.name) } else { self.default }
    }

    fn id(&self) -> String {
        format!("field-{}", self.name)
    }

    fn hint_id(&self) -> Option<String> {
        (!self.hint.is_empty()).then(|| format!("hint-{}", self.name))
    }

    fn around(&self, control: Markup) -> Markup {
        html! {
            .field {
                label for=(self.id()) { (self.label) }
                (control)
                @if let Some(id) = self.hint_id() { small id=(id) { (self.hint) } }
            }
        }
    }

    pub fn text(self) -> Markup {
        self.input("text")
    }

    /// `kind` is an input's `type`.
    pub fn input(self, kind: &str) -> Markup {
        self.around(html! {
            input id=(self.id()) type=(kind) name=(self.name) value=(self.value()) required[self.is_required]
                autocomplete="off" spellcheck="false" aria-describedby=[self.hint_id()];
        })
    }

    pub fn number(self, min: Option<i64>, max: Option<i64>) -> Markup {
        self.around(html! {
            input id=(self.id()) type="number" name=(self.name) value=(self.value()) min=[min] max=[max]
                required[self.is_required] aria-describedby=[self.hint_id()];
        })
    }

    pub fn lines(self) -> Markup {
        self.around(html! {
            textarea id=(self.id()) name=(self.name) rows="3" required[self.is_required] spellcheck="false"
                aria-describedby=[self.hint_id()] { (self.value()) }
        })
    }

    /// Each option by its value and label.
    pub fn select<V: AsRef<str>, L: Render>(
        self,
        options: impl IntoIterator<Item = (V, L)>,
    ) -> Markup {
        self.around(html! {
            select id=(self.id()) name=(self.name) required[self.is_required] aria-describedby=[self.hint_id()] {
                @for (value, label) in options {
                    option value=(value.as_ref()) selected[value.as_ref() == self.value()] { (label) }
                }
            }
        })
    }

    /// Like [`Self::select`], after an option for none.
    pub fn select_or(
        self,
        none: &str,
        options: impl IntoIterator<Item = (String, String)>,
    ) -> Markup {
        self.select([(String::new(), none.to_owned())].into_iter().chain(options))
    }

    /// Any value of an enum, or none.
    pub fn any_of<T: Word>(self) -> Markup {
        self.select_or("Any", T::all().map(|it| (it.word().to_owned(), it.label())))
    }

    /// Like [`Self::select`], with each option as a card.
    pub fn cards<V: AsRef<str>>(self, options: impl IntoIterator<Item = (V, Markup)>) -> Markup {
        html! {
            fieldset.field {
                legend { (self.label) }
                .cards { @for (value, card) in options {
                    label.card {
                        input type="radio" name=(self.name) value=(value.as_ref()) required
                            checked[value.as_ref() == self.value()];
                        span { (card) }
                    }
                } }
            }
        }
    }

    /// It sends its default as its value, so that several can share a name.
    pub fn checkbox(self) -> Markup {
        let is_checked = self.sent.all(self.name).iter().any(|sent| sent == self.default);
        html! {
            label.check {
                input type="checkbox" name=(self.name) value=(self.default) checked[is_checked] required[self.is_required];
                span { (self.label) @if !self.hint.is_empty() { small { (self.hint) } } }
            }
        }
    }
}
