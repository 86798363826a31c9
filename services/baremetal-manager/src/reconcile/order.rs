//! Cancels orders that were refused or abandoned.

use std::{sync::Arc, time::Duration};

use domain::{OrderId, Result};
use reconcile::{Outcome, Step, Workflow};
use store::{Mongo, mongo::Tx};

use super::Site;
use crate::model::{Order, OrderPhase};

pub struct OrderFlow(pub Arc<Site>);

pub struct Delete(OrderId);

impl Workflow for OrderFlow {
    type Resource = Order;
    type Database = Mongo;
    type Effect = Delete;

    async fn step(&self, order: &mut Order, step: &mut Step<Delete>) -> Result<Outcome> {
        match order.phase {
            OrderPhase::Admitting => Ok(Outcome::wait("admission", Order::ADMISSION_TIME)),
            OrderPhase::Accepted => Ok(Outcome::Done),
            OrderPhase::Cancelling => {
                self.0.peers.cancel_reservation(order).await?;
                order.quota_returned = true;
                step.stage(Delete(order.id.clone()));
                Ok(Outcome::Done)
            }
        }
    }

    fn deadline(&self, order: &Order) -> Option<Duration> {
        (order.phase == OrderPhase::Admitting).then_some(Order::ADMISSION_TIME)
    }

    fn fail(&self, order: &mut Order, _reason: String, _: &mut Step<Delete>) {
        order.abandon();
    }

    async fn apply(&self, tx: &mut Tx, Delete(id): &Delete) -> store::Result<()> {
        self.0.store.delete_order(tx, id).await
    }
}
