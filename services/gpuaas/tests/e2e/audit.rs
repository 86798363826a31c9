//! The checker of the guarantees can fail: it names each planted violation, and nothing else.

use std::{collections::BTreeSet, fs, io::Write, time::Duration};

use domain::money::Decimal;
use loadtest::{
    audit::{
        Evidence, Guarantee,
        apps::InstanceState,
        clusters::ClusterState,
        devices::{ExportOptions, Realm, Segment},
        ids::{ClusterId, InstanceId, NodeId, VolumeId},
        journal::{Deletion, Scope, Sighting},
        ledger::Ledger,
        records::{ProjectState, Volume},
        stores::Stores,
        views::{DeadLetter, Hours, Node, NodeState, TenantState},
    },
    site::Site,
    torture::Workload,
};
use mongodb::bson::{Document, doc};
use serde_json::{Value, json};
use sqlx::AssertSqlSafe;

use crate::{
    harness::{BINARY, Stack, text},
    isolation::NO_PATROL,
};

const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn each_planted_violation_is_named() {
    let stack = Stack::start(17, NO_PATROL).await;
    let site = &stack.inner;
    let workload = Workload::open(site, BINARY.as_ref(), 1).await.unwrap();
    let scene = Scene { site, stores: Stores::locate(site).await.unwrap(), workload };
    // Deletions are still under way, and this waits for them.
    scene.gather().await;
    scene.workload.try_outcasts().await.unwrap();
    scene.workload.read_reports().await.unwrap();

    let sound = scene.gather().await;
    assert_eq!(sound.violations(), []);
    plant_in_the_evidence(&sound);
    plant_in_the_tenants(&sound);
    plant_in_the_walls(&sound);
    plant_in_the_ledger(&sound);
    plant_in_the_clusters(&sound);
    plant_in_the_apps(&sound);
    plant_in_the_trail(&scene, &sound).await;
    plant_in_the_site(&scene, &sound).await;
    assert_eq!(scene.gather().await.violations(), [], "every plant was undone");
}

/// What the stores, the devices and the logs can be made to show.
async fn plant_in_the_site(scene: &Scene<'_>, sound: &Evidence) {
    let live = first(sound, NodeState::Active);
    let sibling = |it: &&Node| it.order_id == live.order_id && it.node_id != live.node_id;
    let sibling = sound.views.nodes.values().find(sibling).unwrap();
    let (id, tenant) = (&live.node_id, &live.tenant_id);

    let address = |node: &Node| format!("{}/20", node.addresses[0]);
    scene.edit_node(id, doc! { "resource.attachment.address": address(sibling) }).await;
    // The export of its volume then names an address that no node has.
    assert_names(
        &scene.gather().await,
        &[Guarantee::Exclusive, Guarantee::Walled],
        "both had address",
    );
    scene.edit_node(id, doc! { "resource.attachment.address": address(live) }).await;

    let cabling: Vec<Value> = scene.site.sim.list("/cabling").await.unwrap();
    let free = cabling.iter().find(|it| it["machine_id"] == on_offer(sound).record.id.0).unwrap();
    let nodemap = &sound.devices.lustre.nodemaps[0].name;
    let range = format!("--name {nodemap} --range {}@o2ib", text(&free["ib_address"]));
    scene.lustre(&format!("lctl nodemap_add_range {range}")).await;
    scene.expect(Guarantee::Clean, "was on offer").await;
    scene.lustre(&format!("lctl nodemap_del_range {range}")).await;

    let share = format!("'{tenant}', 'leak', '{}', 'main', 8, 224", live.order_id);
    scene.metering(&format!("INSERT INTO shares VALUES ({share})")).await;
    scene.expect(Guarantee::Bounded, "its quota counts").await;
    scene.metering("DELETE FROM shares WHERE node_id = 'leak'").await;

    let intent =
        |node: &Node| doc! { "resource.labels.intent": &node.labels.intent.as_ref().unwrap().0 };
    let earlier = sound.views.nodes_of(tenant).find(|node| node.has_ended()).unwrap();
    scene.edit_node(&earlier.node_id, intent(live)).await;
    scene.expect(Guarantee::Idempotent, "became both order").await;
    scene.edit_node(&earlier.node_id, intent(earlier)).await;

    scene.lustre("mkdir /lustre/stray").await;
    scene.expect(Guarantee::Durable, "/lustre/stray").await;
    scene.lustre("rmdir /lustre/stray").await;

    let shift = |by| format!("UPDATE leases SET billed_until = billed_until + interval '{by} ms'");
    scene.metering(&shift(1)).await;
    scene.expect(Guarantee::Exact, "is billed").await;
    scene.metering(&shift(-1)).await;

    let key =
        text(&scene.site.settings("alert-relay").unwrap()["database"]["sealing_key"]).to_owned();
    scene.metering(&format!("CREATE TABLE notes AS SELECT 'key={key}'::bytea AS note")).await;
    scene.expect(Guarantee::Secret, "sealing_key is in orbiter-metering.notes").await;
    scene.metering("DROP TABLE notes").await;

    let user_data: Value =
        scene.site.sim.get(&format!("/machines/{}", live.machine_id)).await.unwrap();
    let mut log =
        fs::File::options().append(true).open(scene.site.dir.join("logs/redis.log")).unwrap();
    let length = log.metadata().unwrap().len();
    writeln!(log, "{}", user_data["user_data"]).unwrap();
    scene.expect(Guarantee::Secret, "user_data is in redis's log").await;
    scene.expect(Guarantee::Secret, "enrolment token").await;
    log.set_len(length).unwrap();
}

