//! Quota, usage and the bill.

use chrono::{SubsecRound, Utc};
use domain::money::Decimal;
use serde_json::{Value, json};

use super::{assert_has, export, watched};
use crate::{
    flow::{await_exact_usage, decimal, time},
    harness::{Site, Tenant, cluster::number, text},
};

#[tokio::test]
async fn quota_binds_at_once_and_warns_at_80_and_90_percent() {
    let site = Site::shared().await;
    let (tenant, portal) =
        (site.onboard("tiered", json!({"gpus": 0})).await, site.operator().await);
    let subscribe_to = async |gpus: u32| {
        let quota = portal.post("/api/metering/quota/tiered", &json!({"gpus": gpus})).await;
        quota.expect(200)["resources"]["gpus"].take()
    };
    tenant.order(json!({})).await.refused(422, "QUOTA_EXCEEDED", "gpus");

    subscribe_to(16).await;
    let node = tenant.active_node(json!({})).await;
    for (limit, level) in [(11, "OK"), (10, "WARNING"), (9, "WARNING"), (8, "CRITICAL")] {
        assert_eq!(subscribe_to(limit).await, json!({"limit": limit, "used": 8, "level": level}));
    }
    assert_eq!(tenant.quota().await["gpus"]["level"], "CRITICAL");

    let breach = tenant.order(json!({})).await.refused(422, "QUOTA_EXCEEDED", "gpus");
    let figures = ["resource", "limit", "used", "requested"].map(|field| &breach[field]);
    assert_eq!(json!(figures), json!(["gpus", 8, 8, 8]));
    assert_eq!(tenant.nodes().await.len(), 1);
    tenant.release(&node).await;
}

#[tokio::test]
async fn usage_has_every_meter_by_project_within_its_window() {
    const METERS: &str =
        "gpu_hours cpu_hours node_hours cluster_hours slurm_gpu_hours storage_gb_hours ib_tb";
    let site = Site::shared().await;
    let tenant = site.onboard("counted", json!({})).await;
    let node = tenant.release(&tenant.active_node(json!({"project_id": "other"})).await).await;
    await_exact_usage(&tenant, &node).await;

    let usage = async |from: &str, to: &str| {
        let path = format!("/api/metering/usage?tenant_id=counted&from={from}&to={to}");
        tenant.admin.get(&path).await.expect(200)
    };
    let (from, to) = (text(&node["active_at"]), text(&node["billed_until"]));
    let within = usage(from, to).await;
    assert_has(&within["totals"], METERS);
    assert_has(&within["projects"][0], METERS);
    assert_eq!(within["totals"], tenant.usage().await["totals"]);
    for outside in [usage("2020-01-01", from).await, usage(to, "2100-01-01").await] {
        assert_eq!(decimal(text(&outside["totals"]["gpu_hours"])), Decimal::ZERO, "{outside}");
    }
}

#[tokio::test]
async fn the_csv_bills_each_tenant_the_gpu_hours_that_it_held() {
    let site = watched().await;
    let (busy, idle) =
        tokio::join!(site.onboard("busy", json!({})), site.onboard("idle", json!({})));
    tokio::join!(hold_and_check_bill(&site, &busy, 80), hold_and_check_bill(&site, &idle, 0));
}

/// Holds a node at this load until DCGM's readings have reached metering.
async fn hold_and_check_bill(site: &Site, tenant: &Tenant, load: u8) {
    let now = || Utc::now().trunc_subsecs(3);
    let ordered = now();
    let node = tenant.active_node(json!({})).await;
    let seen_active = now();
    let machine_load = format!("/machines/{}/load", text(&node["machine_id"]));
    site.sim_post(&machine_load, json!({"gpu": load})).await;

    let hours = |list: &Value, kind: &str| -> f64 {
        let items = list["items"].as_array().unwrap();
        assert!(items.iter().all(|it| it["node_id"] == node["node_id"]), "{list}");
        items.iter().map(|it| number(&it["gpu"][kind])).sum()
    };
    let measured = format!("/api/metering/measured?tenant_id={}&from=2020-01-01", tenant.id);
    let shows_load = |it: &Value| {
        hours(it, "measured_hours") > 0. && (hours(it, "busy_hours") > 0.) == (load > 0)
    };
    tenant.admin.until(&measured, shows_load).await;

    let given_up = now();
    let node = tenant.release(&node).await;
    let (from, to) = (time(&node["active_at"]), time(&node["billed_until"]));
    assert!([ordered, from, seen_active, given_up, to, now()].is_sorted(), "{node}");

    let held = await_exact_usage(tenant, &node).await * Decimal::from(8);
    let mut months = Vec::from([from, to].map(|at| at.format("%Y-%m").to_string()));
    months.dedup();
    let mut billed = Decimal::ZERO;
    for month in months {
        for row in export(tenant, &month).await {
            let owner = ["tenant_id", "project_id", "node_id", "meter"].map(|it| &*row[it]);
            assert_eq!(owner, [&tenant.id, "main", text(&node["node_id"]), "GPU_HOURS"]);
            billed += decimal(&row["quantity"]);
        }
    }
    assert!((billed - held).abs() <= decimal("0.000000002"), "{billed} of {held} GPU-hours");
}
