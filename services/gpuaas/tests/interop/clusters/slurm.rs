//! Jobs on a real Slurm with fake GPUs, from `sbatch` to the tenant's usage.

use chrono::{Datelike, Months, NaiveTime, Utc};
use devstack::{Process, Signal, Supervisor};
use serde_json::json;

use crate::{
    daemon::Scratch,
    harness::{
        Stack, Tenant,
        cluster::{Cluster, member, names, number},
        eventually, text,
    },
    tools,
};

const EVER: &str = "from=2020-01-01&to=2100-01-01";
/// A job ends once its case has made this file.
const WAIT: &str = "until [ -e \"$SLURM_JOB_NAME\" ]; do sleep 0.1; done";

struct Rig {
    stack: Stack,
    scratch: Scratch,
    _slurm: Supervisor,
    tenant: Tenant,
    cluster_id: String,
}

/// One case's turn on the one cluster.
struct Bench<'a> {
    rig: &'a Rig,
    /// GPU-seconds.
    metered_before: i64,
}

impl Rig {
    async fn start() -> Self {
        let scratch = Scratch::new();
        let kubernetes = format!(
            "{{ api_server = 'model', slurm_programs = '{}' }}",
            scratch.path("bin").display()
        );
        let stack = Stack::start(3, &format!("simulator.kubernetes = {kubernetes}\ncompass-orchestrator.slurm.collect_every = '1s'")).await;
        let tenant = stack.onboard("hpc", json!({})).await;
        let cluster = tenant
            .new_cluster(
                &stack,
                json!({"kind": "SLURM", "worker_count": 3, "control_plane_flavor": "cpu-32"}),
            )
            .await;

        // It tracks what our values for the chart say.
        cluster.until(|it| it["phase"] == "VERIFYING").await;
        let values = cluster.truth().await["releases"]["slurm"]["values"].take();
        let serve = Process::new("slurm", tools::script("slurm/serve"), scratch.path("log"))
            .arg(tools::in_repository(".ci/tools/debian"))
            .args(["workers-1", "workers-2", "workers-3"])
            .env("TRES", text(&values["controller"]["extraConfMap"]["AccountingStorageTRES"]))
            .current_dir(scratch.path(""))
            .stop_signal(Signal::KILL);
        let mut slurm = Supervisor::new();
        slurm.start([serve]).await.unwrap();
        slurm
            .ready("slurm", || async { Ok(std::fs::metadata(scratch.path("ready"))?) })
            .await
            .unwrap();
        cluster.await_state("ACTIVE").await;
        let cluster_id = cluster.id;
        Self { stack, scratch, _slurm: slurm, tenant, cluster_id }
    }

    async fn bench(&self) -> Bench<'_> {
        let hours = number(&self.tenant.usage().await["totals"]["slurm_gpu_hours"]);
        Bench { rig: self, metered_before: (hours * 3600.).round() as i64 }
    }
}

impl Bench<'_> {
    fn cluster(&self) -> Cluster<'_> {
        let Rig { stack, tenant, cluster_id, .. } = self.rig;
        Cluster { site: stack, admin: &tenant.admin, id: cluster_id.clone() }
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> String {
        let mut command = tokio::process::Command::new(self.rig.scratch.path("bin").join(program));
        tools::run(command.env_clear().args(arguments)).await.succeeded().trim().to_owned()
    }

    async fn submit(&self, name: &str, options: &str, script: &str) -> String {
        let usual = ["--parsable", "--output=/dev/null", "--job-name", name, "--wrap", script];
        self.run("sbatch", &[&usual[..], &Vec::from_iter(options.split(' '))].concat()).await
    }

    /// Waits until sacct has so many records of the job in a state, and gives each one's seconds.
    async fn await_records(&self, name: &str, state: &str, count: usize) -> Vec<i64> {
        eventually(&format!("{count} records of {name} to be {state}"), || async {
            let lines = self
                .run(
                    "sacct",
                    &["-XDnP", "-S", "now-1days", "--name", name, "-o", "State,ElapsedRaw"],
                )
                .await;
            let records = lines.lines().filter(|line| line.starts_with(state));
            let seconds = Vec::from_iter(
                records.map(|line| line.rsplit('|').next().unwrap().parse().unwrap()),
            );
            // One that has taken no time would prove nothing.
            (seconds.len() == count && (state != "RUNNING" || !seconds.contains(&0)))
                .then_some(seconds)
        })
        .await
    }

    /// Gives the seconds of all its records together.
    async fn finish(&self, name: &str, count: usize) -> i64 {
        self.await_records(name, "RUNNING", count).await;
        self.rig.scratch.write(name, "");
        self.await_records(name, "COMPLETED", count).await.iter().sum()
    }

    /// A later job shows that all before it has been read, and that none was counted twice.
    async fn assert_metered(&self, name: &str, gpu_seconds: i64) {
        let last = format!("after-{name}");
        self.submit(&last, "--gres=gpu:1", WAIT).await;
        let due = self.metered_before + gpu_seconds + self.finish(&last, 1).await;
        self.cluster().await_slurm_gpu_seconds(EVER, due).await;
    }
}

