//! What must hold on any server of the query API. The interop suite runs it on VictoriaMetrics.
//!
//! The parent module gives `Server`, and the metering tests' `support`.

mod gpu_metrics;
mod late;
mod measured;
mod promql;
mod routes;
pub mod series;
pub mod site;

use super::{Server, support};
