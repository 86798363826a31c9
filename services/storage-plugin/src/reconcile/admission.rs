//! Cancels the reservations of orders that were refused or abandoned.

use std::{sync::Arc, time::Duration};

use domain::{OrderId, Result};
use reconcile::{Outcome, Step, Workflow};
use store::{Mongo, mongo::Tx};

use crate::{
    Context,
    model::{Admission, AdmissionPhase as Phase},
};

pub struct Admissions(pub Arc<Context>);

pub struct Delete(OrderId);

impl Workflow for Admissions {
    type Resource = Admission;
    type Database = Mongo;
    type Effect = Delete;

    async fn step(&self, admission: &mut Admission, step: &mut Step<Delete>) -> Result<Outcome> {
        if admission.phase == Phase::Admitting {
            return Ok(Outcome::wait("admission", Admission::TIME));
        }
        self.0.quotas.give_back(&admission.order_id, &admission.tenant_id).await?;
        admission.quota_returned = true;
        step.stage(Delete(admission.order_id.clone()));
        Ok(Outcome::Done)
    }

    fn deadline(&self, admission: &Admission) -> Option<Duration> {
        (admission.phase == Phase::Admitting).then_some(Admission::TIME)
    }

    fn fail(&self, admission: &mut Admission, _: String, _: &mut Step<Delete>) {
        admission.abandon();
    }

    async fn apply(&self, tx: &mut Tx, Delete(id): &Delete) -> store::Result<()> {
        self.0.store.delete_admission(tx, id, Phase::Cancelling).await.map(drop)
    }
}
