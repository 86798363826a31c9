//! The apps that a tenant can launch, and those that it has.

mod launch;
mod manifest;

use std::collections::BTreeMap;

use domain::Permission;
use maud::{Markup, html};
use proto::apps::v1::*;
use serde_json::Value;
use strum::{Display, EnumString, VariantArray};

pub use self::launch::launch;
use crate::{
    reply::{Page, Reply},
    trouble::{Result, Trouble},
    ui::*,
    visit::Visit,
};

#[derive(Clone, Copy, PartialEq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Action {
    Start,
    Stop,
    Restart,
    Remove,
}

impl Action {
    fn suits(self, state: InstanceState) -> bool {
        use InstanceState::*;
        match self {
            Self::Start => state == Stopped,
            Self::Stop | Self::Restart => matches!(state, Starting | Running | Failed),
            Self::Remove => !matches!(state, Decommissioning | Decommissioned),
        }
    }

    fn effect(self) -> &'static str {
        match self {
            Self::Start => "Its containers are made anew, on the same GPUs and storage.",
            Self::Stop => "It keeps its GPUs, storage and logs.",
            Self::Restart => "Its containers are replaced. Only what is in its storage lasts.",
            Self::Remove => {
                "Its containers and its storage on the node are deleted for good. Volumes are kept."
            }
        }
    }
}

pub async fn list(visit: Visit) -> Result<Reply> {
    let (mut instances, apps) = tokio::try_join!(
        visit.all(ListInstancesRequest { tenant_id: visit.tenant(), ..Default::default() }),
        visit.all(ListAppsRequest { tenant_id: visit.tenant(), ..Default::default() }),
    )?;
    instances.retain(|it| it.state() != InstanceState::Decommissioned);
    let row = |instance: &Instance| {
        html! {
            tr id=(instance.instance_id) {
                td { a href={ (visit.path) "/" (instance.instance_id) } { (instance.name) } }
                td.wide { (badge(instance.state())) small.reason { (instance.reason) } }
                td {
                    (apps.iter().find(|app| app.app_id == instance.app_id).map_or("", |app| &app.name))
                    " " span.faint { (instance.app_version) }
                }
                td { (instance.project_id) }
                td { (id_link(&visit.at("/nodes"), &instance.node_id)) }
                td.number { (instance.gpus.len()) }
            }
        }
    };
    let catalog = html! {
        @if apps.is_empty() { (empty("The catalog is empty", "Publish an app of your own, or ask the operators for theirs.")) }
        .cards { @for app in &apps {
            .card.app {
                strong { (app.name) }
                small { (app.description) }
                (link_button(visit.can(Permission::WorkloadsDeploy), "", "Launch", format!("{}/catalog/{}", visit.path, app.app_id)))
            }
        } }
    };
    Page::new("Apps").live(5).show(html! {
        (table(
            &["Instance", "State", "App", "Project", "Node", "#GPUs"],
            instances.iter().rev().map(row),
            empty("Nothing is running", "An app runs on one of your active nodes, at no further cost."),
        ))
        (section("Catalog", catalog))
    })
}

async fn read(visit: &Visit) -> Result<Instance> {
    let instance: Instance =
        visit.get(GetInstanceRequest { instance_id: visit.param("id") }).await?;
    visit.check_tenant(&instance.tenant_id).map(|()| instance)
}

pub async fn show(visit: Visit) -> Result<Reply> {
    let instance = read(&visit).await?;
    let (state, deploys) =
        (instance.state(), visit.can_in(&instance.project_id, Permission::WorkloadsDeploy));
    let actions = html! {
        (link_button(deploys && !instance.node_id.is_empty(), "", "Logs", format!("{}/logs", visit.path)))
        @for action in Action::VARIANTS.iter().filter(|it| it.suits(state)) {
            @let style = if *action == Action::Remove { "danger" } else { "" };
            (link_button(deploys, style, &sentence(&action.to_string()), format!("{}/{action}", visit.path)))
        }
    };
    let event = |it: &InstanceEvent| html! { tr { td { (date_time(it.at)) } td { (badge(it.state())) } td.wide { (text(&it.reason)) } } };
    let page = Page::new(&instance.name).under("Apps", visit.at("/apps")).badge(badge(state));
    page.actions(actions).live(2).show(html! {
        (banner(if state == InstanceState::Failed { "bad" } else { "info" }, &state.label(), &instance.reason))
        (facts([
            ("Version", text(&instance.app_version)),
            ("Project", text(&instance.project_id)),
            ("Node", id_link(&visit.at("/nodes"), &instance.node_id)),
            ("Has", text(&Vec::from_iter(instance.gpus.iter().map(|it| format!("GPU {it}"))).join(", "))),
            ("Parameters", pairs(&parameters(&instance))),
        ]))
        @if !instance.endpoints.is_empty() {
            (section("Endpoints", table(&["Name", "How to reach it"], instance.endpoints.iter().map(endpoint), html! {})))
        }
        (section("Events", table(&["When", "State", "Reason"], instance.events.iter().rev().map(event), html! {})))
    })
}

fn parameters(instance: &Instance) -> BTreeMap<String, String> {
    let json = instance.parameters.as_ref().map_or("{}", |it| &it.text);
    let values: BTreeMap<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let shown = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    values.into_iter().map(|(name, value)| (name, shown(value))).collect()
}

fn endpoint(AppEndpoint { name, url, ssh_tunnel, .. }: &AppEndpoint) -> Markup {
    html! {
        tr { td { (name) } td.wide {
            @if url.starts_with("https://") { a href=(url) target="_blank" rel="noopener" { (url) } }
            @if !ssh_tunnel.is_empty() { div { code { (ssh_tunnel) } } }
        } }
    }
}

pub async fn logs(visit: Visit) -> Result<Reply> {
    let Instance { instance_id, name, .. } = read(&visit).await?;
    let page = Page::new("Logs").under(name, visit.at(format_args!("/apps/{instance_id}")));
    let request =
        GetInstanceLogsRequest { instance_id, service: visit.fields.text("service"), lines: 500 };
    page.live(5).show(html! {
        (filters(visit.fields.field("service", "Container, if it has several").text()))
        @match visit.get::<InstanceLogs>(request).await {
            Ok(logs) if logs.text.is_empty() => (empty("Nothing yet", "What the container prints appears here.")),
            Ok(logs) => pre tabindex="0" { (logs.text) },
            Err(trouble) => (trouble.view()),
        }
    })
}

pub async fn act(visit: Visit) -> Result<Reply> {
    let action: Action = visit.param("action").parse().map_err(|_| Trouble::NotFound)?;
    let Instance { instance_id, name, project_id, .. } = read(&visit).await?;
    visit.require_in(&project_id, Permission::WorkloadsDeploy)?;
    let (verb, back) =
        (sentence(&action.to_string()), visit.at(format_args!("/apps/{instance_id}")));
    let form = Form::new(
        Page::new(format!("{verb} {name}")).under(&name, &back).lead(action.effect()),
        &verb,
        html! {},
    );
    let form = if action == Action::Remove { form.dangerous() } else { form };
    form.run(&visit, async {
        let instance: Instance = match action {
            Action::Start => visit.send(StartInstanceRequest { instance_id }).await,
            Action::Stop => visit.send(StopInstanceRequest { instance_id }).await,
            Action::Restart => visit.send(RestartInstanceRequest { instance_id }).await,
            Action::Remove => visit.send(DecommissionInstanceRequest { instance_id }).await,
        }?;
        Reply::done(&back, format!("{name} is {}.", instance.state().label().to_lowercase()))
    })
    .await
}
