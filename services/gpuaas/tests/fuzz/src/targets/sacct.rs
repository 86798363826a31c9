//! `sacct`'s lines, as far as the record that metering makes of them.

use compass_orchestrator::parsers::job::{self, Line};
use orbiter_metering::parsers::Job;

use super::{assert_blames_the_input, assert_one_line};

pub fn accepts(input: &[u8]) -> bool {
    String::from_utf8_lossy(input).lines().filter(|line| is_metered(line)).count() > 0
}

fn is_metered(line: &str) -> bool {
    let Line::Closed(key, sent) = job::read(&"hpc".parse().unwrap(), line) else { return false };
    assert_one_line(&sent.account, 64);
    assert_one_line(&sent.user, 64);
    assert_one_line(&sent.alloc_tres, 256);

    let span = sent.ended_at.unwrap().seconds - sent.started_at.unwrap().seconds;
    let seconds = i128::from(span).min(sent.elapsed_seconds.into());
    let Ok(Some(job)) = Job::read(*sent).inspect_err(assert_blames_the_input) else { return false };
    // Both services tell a repeat by it.
    assert_eq!(job.record_id(), key);
    // Whole GPUs, for no longer than the job ran.
    assert_eq!(job.gpu_millis % (seconds * 1000), 0);
    true
}
