//! `sacct`'s lines. A tenant administers its cluster, so they may hold anything.

use agent::one_line;
use domain::{ClusterId, time::Time};
use proto::events::v1::SlurmJob;

const LONGEST_TRES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Line {
    /// A run that is over, with the key that tells it from every other.
    Closed(String, Box<SlurmJob>),
    Running,
    /// A step, or a job that waits or never ran.
    Idle,
    Unreadable,
}

pub fn read(cluster_id: &ClusterId, line: &str) -> Line {
    let [id, state, submit, start, end, elapsed, tres, account, user] =
        line.split('|').collect::<Vec<_>>()[..]
    else {
        return Line::Unreadable;
    };
    // An unset time reads "Unknown" or "None".
    let time = |text: &str| {
        Time::from_timestamp(text.parse().ok().filter(|it| (1..1 << 35).contains(it))?, 0)
    };
    match (time(start), time(end)) {
        _ if id.contains('.') => Line::Idle,
        _ if ["RUNNING", "SUSPENDED", "COMPLETING"].contains(&state) => Line::Running,
        // One that was cancelled while it waited is given a start, but no resources.
        (Some(start), Some(end)) if !tres.is_empty() => {
            match (id.parse::<u32>(), time(submit), elapsed.parse()) {
                (Ok(id), Some(submit), Ok(elapsed_seconds)) if start <= end && is_plain(tres) => {
                    // Job numbers wrap around, and a requeued job keeps its number.
                    let key =
                        format!("{cluster_id}/{id}/{}/{}", submit.timestamp(), start.timestamp());
                    let [submitted_at, started_at, ended_at] =
                        [submit, start, end].map(|it| Some(proto::time::encode(it)));
                    let job = SlurmJob {
                        cluster_id: cluster_id.to_string(),
                        job_id: id.to_string(),
                        submitted_at,
                        started_at,
                        ended_at,
                        elapsed_seconds,
                        alloc_tres: tres.into(),
                        account: one_line(account, 64),
                        user: one_line(user, 64),
                    };
                    Line::Closed(key, job.into())
                }
                _ => Line::Unreadable,
            }
        }
        _ => Line::Idle,
    }
}

fn is_plain(tres: &str) -> bool {
    tres.len() <= LONGEST_TRES && !tres.contains(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Line {
        super::read(&"hpc".parse().unwrap(), line)
    }

    #[test]
    fn only_a_run_that_is_over_is_closed() {
        let Line::Closed(key, job) =
            read("41|CANCELLED by 7|100|110|170|60|cpu=1,gres/gpu=2|lab|u1")
        else {
            panic!()
        };
        assert_eq!(
            (&*key, job.elapsed_seconds, &*job.alloc_tres),
            ("hpc/41/100/110", 60, "cpu=1,gres/gpu=2")
        );
        assert_eq!(read("41|RUNNING|100|110|Unknown|60|gres/gpu=2|lab|u1"), Line::Running);
        for idle in [
            "41.batch|COMPLETED|100|110|170|60|gres/gpu=2|lab|",
            "41|PENDING|100|Unknown|Unknown|0||lab|u1",
            "41|CANCELLED by 0|100|None|170|0||lab|u1",
            "41|CANCELLED by 0|100|170|170|0||lab|u1",
        ] {
            assert_eq!(read(idle), Line::Idle, "{idle}");
        }
    }

    #[test]
    fn a_line_that_sacct_would_not_write_is_unreadable() {
        for line in [
            "",
            "41|COMPLETED|100|170|110|60|cpu=1|lab|u1",
            "x|COMPLETED|100|110|170|60|cpu=1|lab|u1",
            "41|COMPLETED|100|110|170|60|cpu=1|lab|u|1",
        ] {
            assert_eq!(read(line), Line::Unreadable, "{line}");
        }
    }
}
