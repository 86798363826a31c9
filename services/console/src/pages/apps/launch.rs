//! The launch form, which is made from a version's manifest.

use std::collections::BTreeMap;

use domain::{Error, Permission};
use maud::{Markup, html};
use proto::{
    apps::v1::*,
    baremetal::v1::{ListNodesRequest, Node, NodeState},
    common::v1::{Json, SetupState},
    storage::v1::ListVolumesRequest,
};
use serde_json::Value;

use super::manifest::{Manifest, Slot};
use crate::{
    fields::Fields,
    pages::ordering,
    reply::{Page, Reply},
    trouble::Result,
    ui::*,
    visit::Visit,
};

type Options = Vec<(String, String)>;

pub async fn launch(visit: Visit) -> Result<Reply> {
    let (app, versions, projects) = tokio::try_join!(
        visit.get::<App>(GetAppRequest { app_id: visit.param("id") }),
        visit.all(ListAppVersionsRequest { app_id: visit.param("id"), ..Default::default() }),
        ordering::projects(&visit, Permission::WorkloadsDeploy),
    )?;
    let (sent, page) =
        (&visit.fields, Page::new(format!("Launch {}", app.name)).under("Apps", visit.at("/apps")));
    let chosen = versions.iter().find(|it| it.version == sent.get("version")).or(versions.last());
    let project = projects.iter().find(|(id, _)| id == sent.get("project")).or(projects.first());
    let Some((AppVersion { version, manifest, .. }, (project_id, _))) = chosen.zip(project) else {
        return page
            .show(empty("This app has no version yet", "Its publisher adds one from a manifest."));
    };
    let manifest = manifest.as_ref().map_or("{}", |it| &it.text);
    let manifest: Manifest = serde_json::from_str(manifest).map_err(Error::internal)?;
    let (nodes, secrets, volumes) = tokio::try_join!(
        nodes(&visit, project_id),
        secrets(&visit, project_id),
        volumes(&visit, project_id),
    )?;

    // Each of these changes the rest of the form, so they are links.
    let here = Fields::of(&[("project", project_id), ("version", version)]);
    let projects = Vec::from_iter(projects.iter().map(|(id, name)| (id.as_str(), name.as_str())));
    let versions =
        Vec::from_iter(versions.iter().rev().map(|it| (it.version.as_str(), it.version.as_str())));
    let intro = html! {
        p.lead { (manifest.description) }
        .toolbar {
            span.caption { "Project" } (tabs(&here, "project", &projects))
            span.caption { "Version" } (tabs(&here, "version", &versions))
        }
    };
    if manifest.execution.is_some() && nodes.is_empty() && !visit.is_post {
        let order = html! { "It needs an active node outside any cluster. " a href=(visit.at("/nodes/new")) { "Order one" } "." };
        return page.show(html! { (intro) (empty("This project has no node for it", order)) });
    }
    let gpus = &manifest.resources.gpus;
    let fields = html! {
        (intro)
        input type="hidden" name="project" value=(project_id);
        input type="hidden" name="version" value=(version);
        (sent.field("name", "Name").hint("Lower-case letters, digits and -").default(&app.name).required().text())
        @if manifest.execution.is_some() { .row {
            (sent.field("node_id", "Node").select(nodes))
            @if gpus.max > 0 {
                (sent.field("gpus", "GPUs").default(&gpus.default.unwrap_or(gpus.min).to_string()).required()
                    .number(Some(gpus.min.into()), Some(gpus.max.into())))
            }
        } }
        @for parameter in manifest.parameters() { (parameter.field(sent)) }
        (slots(sent, "secret", &manifest.secrets, "None", &secrets))
        (slots(sent, "storage", &manifest.storage, "On the node, until the instance ends", &volumes))
    };
    Form::new(page, "Launch", fields)
        .run(&visit, async {
            let request = LaunchInstanceRequest {
                tenant_id: visit.tenant(),
                // As they were sent, so that what is gone meanwhile is refused and not swapped for another.
                project_id: sent.text("project"),
                app_version: sent.text("version"),
                name: sent.text("name"),
                app_id: app.app_id.clone(),
                node_id: sent.text("node_id"),
                gpus: sent.number("gpus")?,
                parameters: Some(Json { text: Value::from(manifest.values(sent)?).to_string() }),
                secrets: bound(sent, "secret", &manifest.secrets),
                volumes: bound(sent, "storage", &manifest.storage),
                ..Default::default()
            };
            let Instance { instance_id, name, .. } = visit.send(request).await?;
            Reply::done(
                visit.at(format_args!("/apps/{instance_id}")),
                format!("{name} is being launched."),
            )
        })
        .await
}

fn slots(
    sent: &Fields,
    kind: &str,
    slots: &BTreeMap<String, Slot>,
    none: &str,
    options: &Options,
) -> Markup {
    html! { @for (name, slot) in slots {
        (sent.field(&format!("{kind}.{name}"), &format!("{}: {name}", sentence(kind)))
            .hint(&slot.description).required_if(slot.required).select_or(none, options.clone()))
    } }
}

fn bound(sent: &Fields, kind: &str, slots: &BTreeMap<String, Slot>) -> BTreeMap<String, String> {
    let all = slots.keys().map(|name| (name.clone(), sent.text(&format!("{kind}.{name}"))));
    all.filter(|(_, id)| !id.is_empty()).collect()
}

async fn nodes(visit: &Visit, project_id: &str) -> Result<Options> {
    let (tenant_id, project_id, state) =
        (visit.tenant(), project_id.into(), NodeState::Active.into());
    let nodes = visit
        .all(ListNodesRequest {
            tenant_id,
            project_id,
            state,
            newest_first: true,
            ..Default::default()
        })
        .await?;
    let option = |it: Node| (it.node_id.clone(), format!("{}, {}", short(&it.node_id), it.flavor));
    Ok(nodes.into_iter().filter(|it| it.cluster_id.is_empty()).map(option).collect())
}

async fn secrets(visit: &Visit, project_id: &str) -> Result<Options> {
    let secrets = visit
        .all(ListSecretsRequest {
            tenant_id: visit.tenant(),
            project_id: project_id.into(),
            ..Default::default()
        })
        .await?;
    Ok(secrets
        .into_iter()
        .filter(|it| it.kind() == SecretKind::Runtime)
        .map(|it| (it.secret_id, it.name))
        .collect())
}

async fn volumes(visit: &Visit, project_id: &str) -> Result<Options> {
    let volumes = visit
        .all(ListVolumesRequest {
            tenant_id: visit.tenant(),
            project_id: project_id.into(),
            ..Default::default()
        })
        .await?;
    Ok(volumes
        .into_iter()
        .filter(|it| it.state() == SetupState::Active)
        .map(|it| (it.volume_id, it.name))
        .collect())
}
