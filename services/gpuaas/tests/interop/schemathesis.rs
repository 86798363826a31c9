//! Schemathesis, against every operation of the served document. `fuzz/` gives it real ids.

use std::env;

use crate::{harness::Stack, tools};

/// Dead letters come soon.
const SETTINGS: &str = "
alert-relay.delivery = { first_backoff = '10ms', max_backoff = '20ms', probe_every = '1h' }
prometheus = true
";

#[tokio::test]
async fn it_finds_no_server_error_and_no_reply_that_breaks_the_schema() {
    let stack = Stack::start(24, SETTINGS).await;
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    // Hypothesis keeps a cache in the working directory.
    let dir = tempfile::tempdir().unwrap();
    let mut fuzz = tools::python("fuzz/fuzz.py");
    fuzz.current_dir(&dir).env("PYTHONHASHSEED", "0").env("PYTHONDONTWRITEBYTECODE", "1");
    fuzz.arg(&stack.dir).args([setting("FUZZ_SEED", "1"), setting("FUZZ_CASES", "5")]);
    println!("{}", tools::run_at_length(&mut fuzz).await.succeeded());
}