/// What is over by the time of the audit, and what only the product could write.
fn plant_in_the_evidence(sound: &Evidence) {
    let (live, ended) = (first(sound, NodeState::Active), first(sound, NodeState::Released));
    let stranger = |it: &&Node| !it.has_ended() && it.tenant_id != live.tenant_id;
    let stranger = sound.views.nodes.values().find(stranger).unwrap();
    let sighting =
        |node: &Node| sound.sightings().find(|it| it.record.id == node.machine_id).unwrap();
    let plant = planter(sound);
    let hook = |state| {
        let mut events = sound.devices.inbox.iter().map(|it| &it.event.data);
        events.position(|it| it.node_id == ended.node_id && it.state == state).unwrap()
    };

    plant(Guarantee::Exclusive, "in another's", &|it| {
        let hardware = sighting(stranger).hardware;
        it.journal.sightings.insert(Sighting { hardware, ..sighting(live) });
    });
    plant(Guarantee::Exclusive, "both had machine", &|it| {
        it.devices.inbox[hook(NodeState::Active)].event.data.machine_id = live.machine_id.clone();
    });
    plant(Guarantee::Exclusive, "is held by", &|it| {
        it.records
            .networks
            .iter_mut()
            .flat_map(|it| &mut it.plan)
            .for_each(|plan| plan.layout.base = 7);
    });

    plant(Guarantee::Clean, "was deployed onto", &|it| {
        it.devices.deployments[0].found.disk_dirty = true;
    });
    plant(Guarantee::Clean, "was on offer", &|it| {
        let mut seen = on_offer(sound);
        seen.hardware.disk_dirty = true;
        it.journal.sightings.insert(seen);
    });

    plant(Guarantee::Bounded, "past its limit of 2", &|it| {
        it.journal.limits.iter_mut().for_each(|limit| limit.nodes = 2);
        it.views.accounts.values_mut().for_each(|account| account.quota.nodes.limit = Some(2));
    });
    plant(Guarantee::Bounded, "was refused", &|it| {
        let order = &mut it.journal.orders[0];
        (order.receipts, order.in_doubt) = (Vec::new(), false);
    });

    plant(Guarantee::Idempotent, "2 times", &|it| {
        it.devices.deployments.push(it.devices.deployments[0].clone());
    });
    plant(Guarantee::Idempotent, "more than one event", &|it| {
        let mut twin = it.devices.inbox[hook(NodeState::Released)].clone();
        twin.event.id.0.push('2');
        it.devices.inbox.push(twin);
    });

    plant(Guarantee::Durable, "which is gone", &|it| {
        it.journal.orders[0].receipts[0].nodes[0].node_id = NodeId("lost".into());
    });
    plant(Guarantee::Durable, "NDFC", &|it| {
        it.devices.ndfc.vrfs.push(Segment { name: "stray".into(), vlan: 7, vni: 7 });
    });
    plant(Guarantee::Durable, "is ACTIVE on", &|it| {
        it.devices.machines.get_mut(&live.machine_id).unwrap().pkeys.clear();
    });
    plant(Guarantee::Durable, "waiting for", &|it| {
        it.records.dump.get_mut("storage-plugin.mappings").unwrap()[0]["due_at"] = json!("soon");
    });

    plant(Guarantee::Exact, "is billed until", &|it| {
        it.journal.releases[0].span.answered_at = live.created_at;
    });
    plant(Guarantee::Exact, "export", &|it| {
        let charges = &mut it.views.accounts.get_mut(&live.tenant_id).unwrap().charges;
        charges.push(charges[0].clone());
    });

    plant(Guarantee::Delivered, "the portal heard [Active]", &|it| {
        it.devices.inbox.retain(|hook| hook.event.data.state != NodeState::Released);
    });
    plant(Guarantee::Delivered, "the portal heard [Released, Active]", &|it| {
        it.devices.inbox.reverse();
    });
    plant(Guarantee::Delivered, "still a dead letter", &|it| {
        let event = it.devices.inbox.remove(hook(NodeState::Released)).event;
        let (resource_id, r#type) = (ended.node_id.to_string(), "node.released".into());
        it.views.dead_letters.push(DeadLetter { event_id: event.id, resource_id, r#type });
        assert_eq!(it.violations(), [], "a dead letter is allowed until it is replayed");
        it.journal.mended = true;
    });

    plant(Guarantee::Walled, "not turned away", &|it| it.journal.probes[0].real.status = 200);
    plant(Guarantee::Walled, "its target exists", &|it| it.journal.probes[0].decoy.body.clear());
    plant(Guarantee::Walled, "is still answered with 200", &|it| {
        it.journal.comebacks[0].status = 200;
    });
    plant(Guarantee::Walled, "was shown node", &|it| {
        it.journal.readings[0].reader.tenant_id.0.push('2');
    });

    plant(Guarantee::Secret, "is in an error", &|it| {
        let (_, token) = it.journal.secrets.last().unwrap();
        it.journal.refusals.push(format!("bad token: {token}"));
    });
}

/// What volumes, exports and the firewall could get wrong.
fn plant_in_the_walls(sound: &Evidence) {
    let plant = planter(sound);
    let kept = sound
        .records
        .volumes
        .iter()
        .position(|it| sound.journal.volumes.contains(&it.volume_id))
        .unwrap();
    plant(Guarantee::Walled, "should not be there", &|it| {
        it.devices.lustre.exports[0]
            .clients
            .insert("10.0.0.1".into(), ExportOptions { writable: false });
    });
    plant(Guarantee::Walled, "is missing", &|it| it.devices.lustre.exports.clear());
    plant(Guarantee::Walled, "not intact", &|it| {
        it.journal.bad_reports.push((it.journal.tenants[0].clone(), "DRIFTED".into()));
    });
    plant(Guarantee::Bounded, "the reserved storage", &|it| it.records.storage_orders.clear());
    plant(Guarantee::Bounded, "of Some(0)", &|it| {
        it.views.accounts.values_mut().for_each(|account| account.quota.storage_gb.limit = Some(0));
    });
    plant(Guarantee::Idempotent, "was made 2 times", &|it| {
        it.records.volumes.push(Volume { live: false, ..it.records.volumes[kept].clone() });
    });
    plant(Guarantee::Durable, "was accepted, and is gone", &|it| {
        _ = it.journal.volumes.insert(VolumeId("lost".into()))
    });
    plant(Guarantee::Durable, "PAN-OS's security_rules", &|it| {
        _ = it.devices.panos.running.remove("security_rules")
    });
    plant(Guarantee::Durable, "should not be there", &|it| {
        it.records.networks.iter_mut().for_each(|it| it.link = None)
    });
    plant(Guarantee::Durable, "uncommitted", &|it| {
        it.devices.panos.uncommitted.push("gpuaas".into())
    });
    plant(
        Guarantee::Durable,
        &format!("{} has outlived", sound.records.volumes[kept].volume_id),
        &|it| {
            it.records
                .projects
                .iter_mut()
                .for_each(|project| project.state = ProjectState::Deleted);
        },
    );
}

fn plant_in_the_apps(sound: &Evidence) {
    let (plant, instance) = (planter(sound), &sound.views.instances[0]);
    let add_twin = |it: &mut Evidence, name: &str, state| {
        let mut twin = instance.clone();
        (twin.instance_id, twin.name, twin.state) = (InstanceId("twin".into()), name.into(), state);
        it.views.instances.push(twin);
    };
    plant(Guarantee::Exclusive, "is held by", &|it| add_twin(it, "twin", InstanceState::Stopped));
    plant(Guarantee::Idempotent, "was made 2 times", &|it| {
        add_twin(it, &instance.name, InstanceState::Decommissioned)
    });
    plant(Guarantee::Durable, "the instances that were accepted", &|it| {
        it.journal.instances.insert(InstanceId("lost".into()), InstanceState::Running);
    });
    plant(Guarantee::Durable, "should be Stopped", &|it| {
        it.journal.instances.insert(instance.instance_id.clone(), InstanceState::Stopped);
    });
    plant(Guarantee::Durable, "the containers that run", &|it| it.devices.containers.clear());
}

fn plant_in_the_clusters(sound: &Evidence) {
    let (plant, cluster) = (planter(sound), &sound.views.clusters[0]);
    let (id, tenant) = (&cluster.cluster_id, &cluster.tenant_id);
    plant(Guarantee::Bounded, "the clusters' quota", &|it| it.records.cluster_shares.clear());
    plant(Guarantee::Idempotent, "was made 2 times", &|it| {
        let mut twin = cluster.clone();
        (twin.cluster_id, twin.state, twin.active_at) =
            (ClusterId("twin".into()), ClusterState::Failed, None);
        it.views.clusters.push(twin);
    });
    plant(Guarantee::Durable, "was accepted, and is gone", &|it| {
        it.journal.clusters.entry(ClusterId("lost".into())).or_default();
    });
    plant(Guarantee::Durable, "was deleted", &|it| {
        it.journal.clusters.get_mut(id).unwrap().is_deleted = true
    });
    plant(Guarantee::Durable, "was scaled to 7", &|it| {
        it.journal.clusters.get_mut(id).unwrap().workers = 7
    });
    plant(Guarantee::Durable, "with 2 of 4 nodes", &|it| {
        it.views.clusters[0].control_plane_count = 3
    });
    plant(Guarantee::Durable, "have outlived cluster", &|it| {
        it.views.nodes.values_mut().for_each(|node| node.cluster_id.0 = "gone".into());
    });
    plant(Guarantee::Durable, "virtual IPs", &|it| {
        it.records.holdings.retain(|it| it.holder != id.0)
    });
    plant(Guarantee::Exact, "had clusters for", &|it| {
        it.views.accounts.get_mut(tenant).unwrap().cluster_usage.cluster_hours +=
            Decimal::new(1, 6);
    });
    for hours in [0, 1] {
        plant(Guarantee::Exact, "GPU-seconds", &|it| {
            it.journal.clusters.get_mut(id).unwrap().was_deleted_in_calm = true;
            it.views.accounts.get_mut(tenant).unwrap().cluster_usage.slurm_gpu_hours = hours.into();
        });
    }
    plant(Guarantee::Delivered, "last heard None", &|it| it.devices.registrations.clear());
}

/// What suspensions and deletions could leave undone, or overdo.
fn plant_in_the_tenants(sound: &Evidence) {
    let (plant, live) = (planter(sound), first(sound, NodeState::Active));
    let tenant = |state| sound.views.tenants.values().find(|it| it.state == state).unwrap();
    let (deleted, suspended) = (tenant(TenantState::Deleted), tenant(TenantState::Suspended));
    let set_tenant =
        |it: &mut Evidence, id, state| it.views.tenants.get_mut(id).unwrap().state = state;
    let set_projects = |it: &mut Evidence, state| {
        it.records.projects.iter_mut().for_each(|project| project.state = state);
    };

    plant(Guarantee::Durable, "Keycloak", &|it| it.devices.realms.push(deleted.realm()));
    plant(Guarantee::Durable, "Keycloak", &|it| {
        it.devices.realms.push(Realm { name: "stray".into(), tenant_id: None });
    });
    plant(Guarantee::Durable, "is missing", &|it| it.devices.realms.clear());
    for leftover in ["Keycloak", "the networks' owners", "the directories' owners"] {
        plant(Guarantee::Durable, leftover, &|it| {
            set_tenant(it, &live.tenant_id, TenantState::Failed)
        });
    }
    plant(Guarantee::Durable, "has outlived", &|it| {
        set_tenant(it, &live.tenant_id, TenantState::Deleted)
    });
    plant(Guarantee::Durable, "has outlived", &|it| set_projects(it, ProjectState::Deleted));

    plant(Guarantee::Durable, "is stuck", &|it| {
        set_tenant(it, &deleted.tenant_id, TenantState::Deleting)
    });
    plant(Guarantee::Durable, "is stuck", &|it| set_projects(it, ProjectState::Deleting));
    plant(Guarantee::Durable, "was left Suspended", &|it| {
        set_tenant(it, &suspended.tenant_id, TenantState::Active)
    });
    plant(Guarantee::Durable, "was to be deleted", &|it| set_projects(it, ProjectState::Active));
    plant(Guarantee::Durable, "was to be deleted", &|it| {
        let scope = Scope { tenant_id: live.tenant_id.clone(), project_id: None };
        it.journal.deletions.push(Deletion { scope, cascade: false, accepted: true });
        assert_eq!(it.violations(), [], "without cascade, an order may win");
        it.journal.orders.clear();
    });
    plant(Guarantee::Durable, "was taken away", &|it| {
        it.journal.deletions.iter_mut().for_each(|deletion| deletion.cascade = false);
    });

    plant(Guarantee::Exclusive, "in another's", &|it| {
        let mut seen = sound.sightings().find(|it| it.record.id == live.machine_id).unwrap();
        let node = sound.views.nodes_of(&deleted.tenant_id).next().unwrap();
        seen.record.lease = Some(node.node_id.clone());
        it.journal.walls.insert(deleted.tenant_id.clone(), seen.hardware.access());
        it.journal.sightings.insert(seen);
        assert_eq!(it.violations(), [], "these walls were the deleted tenant's at the time");
        it.journal.walls.clear();
    });
    plant(Guarantee::Exact, &format!("{} held", deleted.tenant_id), &|it| {
        it.views.accounts.get_mut(&deleted.tenant_id).unwrap().usage.totals = Hours::default();
    });
}

async fn plant_in_the_trail(scene: &Scene<'_>, sound: &Evidence) {
    let plant = planter(sound);
    let told = &sound.journal.changes[0];
    let at = sound.trail.changes.iter().position(|it| it.correlation_id == told.correlation_id);
    let at = at.unwrap();

    plant(Guarantee::Durable, "the audit log has 0", &|it| _ = it.trail.changes.remove(at));
    plant(Guarantee::Durable, "the audit log has 1", &|it| it.journal.changes.push(told.clone()));
    plant(Guarantee::Durable, "the audit log has 0", &|it| {
        it.trail.changes[at].result = "UNKNOWN".into();
        assert_eq!(it.violations(), [], "a service may die before it can tell");
        it.trail.changes[at].result = "CONFLICT".into();
    });

    plant(Guarantee::Durable, "audit_pending", &|it| {
        let pending = it.records.dump.get_mut("orbiter-auth.audit_pending").unwrap();
        pending.push(json!({"entry_id": "stuck"}));
    });

    let flip = "UPDATE audit_records SET emergency = NOT emergency WHERE seq = 2";
    scene.sql("orbiter-auth", "ALTER TABLE audit_records DISABLE TRIGGER append_only").await;
    scene.sql("orbiter-auth", flip).await;
    scene.expect(Guarantee::Durable, "record 2 was altered").await;
    scene.sql("orbiter-auth", flip).await;
}

type Change<'a> = &'a dyn Fn(&mut Evidence);

/// Changes a copy of sound evidence, and expects that guarantee and cause to be named.
fn plant_in_the_ledger(sound: &Evidence) {
    let (plant, tenant) = (planter(sound), &sound.journal.payments[0].tenant_id);
    let in_ledger = |cause, change: &dyn Fn(&mut Ledger)| {
        plant(Guarantee::Exact, cause, &|it| {
            change(&mut it.views.accounts.get_mut(tenant).unwrap().ledger);
        });
    };
    let cent = Decimal::new(1, 2);

    in_ledger("does not balance", &|it| it.entries[0].postings[1].amount += cent);
    in_ledger("its entries make", &|it| it.balance += cent);
    in_ledger("are posted for", &|it| it.entries.retain(|entry| entry.reference.is_empty()));
    in_ledger("are posted for", &|it| it.entries.extend(it.entries.last().cloned()));
    in_ledger("should cost", &|it| it.entries.push(it.entries[0].clone()));
    in_ledger("does not follow", &|it| it.statements[1].opening_balance += cent);
    in_ledger("was closed as", &|it| it.statements[0].closed_at = chrono::Utc::now());
}

fn planter(sound: &Evidence) -> impl Fn(Guarantee, &str, Change<'_>) {
    |guarantee, cause, change| {
        let mut evidence = sound.clone();
        change(&mut evidence);
        assert_names(&evidence, &[guarantee], cause);
    }
}

fn on_offer(evidence: &Evidence) -> Sighting {
    evidence.sightings().find(|it| it.record.is_on_offer()).unwrap()
}

fn first(evidence: &Evidence, state: NodeState) -> &Node {
    evidence.views.nodes.values().find(|node| node.state == state).unwrap()
}

#[track_caller]
fn assert_names(evidence: &Evidence, guarantees: &[Guarantee], cause: &str) {
    let violations = evidence.violations();
    let named: BTreeSet<_> = violations.iter().map(|it| it.guarantee).collect();
    assert_eq!(Vec::from_iter(named), guarantees, "planted {cause:?}: {violations:#?}");
    assert!(violations.iter().any(|it| it.detail.contains(cause)), "no {cause:?}: {violations:#?}");
}

struct Scene<'a> {
    site: &'a Site,
    stores: Stores,
    workload: Workload,
}

impl Scene<'_> {
    async fn gather(&self) -> Evidence {
        let journal = self.workload.journal();
        let mut evidence = Evidence::gather(self.site, journal, PATIENCE).await.unwrap();
        evidence.trail.verify(BINARY.as_ref(), self.site).await.unwrap();
        evidence
    }

    async fn expect(&self, guarantee: Guarantee, cause: &str) {
        assert_names(&self.gather().await, &[guarantee], cause);
    }

    async fn edit_node(&self, id: &NodeId, fields: Document) {
        let nodes = self.stores.mongo("baremetal-manager").unwrap().collection::<Document>("nodes");
        nodes.update_one(doc! { "_id": &id.0 }, doc! { "$set": fields }).await.unwrap();
    }

    async fn metering(&self, statement: &str) {
        self.sql("orbiter-metering", statement).await;
    }

    async fn sql(&self, service: &str, statement: &str) {
        let mut connection = self.stores.postgres(service).await.unwrap();
        sqlx::query(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
    }

    async fn lustre(&self, command: &str) {
        let output: Value =
            self.site.sim.post("/lustre/exec", json!({"command": command})).await.unwrap();
        assert_eq!(output["exit"], 0, "{output}");
    }
}
