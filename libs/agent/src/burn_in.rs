//! Tests a machine that has no lease, and reports once.

use pki::Roots;
use proto::agent::v1::ReportBurnInRequest;

use crate::enrol::insist;
use crate::{Bootstrap, BurnIn, Error, Host, status};

pub async fn run(bootstrap: &Bootstrap, burn_in: &BurnIn, host: &impl Host) -> Result<(), Error> {
    let client = crate::client(bootstrap, &Roots::from_pem(&bootstrap.ca)?, None)?;
    let mut failures = match host.gpus().await {
        Ok(gpus) if gpus.is_empty() => Vec::new(),
        Ok(_) => (host.diagnose(burn_in.level).await)
            .unwrap_or_else(|error| vec![format!("cannot diagnose the GPUs: {error}")]),
        Err(error) => vec![format!("cannot list the GPUs: {error}")],
    };
    // Taken last, so that it misses a GPU or a link that gave way under load.
    let (inventory, unlisted) = status::inventory(host).await;
    failures.extend(unlisted);
    failures.dedup();
    tracing::debug!(?failures, "reporting the burn-in");

    let request = ReportBurnInRequest {
        machine_id: burn_in.machine_id.to_string(),
        token: bootstrap.token.clone(),
        inventory: Some(inventory),
        failures: status::brief(failures),
    };
    let report = || {
        let (mut client, request) = (client.clone(), request.clone());
        async move { client.report_burn_in(request).await }
    };
    insist(report).await.map(drop).map_err(Error::BurnInRefused)
}