/// The cases take turns, and mostly wait. As tests of their own they would hold up all the others.
#[tokio::test]
async fn each_job_is_metered_once_and_a_scale_down_waits() {
    let rig = Rig::start().await;
    steps_add_nothing_to_their_job(rig.bench().await).await;
    typed_gpus_on_two_nodes_count_once(rig.bench().await).await;
    each_task_of_an_array_counts(rig.bench().await).await;
    each_run_of_a_requeued_job_counts(rig.bench().await).await;
    a_job_that_is_cancelled_before_its_start_costs_nothing(rig.bench().await).await;
    a_job_across_a_months_end_is_split_between_the_months(rig.bench().await).await;
    a_scale_down_waits_for_a_running_job(rig.bench().await).await;
}

async fn steps_add_nothing_to_their_job(bench: Bench<'_>) {
    let id =
        bench.submit("stepped", "--gres=gpu:4", &format!("srun true; srun sh -c '{WAIT}'")).await;
    let seconds = bench.finish("stepped", 1).await;
    assert_eq!(
        bench
            .run("sacct", &["-nP", "-j", &id, "-o", "AllocTRES"])
            .await
            .matches("gres/gpu=4")
            .count(),
        4
    );
    bench.assert_metered("stepped", 4 * seconds).await;
}

async fn typed_gpus_on_two_nodes_count_once(bench: Bench<'_>) {
    let id = bench.submit("typed", "--nodes=2 --gres=gpu:h100:3", WAIT).await;
    bench
        .cluster()
        .until(|it| {
            it["gpus_total"].as_u64().unwrap() - it["gpus_available"].as_u64().unwrap() == 6
        })
        .await;
    let seconds = bench.finish("typed", 1).await;
    assert!(
        bench
            .run("sacct", &["-XnP", "-j", &id, "-o", "AllocTRES"])
            .await
            .contains("gres/gpu:h100=6,gres/gpu=6")
    );
    bench.assert_metered("typed", 6 * seconds).await;
}

async fn each_task_of_an_array_counts(bench: Bench<'_>) {
    bench.submit("array", "--array=1-3 --gres=gpu:2", WAIT).await;
    let seconds = bench.finish("array", 3).await;
    bench.assert_metered("array", 2 * seconds).await;
}

async fn each_run_of_a_requeued_job_counts(bench: Bench<'_>) {
    let id = bench.submit("requeued", "--requeue --gres=gpu:5", WAIT).await;
    bench.await_records("requeued", "RUNNING", 1).await;
    bench.run("scontrol", &["requeue", &id]).await;
    let first = bench.await_records("requeued", "REQUEUED", 1).await[0];
    // Slurm would hold it for two minutes.
    eventually("the job to wait", || async {
        (bench.run("squeue", &["-h", "-j", &id, "-o", "%T"]).await == "PENDING").then_some(())
    })
    .await;
    // A node refuses to launch a job within the second in which it revoked its earlier run.
    bench.run("scontrol", &["update", &format!("JobId={id}"), "StartTime=now+3"]).await;
    let second = bench.finish("requeued", 1).await;
    bench.assert_metered("requeued", 5 * (first + second)).await;
}

async fn a_job_that_is_cancelled_before_its_start_costs_nothing(bench: Bench<'_>) {
    bench.submit("hog", "--nodelist=workers-1 --gres=gpu:8", WAIT).await;
    bench.await_records("hog", "RUNNING", 1).await;
    let id = bench.submit("cancelled", "--nodelist=workers-1 --gres=gpu:8", WAIT).await;
    bench.await_records("cancelled", "PENDING", 1).await;
    bench.run("scancel", &[&id]).await;
    bench.await_records("cancelled", "CANCELLED", 1).await;
    let seconds = bench.finish("hog", 1).await;
    bench.assert_metered("cancelled", 8 * seconds).await;
}

async fn a_job_across_a_months_end_is_split_between_the_months(bench: Bench<'_>) {
    let id = bench.submit("overnight", "--gres=gpu:2", WAIT).await;
    bench.await_records("overnight", "RUNNING", 1).await;
    // No clock can be set back, so its record in Slurm's database is.
    let first = Utc::now().date_naive().with_day(1).unwrap();
    let start = first.and_time(NaiveTime::MIN).and_utc().timestamp() - 3600;
    let sql = format!(
        "UPDATE slurm_job_table SET time_eligible = {start}, time_start = {start} WHERE id_job = {id}"
    );
    bench.run("mariadb", &["--no-defaults", "-h127.0.0.1", "slurm_acct_db", "-e", &sql]).await;
    let seconds = bench.finish("overnight", 1).await;
    bench.assert_metered("overnight", 2 * seconds).await;
    bench
        .cluster()
        .await_slurm_gpu_seconds(&format!("from={}&to={first}", first - Months::new(1)), 2 * 3600)
        .await;
}

async fn a_scale_down_waits_for_a_running_job(bench: Bench<'_>) {
    let (cluster, id) = (
        bench.cluster(),
        bench.submit("lingering", "--nodelist=workers-3 --gres=gpu:8", WAIT).await,
    );
    bench.await_records("lingering", "RUNNING", 1).await;
    cluster
        .post("/scale", json!({"remove_node_ids": [cluster.node("workers-3").await["node_id"]]}))
        .await
        .expect(202);
    cluster.until(|it| member(it, "workers-3")["blockers"][0]["name"] == format!("job {id}")).await;
    let seconds = bench.finish("lingering", 1).await;
    assert_eq!(
        names(&cluster.await_state("ACTIVE").await),
        ["control-plane-1", "workers-1", "workers-2"]
    );
    bench.assert_metered("lingering", 8 * seconds).await;
}
