//! Compares the fleet with MAAS, for machines that are new there or were changed behind our back.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use domain::{MachineId, Result, time};
use reconcile::{Outcome, Step, Workflow};
use store::{Database, Mongo, Transaction};

use super::Site;
use crate::{
    drivers::maas::{Host, Status},
    model::{Entry, Happening, MachinePhase, NodePhase, Sighting, Survey, SurveyPhase},
    store::Glance,
};

/// MAAS does not list whom a machine is allocated for, so each leased one costs a call of its own.
const HOLDERS_PER_SURVEY: usize = 200;
/// More than this many missing, if they are half the fleet too, is a fault of the list.
const PLAUSIBLE_LOSS: usize = 8;

pub struct SurveyFlow(pub Arc<Site>);

impl Workflow for SurveyFlow {
    type Resource = Survey;
    type Database = Mongo;
    type Effect = Infallible;

    async fn step(&self, survey: &mut Survey, step: &mut Step<Infallible>) -> Result<Outcome> {
        let next = step.since + self.0.fleet.survey_interval;
        match survey.phase {
            SurveyPhase::Surveying => self.compare(survey).await,
            SurveyPhase::Resting if time::now() < next => {
                Ok(Outcome::wait_until("the next survey", next))
            }
            SurveyPhase::Resting => {
                survey.phase = SurveyPhase::Surveying;
                Ok(Outcome::Advance)
            }
        }
    }

    fn deadline(&self, survey: &Survey) -> Option<Duration> {
        (survey.phase == SurveyPhase::Surveying).then_some(self.0.deadlines.other)
    }

    fn fail(&self, _: &mut Survey, _: String, _: &mut Step<Infallible>) {}
}

impl SurveyFlow {
    async fn compare(&self, survey: &mut Survey) -> Result<Outcome> {
        // Ours first. A record that is unchanged afterwards was as we read it when MAAS answered.
        let ours = self.0.store.glance_at_machines().await?;
        let (surveyed_at, hosts) = (time::now(), self.0.maas.hosts().await?);
        let machines_in_maas = count(hosts.len());
        let mut unmatched: HashMap<_, _> =
            hosts.into_iter().map(|it| (it.system_id.clone(), it)).collect();
        let mut pairs: Vec<_> =
            ours.iter().map(|machine| (machine, unmatched.remove(machine.id.as_str()))).collect();
        pairs.retain(|(machine, _)| machine.phase != MachinePhase::Retired);

        let missing = pairs.iter().filter(|(_, host)| host.is_none()).count();
        if missing > PLAUSIBLE_LOSS.max(pairs.len() / 2) {
            let reason =
                format!("a believable list from MAAS, whose last lacked {missing} machines");
            return Ok(Outcome::wait(reason, self.0.fleet.survey_interval));
        }
        let is_next = |machine: &&Glance| {
            machine.phase == MachinePhase::Leased
                && Some(&machine.id) > survey.verified_up_to.as_ref()
        };
        let turn: Vec<_> =
            ours.iter().filter(is_next).take(HOLDERS_PER_SURVEY).map(|it| &it.id).collect();

        let mut drifted = 0;
        for (machine, host) in &pairs {
            if let Some(drift) =
                self.drift(machine, host.as_ref(), turn.contains(&&machine.id)).await?
            {
                drifted += u32::from(store::retry(|| self.quarantine(machine, &drift)).await?);
            }
        }
        self.0.retest(&ours).await?;
        let sightings: Vec<_> = unmatched.into_values().filter_map(sighting).collect();
        self.0.store.replace_discovered(&sightings).await?;
        *survey = Survey {
            phase: SurveyPhase::Resting,
            surveyed_at: Some(surveyed_at),
            machines_in_maas,
            discovered: count(sightings.len()),
            drifted,
            verified_up_to: turn.get(HOLDERS_PER_SURVEY - 1).map(|&id| id.clone()),
        };
        Ok(Outcome::Advance)
    }

    /// In any other phase, a workflow is watching the machine or an operator is working on it.
    async fn drift(
        &self,
        machine: &Glance,
        host: Option<&Host>,
        its_turn: bool,
    ) -> Result<Option<String>> {
        use MachinePhase::*;
        if !matches!(machine.phase, Available | Cordoned | AwaitingApproval | Leased) {
            return Ok(None);
        }
        let Some(host) = host else { return Ok(Some("it was removed from MAAS".into())) };
        Ok(match machine.phase {
            _ if host.boot_mac() != machine.boot_mac => {
                Some("its boot port has changed in MAAS".into())
            }
            Leased if its_turn || host.status != Status::Deployed => {
                self.lost_lease(&machine.id).await?
            }
            Leased => None,
            _ => (host.status != Status::Ready)
                .then(|| format!("MAAS says {}, though it has no lease", host.status_name)),
        })
    }

    /// Only a node at rest is sure to be Deployed.
    async fn lost_lease(&self, id: &MachineId) -> Result<Option<String>> {
        let store = &self.0.store;
        let machine = store.machines.get_unhurried(id).await?;
        let Some(node_id) = &machine.and_then(|machine| machine.resource.lease) else {
            return Ok(None);
        };
        let version_at_rest = async || -> Result<_> {
            let node = store.nodes.get_unhurried(node_id).await?;
            Ok(node
                .filter(|node| {
                    node.resource.phase == NodePhase::Active && !node.resource.lacks_system
                })
                .map(|node| node.version))
        };
        let Some(before) = version_at_rest().await? else { return Ok(None) };
        let drift = match self.0.maas.held(id, node_id).await? {
            Some(host) if host.status == Status::Deployed => return Ok(None),
            Some(host) => format!("MAAS says {}, though its node is ACTIVE", host.status_name),
            None => "it was released in MAAS, though its node is ACTIVE".into(),
        };
        Ok((version_at_rest().await? == Some(before)).then_some(drift))
    }

    /// False if the machine has moved on, or the drift is known already.
    async fn quarantine(&self, seen: &Glance, drift: &str) -> store::Result<bool> {
        let store = &self.0.store;
        let mut tx = store.db.begin().await?;
        let record = store.machines.get_in(&mut tx, &seen.id).await?;
        let Some(record) = record.filter(|record| record.version == seen.version) else {
            return Ok(false);
        };
        if record.resource.fault.as_ref().is_some_and(|fault| fault.contains(drift)) {
            return Ok(false);
        }
        store.machines.update(&mut tx, &record, |machine| machine.quarantine(drift)).await?;
        store
            .note(
                &mut tx,
                &[Entry::new(&seen.id, Happening::Drifted, drift).of(record.resource.node_id())],
            )
            .await?;
        tx.commit().await.map(|()| true)
    }
}

fn sighting(host: Host) -> Option<Sighting> {
    let (id, macs) = (host.system_id.parse().ok()?, host.macs());
    let Host { hostname, status_name: status, cpu_count: cpus, memory, tag_names: tags, .. } = host;
    Some(Sighting { id, hostname, status, macs, cpus, memory_gb: memory / 1024, tags })
}

fn count(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}
