//! UFM's telemetry: a row of counters for each InfiniBand port.

use std::{collections::HashMap, num::NonZeroU64};

use domain::{Error, PortGuid, Result, time::Time};
use mesh::{outside::Http, retry::Policy};
use reqwest::Method;

use super::ufm::read_guid;
use crate::{
    config::{Telemetry, UfmConfig},
    model::Sample,
};

pub struct Counters {
    http: Http,
    counter: String,
    bytes_per_count: NonZeroU64,
}

impl Counters {
    pub fn new(ufm: &UfmConfig, telemetry: &Telemetry) -> anyhow::Result<Self> {
        let Telemetry { url, counter, bytes_per_count, .. } = telemetry;
        let ca_file = ufm.ca_file.as_deref();
        let http = Http::new("UFM.telemetry", url, ca_file, ufm.timeout, Policy::UNAVAILABLE)?;
        Ok(Self { http, counter: counter.clone(), bytes_per_count: *bytes_per_count })
    }

    pub async fn read(&self) -> Result<HashMap<PortGuid, Sample>> {
        let reply = self.http.send(self.http.request(Method::GET, "/csv/metrics")).await?;
        samples(reply.accepted("list the counters")?.text(), &self.counter, self.bytes_per_count)
    }
}

/// Leaves out each port whose row cannot be relied on.
pub fn samples(
    table: &str,
    counter: &str,
    bytes_per_count: NonZeroU64,
) -> Result<HashMap<PortGuid, Sample>> {
    let mut table = csv::ReaderBuilder::new().trim(csv::Trim::All).from_reader(table.as_bytes());
    let header = table.headers().cloned().unwrap_or_default();
    let column = |name: &str| {
        let missing = || Error::unavailable(format!("UFM's telemetry has no column {name}"));
        header.iter().position(|found| found == name).ok_or_else(missing)
    };
    let (guid, at, count) = (column("port_guid")?, column("timestamp")?, column(counter)?);

    let sample = |row: csv::StringRecord| {
        // A counter that overflows stays at all ones.
        let count = row.get(count)?.parse::<u64>().ok().filter(|&count| count != u64::MAX)?;
        let bytes = count.checked_mul(bytes_per_count.get())?;
        let at = Time::from_timestamp_micros(row.get(at)?.parse().ok()?)?;
        Some((read_guid(row.get(guid)?)?, Sample { bytes, at }))
    };
    Ok(table.records().flatten().filter_map(sample).collect())
}
