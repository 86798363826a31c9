//! What can go wrong, how often, and how it is brought about.

use std::{fmt, iter, time::Duration};

use anyhow::{Context, Result};
use devstack::replica_names;
use fastrand::Rng;
use futures::future::try_join_all;
use mongodb::bson::doc;
use rustix::process::Signal;
use strum::IntoEnumIterator;
use tokio::time::sleep;

use super::rig::{self, BAREMETAL_MANAGER, CLAIM, EDGE, MONGO_MEMBERS, PEERS, Rig, WORKERS};
use crate::{audit::devices, wait};

const MONGODB: &str = "mongodb";
const DEVICES: [&str; 7] = ["maas", "ndfc", "ufm", "panos", "lustre", "keycloak", "portal"];
/// A machine fault strikes one in this many, so that it meets a deployment or an erase.
const FAULTY_SHARE: usize = 3;
const ELECTION: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    KillService,
    /// For longer than its claims last, so that it wakes as a zombie.
    PauseWorker,
    KillPostgres,
    RestartPostgres,
    KillMongoMember,
    KillMongoPrimary,
    PauseMongoPrimary,
    StepDownMongo,
    /// All members at once.
    RestartMongo,
    KillRedis,
    StopRedis,
    FlushRedis,
    DeviceDown,
    DeviceSlow,
    ExpireLogin,
    LoseReplies,
    FailDeploys,
    FailErases,
    DropAgents,
    DropLinks,
}

impl Kind {
    /// How many of a hundred faults are of this kind. A store's outage stops nearly all work, so
    /// those are rare.
    fn weight(self) -> usize {
        use Kind::*;
        match self {
            KillService => 32,
            PauseWorker => 12,
            LoseReplies => 11,
            DeviceDown | DeviceSlow | ExpireLogin => 6,
            DropLinks => 5,
            FailDeploys | FailErases | DropAgents => 3,
            StepDownMongo | StopRedis | FlushRedis => 2,
            KillPostgres | RestartPostgres | KillRedis => 1,
            KillMongoMember | KillMongoPrimary | PauseMongoPrimary | RestartMongo => 1,
        }
    }

