//! One progress bar for the installation of one store.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rattler::install::{Reporter, Transaction};
use rattler_conda_types::{PrefixRecord, RepoDataRecord};

use super::Package;

pub(super) struct Progress {
    bar: ProgressBar,
    /// Bytes received so far, by operation.
    received: Mutex<HashMap<usize, u64>>,
}

impl Progress {
    pub fn start(package: Package) -> Self {
        // Also as a plain line, because the bar is drawn only on a terminal.
        eprintln!("Installing {package} (first run only)");
        let bar = ProgressBar::new_spinner()
            .with_message("resolving")
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        Self { bar, received: Mutex::default() }
    }

    /// Turns the spinner into a bar that spans the download of `records`.
    pub fn expecting(self, records: &[RepoDataRecord]) -> Self {
        self.bar.set_length(records.iter().filter_map(|record| record.package_record.size).sum());
        if let Ok(style) = ProgressStyle::with_template("{spinner} {bar:40} {bytes}/{total_bytes}")
        {
            self.bar.set_style(style);
        }
        self
    }

    fn advance(&self, operation: usize, bytes: u64) {
        let mut received = self.received.lock().unwrap_or_else(PoisonError::into_inner);
        received.insert(operation, bytes);
        self.bar.set_position(received.values().sum());
    }
}

/// Each `start` returns the key of the calls that follow it; ours is always the operation.
impl Reporter for Progress {
    fn on_populate_cache_start(&self, operation: usize, _: &RepoDataRecord) -> usize {
        operation
    }

    fn on_download_start(&self, operation: usize) -> usize {
        operation
    }

    fn on_download_progress(&self, operation: usize, bytes: u64, _: Option<u64>) {
        self.advance(operation, bytes);
    }

    fn on_link_start(&self, operation: usize, record: &RepoDataRecord) -> usize {
        // A package that was already in the cache reports no download.
        self.advance(operation, record.package_record.size.unwrap_or(0));
        operation
    }

    fn on_validate_start(&self, operation: usize) -> usize {
        operation
    }

    fn on_unlink_start(&self, operation: usize, _: &PrefixRecord) -> usize {
        operation
    }

    fn on_post_link_start(&self, _: &str, _: &str) -> usize {
        0
    }

    fn on_pre_unlink_start(&self, _: &str, _: &str) -> usize {
        0
    }

    fn on_transaction_start(&self, _: &Transaction<PrefixRecord, RepoDataRecord>) {}
    fn on_transaction_operation_start(&self, _: usize) {}
    fn on_validate_complete(&self, _: usize) {}
    fn on_download_completed(&self, _: usize) {}
    fn on_populate_cache_complete(&self, _: usize) {}
    fn on_unlink_complete(&self, _: usize) {}
    fn on_link_complete(&self, _: usize) {}
    fn on_post_link_complete(&self, _: usize, _: bool) {}
    fn on_pre_unlink_complete(&self, _: usize, _: bool) {}
    fn on_transaction_operation_complete(&self, _: usize) {}
    fn on_transaction_complete(&self) {}
}
