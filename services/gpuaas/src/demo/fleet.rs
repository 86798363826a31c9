//! The optional last scene: a site in use, with something on every page of the console.

use anyhow::{Context, ensure};
use proto::{
    HttpBody,
    apps::v1::*,
    auth::v1::{
        CreateProjectRequest, CreateTenantRequest, GetTenantRequest, NewProject, Project, Tenant,
        TenantState,
    },
    baremetal::v1::*,
    metering::v1::{Quota, SetQuotaRequest},
    orchestrator::v1::{Cluster, CreateClusterRequest},
    site::v1::{CreateSiteRequest, Site},
};

use super::{Demo, PROJECT, TENANT, healing::XID, one_node, until};

const SECOND_PROJECT: &str = "inference";
/// By id, name, currency and nodes.
const OTHER_TENANTS: [(&str, &str, &str, i64); 2] =
    [("globex", "Globex Robotics", "EUR", 24), ("initech", "Initech Labs", "INR", 6)];
const REPOSITORY: &str = "registry.example/notebook";
const MANIFEST: &str = r#"
version: "1.0.0"
description: Notebooks on your node's GPUs. Its container is simulated here.
parameters:
  type: object
  properties:
    start_page: {title: What opens first, enum: [/lab, /tree], default: /lab}
    idle_minutes: {title: Idle minutes before a kernel stops, type: integer, minimum: 5, default: 60}
artifacts: {lab: "IMAGE"}
resources: {gpus: {min: 0, max: 8, default: 1}}
storage: {work: {description: Your notebooks.}}
endpoints: {lab: {service: lab, port: 8888, exposure_modes: [platform_proxy]}}
execution:
  renderer: container
  services: {lab: {artifact: lab, gpus: true, mounts: {work: /work}}}
"#;

