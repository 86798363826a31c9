//! The API reference, drawn from the OpenAPI document that the API itself serves.

use std::collections::BTreeMap;

use client::Raw;
use domain::Error;
use maud::{Markup, html};
use serde_json::Value;

use crate::{
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

const HOME: &str = "/reference";

struct Document(Value);

struct Operation<'a> {
    method: String,
    path: &'a str,
    spec: &'a Value,
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The contract's comments put code between backticks.
fn prose(text: &Value) -> Markup {
    html! { @for (index, part) in string(text).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

impl Document {
    async fn read(visit: &Visit) -> Result<Self> {
        let request = Raw { path: "/openapi.json".into(), ..Raw::default() };
        let (mut chunks, mut json) = (visit.api.raw(&request).await?.body, Vec::new());
        while let Some(chunk) = chunks.next().await? {
            json.extend(chunk);
        }
        Ok(Self(serde_json::from_slice(&json).map_err(Error::internal)?))
    }

    fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        members(&self.0["paths"]).flat_map(|(path, methods)| {
            members(methods).map(|(method, spec)| Operation {
                method: method.to_uppercase(),
                path,
                spec,
            })
        })
    }

    fn follow<'a>(&'a self, value: &'a Value) -> &'a Value {
        value["$ref"].as_str().and_then(|to| self.0.pointer(to.strip_prefix('#')?)).unwrap_or(value)
    }

    /// An object's fields, or else what kind of thing it is.
    fn shape(&self, schema: &Value) -> Markup {
        let whole = self.follow(schema);
        let row = |(name, field): (&String, &Value)| {
            field_row(
                name,
                items(&whole["required"]).any(|it| it == name),
                field,
                &field["description"],
            )
        };
        let plain =
            html! { p { @if whole["enum"].is_array() { (kind(whole)) } @else { (kind(schema)) } } };
        table(&["Field", "Type", "Meaning"], members(&whole["properties"]).map(row), plain)
    }

    fn bodies(&self, holder: &Value) -> Markup {
        html! { @for (media_type, body) in members(&holder["content"]) { p.faint { code { (media_type) } } (self.shape(&body["schema"])) } }
    }
}

impl Operation<'_> {
    fn id(&self) -> &str {
        string(&self.spec["operationId"])
    }

    fn route(&self) -> Markup {
        html! { span class={ "method " (self.method) } { (self.method) } " " span.mono.path { (self.path) } }
    }
}

fn kind(schema: &Value) -> Markup {
    let names =
        Vec::from_iter(items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str));
    html! {
        @if let Some((_, name)) = string(&schema["$ref"]).rsplit_once('/') { a href={ (HOME) "/schemas/" (name) } { (name) } }
        @else if schema["anyOf"].is_array() || schema["oneOf"].is_array() {
            @for (index, one) in items(&schema["anyOf"]).chain(items(&schema["oneOf"])).enumerate() { @if index > 0 { " or " } (kind(one)) }
        }
        @else if schema["enum"].is_array() { @for value in items(&schema["enum"]) { code { (string(value)) } " " } }
        @else if schema["items"].is_object() { "list of " (kind(&schema["items"])) }
        @else if schema["additionalProperties"].is_object() { "map of " (kind(&schema["additionalProperties"])) }
        @else if names.is_empty() { "any" }
        @else { (names.join(" or ")) @if schema["format"] == "date-time" { span.faint { " (time)" } } }
    }
}

fn field_row(name: &str, is_required: bool, schema: &Value, meaning: &Value) -> Markup {
    html! { tr { td { span.mono { (name) } @if is_required { " " span.faint title="Required" { "*" } } } td { (kind(schema)) } td.wide { (prose(meaning)) } } }
}

pub async fn index(visit: Visit) -> Result<Reply> {
    let (document, words) = (Document::read(&visit).await?, visit.fields.get("q").to_lowercase());
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for it in document.operations() {
        let all =
            format!("{} {} {} {}", it.method, it.path, it.id(), it.spec["summary"]).to_lowercase();
        if words.split_whitespace().all(|word| all.contains(word)) {
            groups.entry(it.spec["tags"][0].as_str().unwrap_or("General")).or_default().push(it);
        }
    }
    Page::new("API reference").lead("Every route of the REST API. It serves the same at /openapi.json, for generating clients.").show(html! {
        (filters(visit.fields.field("q", "Search").input("search")))
        @if groups.is_empty() { (empty("No route matches", "Try a noun, such as “volume”.")) }
        p.contents { @for tag in groups.keys() { a.chip href={ "#" (tag) } { (tag) } " " } }
        @for (tag, operations) in &groups {
            section id=(tag) {
                h2 { (tag) }
                ul.routes { @for it in operations {
                    li { a href={ (HOME) "/" (it.id()) } { (it.route()) } small { (prose(&it.spec["summary"])) } }
                } }
            }
        }
    })
}

pub async fn operation(visit: Visit) -> Result<Reply> {
    let document = Document::read(&visit).await?;
    let it =
        document.operations().find(|it| it.id() == visit.param("id")).ok_or(Trouble::NotFound)?;
    let parameters = Vec::from_iter(items(&it.spec["parameters"]).map(|it| document.follow(it)));
    let responses =
        members(&it.spec["responses"]).map(|(status, it)| (status, document.follow(it)));
    let (successes, refusals): (Vec<_>, Vec<_>) =
        responses.partition(|(status, _)| status.as_str() < "400");
    Page::new(it.id()).under("API reference", HOME).show(html! {
        p.route { (it.route()) }
        p.lead { (prose(&it.spec["summary"])) " " (prose(&it.spec["description"])) }
        @for place in ["path", "query", "header"] {
            @let here = Vec::from_iter(parameters.iter().copied().filter(|it| it["in"] == place));
            @let row = |it: &&Value| field_row(string(&it["name"]), it["required"] == true, &it["schema"], &it["description"]);
            @if !here.is_empty() { (section(&format!("In the {place}"), table(&["Name", "Type", "Meaning"], here.iter().map(row), html! {}))) }
        }
        @if it.spec["requestBody"].is_object() { (section("In the body", document.bodies(&it.spec["requestBody"]))) }
        @for (status, response) in successes { (section(&format!("Reply: {status}"), document.bodies(response))) }
        @let row = |(status, response): (&String, &Value)| html! { tr { td.mono { (status) } td.wide { (prose(&response["description"])) } } };
        @if !refusals.is_empty() { (section("Refusals", table(&["Status", "Cause"], refusals.into_iter().map(row), html! {}))) }
    })
}

pub async fn schema(visit: Visit) -> Result<Reply> {
    let (document, name) = (Document::read(&visit).await?, visit.param("id"));
    let schema = document.0["components"]["schemas"].get(&name).ok_or(Trouble::NotFound)?;
    Page::new(name)
        .under("API reference", HOME)
        .show(html! { p.lead { (prose(&schema["description"])) } (document.shape(schema)) })
}
