//! Activity without a lease, as rows of `unattributed`.

use sqlx::PgConnection;
use store::{Result, postgres::column};

use crate::model::activity::{Device, attribution::Stray, report::hours, track::MachineHour};

const REASON: &str = "the machine was in use, and no known lease covers that time";

/// Puts `strays` in place of all that these machines had in these hours.
pub async fn replace(tx: &mut PgConnection, of: &[MachineHour], strays: &[Stray]) -> Result<()> {
    let ids: Vec<_> = of.iter().flat_map(|of| Device::ALL.map(|device| id(of, device))).collect();
    sqlx::query("DELETE FROM unattributed WHERE id = ANY($1)").bind(ids).execute(&mut *tx).await?;
    sqlx::query(
        "INSERT INTO unattributed (reason, id, resource_id, meter, quantity, starts_at, ends_at)
         SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::numeric[],
             $6::timestamptz[], $7::timestamptz[])",
    )
    .bind(REASON)
    .bind(column(strays, |stray| id(&stray.of, stray.device)))
    .bind(column(strays, |stray| stray.of.machine_id.as_str()))
    .bind(column(strays, |stray| format!("{}_HOURS", stray.device.name())))
    .bind(column(strays, |stray| hours(stray.millis)))
    .bind(column(strays, |stray| stray.span.from))
    .bind(column(strays, |stray| stray.span.to))
    .execute(tx)
    .await?;
    Ok(())
}

fn id(of: &MachineHour, device: Device) -> String {
    format!("activity/{}/{}/{}", of.machine_id, of.hour.format("%Y-%m-%dT%HZ"), device.name())
}
