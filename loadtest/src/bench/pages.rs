//! How long the console's pages take on the large site.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::{cloud::Cloud, fill::Holding, latency::Latency};
use crate::site::Browser;

const LOADS: usize = 20;

/// By path.
pub type Pages = BTreeMap<String, Latency>;

pub async fn measure(cloud: &Cloud, holdings: &[Holding]) -> Result<Pages> {
    let Holding { tenant, nodes } = holdings.first().context("there is no tenant")?;
    let node = &nodes.first().context("there is no node")?.0;
    let operators = [
        "racks",
        "machines",
        "machines?state=QUARANTINED",
        "machines/m00004",
        "capacity",
        "overdue",
        "alerts",
        "dead-letters",
        "tenants",
        "sites",
        "audit",
        "reference",
    ];
    let own = [
        "",
        "/nodes",
        "/nodes/new",
        &format!("/nodes/{node}"),
        "/clusters",
        "/apps",
        "/spend",
        "/statements",
    ];
    let visits = [
        ("platform", "Platform Super Admin", operators.map(|path| format!("/{path}")).to_vec()),
        (
            &tenant.id,
            "Tenant Administrator",
            own.map(|path| format!("/t/{}{path}", tenant.id)).to_vec(),
        ),
    ];

    eprintln!("Loading each of the console's pages {LOADS} times");
    let (mut pages, leased) =
        (Pages::new(), holdings.iter().map(|it| it.nodes.len()).sum::<usize>());
    for (realm, role, paths) in visits {
        let mut browser = Browser::logged_in(&cloud.site, realm, role, "").await?;
        for path in paths {
            let mut times = Vec::new();
            for _ in 0..LOADS {
                let sent = Instant::now();
                let page = browser.get(&path).await?;
                times.push(sent.elapsed());
                ensure!(
                    page.status == 200 && !page.html.contains(r#"role="alert""#),
                    "{path}: {}",
                    page.html
                );
                let drawn = page.html.matches(r#"<a class="cell LEASED"#).count();
                ensure!(
                    path != "/racks" || drawn == leased,
                    "the map shows {drawn} of {leased} leases"
                );
            }
            let latency = Latency::of(times)?;
            eprintln!(
                "  {path}: median {:.0} ms, slowest {:.0} ms",
                latency.p50_ms, latency.max_ms
            );
            pages.insert(path, latency);
        }
    }
    Ok(pages)
}
