//! What a site must have in place, and how to put it there.

use domain::{Result, Service::NetworkManager};
use futures::future::OptionFuture;
use proto::common::v1::SiteCheck;
use reconcile::checkup::{none_of, reach, rights, version};

use crate::{
    config::PanosConfig,
    drivers::{
        Devices, Shared,
        counters::Counters,
        ndfc::Ndfc,
        panos::{Panos, Shelf},
        ufm::Ufm,
    },
};

pub async fn check_site(devices: &Devices, counters: Option<&Counters>) -> Vec<SiteCheck> {
    let Devices { ndfc, shared, ufm, panos } = devices;
    let uplinks = panos.as_ref().map(|panos| &panos.config);
    let ufm = ufm.as_ref().map(|ufm| reach(NetworkManager, "ufm", check_ufm(ufm)));
    let telemetry =
        counters.map(|counters| reach(NetworkManager, "ufm.telemetry", check_telemetry(counters)));
    let panos = panos.as_ref().map(|panos| reach(NetworkManager, "panos", check_panos(panos)));
    let (ndfc, ufm, telemetry, panos) = tokio::join!(
        reach(NetworkManager, "ndfc", check_ndfc(ndfc, shared, uplinks)),
        OptionFuture::from(ufm),
        OptionFuture::from(telemetry),
        OptionFuture::from(panos),
    );
    [Some(ndfc), ufm, telemetry, panos].into_iter().flatten().flatten().collect()
}

async fn check_ndfc(
    ndfc: &Ndfc,
    shared: &Shared,
    firewall: Option<&PanosConfig>,
) -> Result<Vec<SiteCheck>> {
    let check = |name, outcome, fix| SiteCheck::new("ndfc", name, outcome, fix);
    let mut checks = vec![
        version("ndfc", &ndfc.version().await?, (12, 0)..=(12, u32::MAX), "12.x"),
        check("rights", rights(ndfc.may_write().await?), "Give `ndfc.username` the role network-admin."),
        check(
            "shared networks",
            ndfc.flaw_of(shared).await?.map_or(Ok("both keep their ports apart".to_owned()), Err),
            "Create both networks on NDFC with the configured VLANs, and the template setting type=Isolated.",
        )
        .blocking_tenants(),
    ];
    if let Some(firewall) = firewall {
        let switches = ndfc.switches().await?;
        let unknown =
            firewall.switch_ports.iter().filter(|port| !switches.contains_key(&port.switch));
        let outcome = none_of(unknown, "their switches are in the fabric", "no such switch");
        checks.push(check(
            "firewall ports",
            outcome,
            "Correct the serial numbers in `panos.switch_ports`.",
        ));
    }
    Ok(checks)
}

async fn check_ufm(ufm: &Ufm) -> Result<Vec<SiteCheck>> {
    let check = |name, outcome, fix| SiteCheck::new("ufm", name, outcome, fix);
    let version =
        version("ufm", &ufm.version().await?, (6, 19)..=(6, u32::MAX), "6.19 or a later 6.x");
    let limited = match ufm.default_is_limited().await? {
        true => Ok("its membership is limited".to_owned()),
        false => {
            Err("its membership is not limited, so all tenants would reach each other".to_owned())
        }
    };
    Ok(vec![
        version,
        check("rights", rights(ufm.may_write().await?), "Make `ufm.token` as a user of the group System Admin."),
        check("default partition", limited, "Set default_membership = limited in gv.cfg, and restart UFM.")
            .blocking_tenants(),
        check(
            "subnet manager",
            none_of(ufm.weak_keys().await?, "its keys are set", "these are weak"),
            "In gv.cfg set m_key to a secret other than 0, sm_key and sa_key to secrets other than 1, \
             and m_key_per_port = true. Then restart UFM.",
        )
        .blocking_tenants(),
        check(
            "storage ports",
            none_of(ufm.unknown_ports(&ufm.storage).await?, "all are on the fabric", "no such port"),
            "Correct `ufm.storage_guids`, or bring those links up.",
        ),
    ])
}

async fn check_telemetry(counters: &Counters) -> Result<Vec<SiteCheck>> {
    let outcome = match counters.read().await?.len() {
        0 => Err("no port has a readable counter".to_owned()),
        ports => Ok(format!("{ports} ports have one")),
    };
    let fix = "Set `ufm.telemetry.counter` to a column that holds a running total.";
    Ok(vec![SiteCheck::new("ufm.telemetry", "counters", outcome, fix)])
}

async fn check_panos(panos: &Panos) -> Result<Vec<SiteCheck>> {
    let check = |name, outcome, fix| SiteCheck::new("panos", name, outcome, fix);
    let (system, running, config) = (panos.system().await?, panos.running().await?, &panos.config);
    let routing = match system.text_at("advanced-routing") {
        "on" => Err("advanced routing is on".to_owned()),
        _ => Ok("it uses virtual routers".to_owned()),
    };
    let mut missing = Vec::new();
    for trunk in [&config.fabric_interface, &config.portal_interface] {
        missing
            .extend((!panos.has_trunk(trunk).await?).then(|| format!("layer-3 interface {trunk}")));
    }
    let egress = config
        .egress
        .iter()
        .flat_map(|it| [(Shelf::Zones, &it.zone), (Shelf::Routers, &it.router)]);
    let absent = egress.filter(|(shelf, name)| running.get(*shelf, name).is_none());
    missing.extend(absent.map(|(shelf, name)| format!("{shelf} {name}")));
    Ok(vec![
        version("panos", system.text_at("sw-version"), (10, 1)..=(11, u32::MAX), "10.1 to 11.x"),
        check(
            "rights",
            rights(panos.may_write().await?),
            "Give `panos.username` a role with the XML API rights Configuration, Operational Requests and Commit.",
        ),
        check("routing", routing, "Turn advanced routing off: logical routers are not supported."),
        check(
            "prerequisites",
            none_of(missing, "all that [panos] names is in force", "missing"),
            "Create and commit them on the firewall, or correct their names in [panos].",
        ),
    ])
}
