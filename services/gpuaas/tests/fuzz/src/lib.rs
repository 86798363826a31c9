//! The fuzz targets. Each gives an input to a parser, and panics if a property does not hold.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod mutation;
mod targets;

/// A copy to instrument. With the original, every crate above `proto` would be built again.
#[cfg(feature = "engine")]
#[allow(dead_code, unused_imports)]
#[path = "../../../../../proto/src"]
mod codec {
    pub mod json;
}

use std::{fs, path::Path};

#[cfg(not(feature = "engine"))]
use proto::json;
#[cfg(feature = "engine")]
use {
    codec::json,
    proto::{HttpBody, is_required, pool, time},
};

use self::targets::*;

pub struct Target {
    /// Also its folder in `corpus/`.
    pub name: &'static str,
    /// Whether the parser made something of the input.
    pub accepts: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 13] = [
    Target { name: "apply", accepts: apply::accepts },
    Target { name: "lustre", accepts: lustre::accepts },
    Target { name: "maas", accepts: maas::accepts },
    Target { name: "manifest", accepts: manifest::accepts },
    Target { name: "ndfc", accepts: ndfc::accepts },
    Target { name: "panos", accepts: panos::accepts },
    Target { name: "prometheus", accepts: prometheus::accepts },
    Target { name: "redfish", accepts: redfish::accepts },
    Target { name: "sacct", accepts: sacct::accepts },
    Target { name: "sheet", accepts: sheet::accepts },
    Target { name: "transcoding", accepts: transcoding::accepts },
    Target { name: "ufm", accepts: ufm::accepts_partitions },
    Target { name: "ufm-counters", accepts: ufm::accepts_counters },
];

impl Target {
    /// Always in the same order.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
        files.sort();
        let mut seeds = Vec::from_iter(files.iter().map(|file| fs::read(file).unwrap()));
        if self.name == "transcoding" {
            seeds.extend(transcoding::a_request_for_each_route());
        }
        seeds
    }
}