impl Demo<'_> {
    pub(super) async fn populate(&self) -> anyhow::Result<()> {
        self.show.step("Fill the site");
        let (tenant_id, project_id) = (TENANT.to_owned(), SECOND_PROJECT.to_owned());
        let project =
            CreateProjectRequest { tenant_id: tenant_id.clone(), project_id, ..Default::default() };
        let _: Project = self.operator.call(&project).await?;
        let quota = SetQuotaRequest {
            tenant_id,
            gpus: Some(176),
            nodes: Some(40),
            clusters: Some(4),
            ..Default::default()
        };
        let _: Quota = self.operator.call(&quota).await?;

        let training = self.lease(TENANT, PROJECT, 12, "pretraining").await?;
        let serving = self.lease(TENANT, SECOND_PROJECT, 4, "serving").await?;
        for (tenant_id, name, currency, nodes) in OTHER_TENANTS {
            self.add_tenant(tenant_id, name, currency).await?;
            self.lease(tenant_id, "research", nodes, "fine-tuning").await?;
        }
        self.add_cluster().await?;
        self.launch_app(serving.first().context("the order has no node")?).await?;
        self.wear_out(training.last().context("the order has no node")?).await?;

        let site_id = "0b5f3c1e-7a42-4d19-9c60-2e8d1f4a7b93".into();
        let site = CreateSiteRequest {
            site_id,
            name: "north-1".into(),
            provider: "north".into(),
            fc_org: "north".into(),
        };
        let _: Site = self.operator.call(&site).await?;
        Ok(())
    }

    async fn add_tenant(&self, tenant_id: &str, name: &str, currency: &str) -> anyhow::Result<()> {
        let projects = vec![NewProject { project_id: "research".into(), name: String::new() }];
        let (name, currency) = (name.into(), currency.into());
        let wish = CreateTenantRequest {
            tenant_id: tenant_id.into(),
            name,
            currency,
            projects,
            ..Default::default()
        };
        let _: Tenant = self.operator.call(&wish).await?;
        until("a tenant to be ACTIVE", async || {
            let tenant: Tenant =
                self.operator.call(&GetTenantRequest { tenant_id: tenant_id.into() }).await?;
            Ok((tenant.state() == TenantState::Active).then_some(()))
        })
        .await
    }

    async fn lease(
        &self,
        tenant_id: &str,
        project_id: &str,
        count: i64,
        job: &str,
    ) -> anyhow::Result<Vec<Node>> {
        let wish = AllocateRequest {
            tenant_id: tenant_id.into(),
            project_id: project_id.into(),
            count: Some(count),
            labels: [("job".into(), job.into())].into(),
            ..one_node()
        };
        let AllocateResponse { order_id, .. } = self.operator.call(&wish).await?;
        let ordered = ListNodesRequest { order_id, ..Default::default() };
        let nodes = until("an order to be ACTIVE", async || {
            let nodes = self.operator.all(ordered.clone()).await?;
            ensure!(nodes.iter().all(|it| it.state() != NodeState::Failed), "a node failed");
            Ok(nodes.iter().all(|it| it.state() == NodeState::Active).then_some(nodes))
        })
        .await?;
        for (index, node) in nodes.iter().enumerate() {
            self.stack.sim.load(&node.machine_id, 88 - index * 7 % 60).await?;
        }
        self.show.note(format!("{tenant_id} has {count} nodes for {job}"));
        Ok(nodes)
    }

    async fn add_cluster(&self) -> anyhow::Result<()> {
        let wish = CreateClusterRequest {
            cluster_name: "experiments".into(),
            tenant_id: TENANT.into(),
            project_id: PROJECT.into(),
            flavor: "h100-8".into(),
            worker_count: Some(2),
            control_plane_flavor: "cpu-32".into(),
            ..Default::default()
        };
        let cluster: Cluster = self.operator.call(&wish).await?;
        self.show.note(format!("the cluster {} is being built", cluster.cluster_name));
        Ok(())
    }

    async fn launch_app(&self, node: &Node) -> anyhow::Result<()> {
        let (operator, digest) = (&self.operator, format!("sha256:{:064}", 1));
        let description = "Notebooks in the browser, on a node's GPUs.".into();
        let App { app_id, .. } = operator
            .call(&CreateAppRequest { name: "notebook".into(), description, ..Default::default() })
            .await?;
        let data = MANIFEST.replace("IMAGE", &format!("{REPOSITORY}@{digest}")).into();
        let image =
            CreateArtifactRequest { app_id: app_id.clone(), repository: REPOSITORY.into(), digest };
        let Artifact { artifact_id, .. } = operator.call(&image).await?;
        let _: Artifact =
            operator.call(&PromoteArtifactRequest { app_id: app_id.clone(), artifact_id }).await?;
        let manifest = Some(HttpBody { content_type: "application/yaml".into(), data });
        let AppVersion { version, .. } =
            operator.call(&CreateAppVersionRequest { app_id: app_id.clone(), manifest }).await?;
        let entitlement = PutEntitlementRequest {
            app_id: app_id.clone(),
            tenant_id: TENANT.into(),
            ..Default::default()
        };
        let _: App = operator.call(&entitlement).await?;

        let launch = LaunchInstanceRequest {
            tenant_id: node.tenant_id.clone(),
            project_id: node.project_id.clone(),
            node_id: node.node_id.clone(),
            name: "scratchpad".into(),
            app_id,
            app_version: version,
            ..Default::default()
        };
        let instance: Instance = operator.call(&launch).await?;
        self.show.note(format!("the app {} is starting", instance.name));
        Ok(())
    }

    /// A fault under a tenant, and some machines out of service.
    async fn wear_out(&self, node: &Node) -> anyhow::Result<()> {
        self.stack.sim.raise_xid(&node.machine_id, XID).await?;
        let (state, flavor) = (MachineState::Available.into(), node.flavor.clone());
        let mut free =
            self.operator.all(ListMachinesRequest { state, flavor, ..Default::default() }).await?;
        let machine_id = free.pop().context("no machine is free")?.machine_id;
        let fault =
            QuarantineMachineRequest { machine_id, reason: "A power supply has failed".into() };
        let _: Machine = self.operator.call(&fault).await?;
        for Machine { machine_id, .. } in free.into_iter().rev().take(3) {
            let cordon = CordonMachineRequest { machine_id, reason: "New firmware is due".into() };
            let _: Machine = self.operator.call(&cordon).await?;
        }
        self.show.note(format!(
            "a GPU of {} has failed, and four machines are out of service",
            node.machine_id
        ));
        Ok(())
    }
}
