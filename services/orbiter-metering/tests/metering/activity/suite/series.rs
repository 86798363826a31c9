//! Exporters' series, and their encoding for remote write.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use domain::time::Time;
use proto::baremetal::v1::Node;

use super::site::time;

/// DCGM's 64-bit "not supported".
pub const BLANK: f64 = 9_223_372_036_854_775_794.0;

/// A node's target, scraped at these times.
#[derive(Clone)]
pub struct Scrapes {
    pub machine_id: String,
    pub node_id: String,
    pub times: Vec<Time>,
}

pub struct Series {
    labels: BTreeMap<&'static str, String>,
    samples: Vec<(Time, f64)>,
}

/// Every 15 seconds, from 7 seconds past `from`.
pub fn scrapes(node: &Node, from: &str, to: &str) -> Scrapes {
    let times = (0..).map(|index| time(from) + TimeDelta::seconds(7 + 15 * index));
    Scrapes {
        machine_id: node.machine_id.clone(),
        node_id: node.node_id.clone(),
        times: times.take_while(|&at| at < time(to)).collect(),
    }
}

impl Scrapes {
    pub fn except(mut self, from: &str, to: &str) -> Self {
        self.times.retain(|at| !(time(from)..time(to)).contains(at));
        self
    }

    fn series(&self, exporter: &str, name: &str, value: impl Fn(Time) -> f64) -> Series {
        let samples = self.times.iter().map(|&at| (at, value(at))).collect();
        (Series { labels: BTreeMap::new(), samples })
            .with("__name__", name)
            .with("exporter", exporter)
            .with("machine_id", &self.machine_id)
            .with("node_id", &self.node_id)
    }

    /// `metric` is what follows `DCGM_FI_`.
    pub fn gpu(&self, index: u32, metric: &str, value: impl Fn(Time) -> f64) -> Series {
        self.series("dcgm", &format!("DCGM_FI_{metric}"), value)
            .with("gpu", index)
            .with("UUID", format!("GPU-{index}"))
            .with("modelName", "H100")
    }

    pub fn gpus(&self, count: u32, percent: f64) -> Vec<Series> {
        (0..count).map(|index| self.gpu(index, "DEV_GPU_UTIL", |_| percent)).collect()
    }

    pub fn cpus(&self, count: u32, percent: f64) -> Vec<Series> {
        let idle = |at: Time| (at - time("00:00")).as_seconds_f64() * (1.0 - percent / 100.0);
        let cpu = |index| self.series("node", "node_cpu_seconds_total", idle).with("cpu", index);
        (0..count).map(|index| cpu(index).with("mode", "idle")).collect()
    }
}

impl Series {
    pub fn with(mut self, label: &'static str, value: impl ToString) -> Self {
        self.labels.insert(label, value.to_string());
        self
    }

    fn encode(&self) -> Vec<u8> {
        let labels = self.labels.iter().map(|(name, value)| {
            field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat())
        });
        let samples = self.samples.iter().map(|(at, value)| {
            let millis = varint(at.timestamp_millis() as usize);
            field(2, &[&[1 << 3 | 1], &value.to_le_bytes()[..], &[2 << 3], &millis].concat())
        });
        field(1, &labels.chain(samples).collect::<Vec<_>>().concat())
    }
}

/// A `WriteRequest`, as a snappy block of one literal.
pub fn write_request(series: impl IntoIterator<Item = Series>) -> Vec<u8> {
    let message = series.into_iter().map(|it| it.encode()).collect::<Vec<_>>().concat();
    let length = u32::try_from(message.len() - 1).unwrap().to_le_bytes();
    [varint(message.len()), vec![63 << 2], length.to_vec(), message].concat()
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &varint(bytes.len())[..], bytes].concat()
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
