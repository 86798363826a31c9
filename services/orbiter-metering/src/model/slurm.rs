//! Finished Slurm jobs. A tenant has root on its cluster, so they are reported and never charged.

use domain::{ClusterId, Error, Result, TenantId, parse, quoted};
use proto::events::v1::SlurmJob;

use super::{
    intake::{span, storable},
    meter::{Count, Kind},
    record::{Record, Resource},
    window::Window,
};

/// One run of one allocation.
pub struct Job {
    pub cluster_id: ClusterId,
    pub span: Window,
    pub gpu_millis: Count,
    raw: SlurmJob,
}

impl Job {
    /// `None` for what uses no GPU time of its own: a step, or a job that never ran or had no GPU.
    pub fn read(job: SlurmJob) -> Result<Option<Self>> {
        if job.job_id.contains('.') || job.started_at.is_none() {
            return Ok(None);
        }
        if job.job_id.parse::<u64>().is_err() {
            return Err(Error::invalid("job_id", "must be the number in JobIDRaw"));
        }
        let span = span(("started_at", job.started_at), ("ended_at", job.ended_at))?;
        let elapsed = (Count::from(job.elapsed_seconds) * 1000).min(span.millis().into());
        let gpu_millis = gpus(&job.alloc_tres)? * elapsed;
        let cluster_id = parse("cluster_id", &job.cluster_id)?;
        Ok((gpu_millis > 0).then_some(Self { cluster_id, span, gpu_millis, raw: job }))
    }

    /// Job numbers wrap around, and a requeued job keeps its number.
    pub fn record_id(&self) -> String {
        let submitted = self.raw.submitted_at.map_or(0, |time| time.seconds);
        format!("{}/{submitted}/{}", self.name(), self.span.from.timestamp())
    }

    fn name(&self) -> String {
        format!("{}/{}", self.cluster_id, storable(&self.raw.job_id))
    }

    /// It belongs to whoever has the cluster, whatever its event says.
    pub fn into_record(self, tenant_id: TenantId, cluster: Resource) -> Record {
        let mut labels = cluster.labels;
        labels.extend([
            ("slurm/cluster".into(), cluster.id),
            ("slurm/account".into(), storable(&self.raw.account)),
            ("slurm/user".into(), storable(&self.raw.user)),
        ]);
        let resource = Resource::new(Kind::SlurmJob, self.name(), cluster.project_id);
        Record {
            id: self.record_id(),
            version: 0,
            tenant_id,
            resource: Resource { labels, ..resource },
            machine_id: String::new(),
            from: self.span.from,
            until: Some(self.span.to),
            count: self.gpu_millis,
        }
    }
}

/// `gres/gpu=8` and `gres/gpu:h100=8` are the same eight, and `gres/gpumem` is none.
fn gpus(alloc_tres: &str) -> Result<Count> {
    let entries = || alloc_tres.split(',').filter_map(|entry| entry.trim().split_once('='));
    let count = |(_, count): (&str, &str)| {
        let problem = || format!("{} is not a number of GPUs", quoted(count));
        count.parse::<u32>().map(Count::from).map_err(|_| Error::invalid("alloc_tres", problem()))
    };
    match entries().find(|(name, _)| *name == "gres/gpu") {
        Some(untyped) => count(untyped),
        None => entries().filter(|(name, _)| name.starts_with("gres/gpu:")).map(count).sum(),
    }
}
