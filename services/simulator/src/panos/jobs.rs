//! Commits. They queue, and each takes the candidate as it is when its turn comes.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::firewall::{Admin, Firewall};
use super::marks::{self, Mark, TIME_FORMAT};
use super::reply::{Failure, Reply, elements};
use super::tree::Node;
use super::validation;
use crate::world::Site;

const JOBS_KEPT: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct JobId(pub u64);

#[derive(Clone, Deserialize, Serialize)]
pub struct Job {
    user: Admin,
    /// Whose changes it takes. `None` is everyone's.
    admins: Option<Vec<Admin>>,
    queued: DateTime<Utc>,
    finished: Option<DateTime<Utc>>,
    problems: Vec<String>,
}

pub struct Staged {
    job: JobId,
    candidate: Node,
    marks: Vec<Mark>,
}

impl Staged {
    pub fn last_mark(&self) -> u64 {
        self.marks.last().map_or(0, |mark| mark.id)
    }

    fn contains(&self, text: &str) -> bool {
        self.marks.iter().any(|Mark { path, .. }| {
            path.iter().any(|step| step.to_string().contains(text))
                || self.candidate.at(path).is_some_and(|node| node.xml().contains(text))
        })
    }
}

/// The administrators in `partial/admin`, for a commit or a revert. `None` is everyone.
pub fn partial_admins(command: &Node) -> Option<Vec<Admin>> {
    command.find("partial/admin")?;
    Some(command.keys("partial/admin").map(|name| Admin(name.to_owned())).collect())
}

pub fn enqueue(
    site: &Arc<Site>,
    firewall: &mut Firewall,
    user: &Admin,
    admins: Option<Vec<Admin>>,
) -> Result<Reply, Failure> {
    firewall.status.locks.admit_commit(user)?;
    if firewall.candidate.marks_of(admins.as_deref()).is_empty() {
        return Ok(Reply::success(19, "<msg>There are no changes to commit.</msg>"));
    }
    let id = firewall.jobs.keys().next_back().map_or(1, |last| last.0 + 1);
    let (user, queued) = (user.clone(), Utc::now());
    let job = Job { user, admins, queued, finished: None, problems: Vec::new() };
    firewall.jobs.insert(JobId(id), job);
    if let Some((&oldest, job)) = firewall.jobs.first_key_value()
        && job.finished.is_some()
        && firewall.jobs.len() > JOBS_KEPT
    {
        firewall.jobs.remove(&oldest);
    }
    start_next(site, firewall);
    let message = format!("<msg><line>Commit job enqueued with jobid {id}</line></msg>");
    Ok(Reply::success(19, format!("<result>{message}<job>{id}</job></result>")))
}

/// Also takes up the job that a restart interrupted.
pub fn start_next(site: &Arc<Site>, firewall: &mut Firewall) {
    let next = firewall.jobs.iter().find(|(_, job)| job.finished.is_none());
    let Some((&id, job)) = next.filter(|_| firewall.staged.is_none()) else { return };
    let marks = firewall.candidate.marks_of(job.admins.as_deref());
    firewall.staged = Some(Staged { job: id, candidate: firewall.candidate.config.clone(), marks });
    site.after(site.delays().commit, |site, world| {
        finish(&mut world.panos);
        start_next(site, &mut world.panos);
    });
}

/// A failure leaves the changes in the candidate.
fn finish(firewall: &mut Firewall) {
    let Some(staged) = firewall.staged.take() else { return };
    let config = marks::graft(firewall.running(), &staged.candidate, &staged.marks);
    let mut problems = validation::problems(&config);
    if let Some(text) = firewall.status.failing.as_ref().filter(|text| staged.contains(text)) {
        problems.push(format!("The dataplane refused the change to {text}"));
    }
    let succeeded = problems.is_empty();
    if succeeded && config != *firewall.running() {
        firewall.status.commits += 1;
        firewall.activate(config);
    }
    if let Some(job) = firewall.jobs.get_mut(&staged.job) {
        (job.finished, job.problems) = (Some(Utc::now()), problems);
        if succeeded {
            firewall.candidate.marks.retain(|mark| staged.marks.iter().all(|it| it.id != mark.id));
            firewall.status.locks.release_after_commit(&job.user);
        }
    }
    firewall.settle();
}

pub fn show(firewall: &Firewall, id: &str) -> Result<Reply, Failure> {
    let job = id.parse().ok().and_then(|id| firewall.jobs.get_key_value(&JobId(id)));
    let (id, job) = job.ok_or_else(|| Failure::uncoded(format!("job {id} not found")))?;
    Ok(Reply::result(render(firewall, *id, job, TIME_FORMAT)))
}

/// Newest first, after an entry with neither id nor status. Here `tfin` lacks its date.
pub fn show_all(firewall: &Firewall) -> Reply {
    let jobs = firewall.jobs.iter().rev().map(|(id, job)| render(firewall, *id, job, "%H:%M:%S"));
    Reply::result(format!("<job><type>AutoCom</type></job>{}", jobs.collect::<String>()))
}

fn render(firewall: &Firewall, id: JobId, job: &Job, time_format: &str) -> String {
    let is_active = firewall.staged.as_ref().is_some_and(|staged| staged.job == id);
    let (status, result, progress, lines) = match job.finished {
        None if is_active => ("ACT", "PEND", "55", Vec::new()),
        None => ("PEND", "PEND", "0", Vec::new()),
        Some(_) if job.problems.is_empty() => {
            ("FIN", "OK", "100", vec!["Configuration committed successfully"])
        }
        Some(_) => {
            let problems = job.problems.iter().map(String::as_str);
            ("FIN", "FAIL", "100", ["Validation Error:"].into_iter().chain(problems).collect())
        }
    };
    let finished = job.finished.map(|at| at.format(time_format).to_string());
    let fields = elements(&[
        ("tenq", &job.queued.format(TIME_FORMAT).to_string()),
        ("id", &id.0.to_string()),
        ("user", &job.user.0),
        ("type", "Commit"),
        ("status", status),
        ("result", result),
        ("tfin", finished.as_deref().unwrap_or("Still Active")),
        ("progress", progress),
    ]);
    let details = elements(&Vec::from_iter(lines.into_iter().map(|line| ("line", line))));
    format!("<job>{fields}<details>{details}</details><warnings/></job>")
}
