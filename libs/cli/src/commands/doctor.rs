//! `gpuaas doctor`. The services do the checking, since only they can reach their devices.

use anyhow::{Context, Result, ensure};
use proto::{
    baremetal::v1::{CheckSiteRequest, CheckSiteResponse},
    common::v1::SiteCheck,
};

use crate::{
    output::{self, Column, Format, inert},
    session::Session,
};

const COLUMNS: &[Column] = &[
    Column::text("DEVICE", "device"),
    Column::text("CHECK", "name"),
    Column::text("PASSED", "passed"),
    Column::text("DETAIL", "detail"),
    Column::text("FIX", "fix"),
];

pub async fn run(session: &Session) -> Result<()> {
    let CheckSiteResponse { checks, .. } =
        session.api.call(&CheckSiteRequest {}).await.context("cannot have the site checked")?;
    let (failed, all) = (checks.iter().filter(|check| !check.passed).count(), checks.len());
    if session.format == Format::Table {
        let verdict =
            if failed == 0 { format!("All {all} checks passed.\n") } else { String::new() };
        output::print(&inert(&(table(&checks) + &verdict)))?;
    } else {
        session.format.list(COLUMNS, &output::rows(&checks)?)?;
    }
    ensure!(failed == 0, "{failed} of {all} checks failed");
    Ok(())
}

fn table(checks: &[SiteCheck]) -> String {
    let widest = |cell: fn(&SiteCheck) -> &str| checks.iter().map(|it| cell(it).len()).max();
    let [devices, names] =
        [widest(|it| &it.device), widest(|it| &it.name)].map(Option::unwrap_or_default);
    let row = |SiteCheck { device, name, passed, detail, fix, blocks_tenants }: &SiteCheck| {
        let columns = format!("{device:devices$}  {name:names$}  {detail}");
        match (passed, blocks_tenants) {
            (true, _) => format!("ok    {columns}\n"),
            (false, false) => format!("FAIL  {columns}\n      {fix}\n"),
            (false, true) => {
                format!("FAIL  {columns}\n      {fix} Until then, new tenants are refused.\n")
            }
        }
    };
    checks.iter().map(row).collect()
}