    fn targets(self) -> Vec<String> {
        use Kind::*;
        let replicas =
            |services: &[&str]| services.iter().copied().flat_map(rig::replicas).collect();
        let named = |names: &[&str]| names.iter().copied().map(String::from).collect();
        match self {
            // baremetal-manager has the most to lose, so it is there twice.
            KillService => replicas(&[&PEERS[..], &[EDGE, BAREMETAL_MANAGER]].concat()),
            PauseWorker => replicas(&[&WORKERS[..], &[BAREMETAL_MANAGER]].concat()),
            DropLinks => replicas(&PEERS),
            DropAgents => named(&["agents"]),
            KillPostgres | RestartPostgres => named(&["postgres"]),
            KillMongoMember | KillMongoPrimary | PauseMongoPrimary | StepDownMongo
            | RestartMongo => named(&[MONGODB]),
            KillRedis | StopRedis | FlushRedis => named(&["redis"]),
            DeviceDown | DeviceSlow | ExpireLogin | LoseReplies => named(&DEVICES),
            FailDeploys | FailErases => named(&["machines"]),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// A child, a device or the like. It suffers one fault at a time.
    pub target: String,
    /// For those that do not end by themselves.
    lasts: Duration,
    /// Decides whatever else is left open.
    choice: usize,
}

/// Deals from one shuffled deck after another, so every hundred faults hold every kind.
pub fn deal(mut rng: Rng) -> impl Iterator<Item = Fault> {
    let mut deck = Vec::new();
    iter::from_fn(move || {
        if deck.is_empty() {
            deck.extend(Kind::iter().flat_map(|kind| iter::repeat_n(kind, kind.weight())));
            rng.shuffle(&mut deck);
        }
        let kind = deck.pop()?;
        let lasts = Duration::from_millis(rng.u64(1000..4000));
        let lasts = if kind == Kind::PauseWorker { CLAIM + lasts } else { lasts };
        Some(Fault { kind, target: rng.choice(kind.targets())?, lasts, choice: rng.usize(..) })
    })
}

impl Fault {
    /// Returns once it is healed.
    pub async fn inflict(&self, rig: &Rig) -> Result<()> {
        use Kind::*;
        let (site, target) = (&rig.stack, self.target.as_str());
        let mut members = replica_names(MONGODB).take(MONGO_MEMBERS.into());
        match self.kind {
            KillService | KillPostgres | KillRedis => site.restart(target, Signal::KILL).await,
            PauseWorker | StopRedis => self.pause(rig, target).await,
            // SIGTERM would wait for every client to leave.
            RestartPostgres => site.restart(target, Signal::INT).await,
            KillMongoMember => {
                let member = members.nth(self.choice % usize::from(MONGO_MEMBERS));
                site.restart(&member.context("there is no such member")?, Signal::KILL).await
            }
            KillMongoPrimary => site.restart(&primary(rig).await?, Signal::KILL).await,
            PauseMongoPrimary => self.pause(rig, &primary(rig).await?).await,
            StepDownMongo => step_down(rig).await,
            RestartMongo => {
                let restart = async |member: String| site.restart(&member, Signal::TERM).await;
                try_join_all(members.map(restart)).await.map(drop)
            }
            FlushRedis => flush_redis(rig).await,
            DeviceDown => self.break_device(rig, "down").await,
            DeviceSlow => self.break_device(rig, "slow").await,
            ExpireLogin => self.break_device(rig, "expire_login").await,
            LoseReplies => self.break_device(rig, "lose_replies").await,
            FailDeploys => self.break_machines(rig, "deploy").await,
            FailErases => self.break_machines(rig, "erase").await,
            DropAgents => {
                rig.agents.iter().for_each(|proxy| proxy.black_hole());
                Ok(())
            }
            DropLinks => {
                rig.links.get(target).context("there is no such link")?.black_hole();
                Ok(())
            }
        }
    }

    async fn pause(&self, rig: &Rig, child: &str) -> Result<()> {
        let _paused = rig.stack.pause(child).await?;
        sleep(self.lasts).await;
        Ok(())
    }

    async fn break_device(&self, rig: &Rig, kind: &str) -> Result<()> {
        rig.stack.sim.break_device(&self.target, kind).await?;
        sleep(self.lasts).await;
        rig.stack.sim.break_device(&self.target, "none").await
    }

    async fn break_machines(&self, rig: &Rig, kind: &str) -> Result<()> {
        let sim = &rig.stack.sim;
        let machines = devices::hardware(sim).await?;
        let struck = || machines.keys().skip(self.choice % FAULTY_SHARE).step_by(FAULTY_SHARE);
        try_join_all(struck().map(|id| sim.break_machine(&id.0, kind))).await?;
        sleep(self.lasts).await;
        try_join_all(struck().map(|id| sim.break_machine(&id.0, "none"))).await.map(drop)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.kind, self.target)
    }
}

/// The name of MongoDB's primary, once it has one.
async fn primary(rig: &Rig) -> Result<String> {
    let find = || async {
        let hello = rig.stores.mongo_admin().run_command(doc! { "hello": 1 }).await.ok()?;
        let (me, hosts) = (hello.get("me")?, hello.get_array("hosts").ok()?);
        replica_names(MONGODB).nth(hosts.iter().position(|host| host == me)?)
    };
    wait::until("a primary", ELECTION, || async { Ok(find().await) }).await
}

async fn step_down(rig: &Rig) -> Result<()> {
    // Refused while there is no primary, or no secondary that could take over.
    let command = doc! { "replSetStepDown": 3, "secondaryCatchUpPeriodSecs": 2 };
    let admin = rig.stores.mongo_admin();
    let ask = || async { Ok(admin.run_command(command.clone()).await.ok().map(drop)) };
    wait::until("the primary to step down", ELECTION, ask).await
}

async fn flush_redis(rig: &Rig) -> Result<()> {
    let settings = rig.stack.settings(EDGE)?;
    let client = redis::Client::open(settings["redis"]["url"].as_str().context("no Redis")?)?;
    let flush = || async {
        let mut connection = client.get_multiplexed_async_connection().await?;
        redis::cmd("FLUSHALL").exec_async(&mut connection).await
    };
    wait::until("Redis", Duration::from_secs(30), || async { Ok(flush().await.ok()) }).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_faults_and_a_hundred_hold_every_kind() {
        let hundred = |seed| deal(Rng::with_seed(seed)).take(100).collect::<Vec<_>>();
        assert_eq!(hundred(7), hundred(7));
        assert_ne!(hundred(7), hundred(8));
        for kind in Kind::iter() {
            let dealt = hundred(7).iter().filter(|fault| fault.kind == kind).count();
            assert_eq!(dealt, kind.weight(), "{kind}");
        }
    }
}
