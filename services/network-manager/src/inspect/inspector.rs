//! Reads the devices for a tenant's report.

use std::sync::Arc;

use domain::{Result, Scope, TenantId};
use futures::future::join_all;
use proto::common::v1::{Inspection, IsolationLayer, Wall};
use reconcile::readings::{Readings, Shared};

use super::{Books, Reading};
use crate::{drivers::Devices, model::Device, store::Store};

pub struct Inspector {
    store: Store,
    devices: Arc<Devices>,
    readings: [Readings<Reading>; Device::ALL.len()],
}

impl Inspector {
    pub fn new(store: Store, devices: Arc<Devices>) -> Self {
        Self { store, devices, readings: Device::ALL.map(|it| Readings::of(it.describe())) }
    }

    pub async fn inspect(&self, tenant_id: &TenantId) -> Result<Inspection> {
        let scope = Scope::Tenant(tenant_id.clone());
        let earlier = Books::read(&self.store, &scope, true).await?;
        let devices: Vec<_> = Device::ALL.into_iter().filter(|&it| earlier.concern(it)).collect();
        let readings = join_all(devices.iter().map(|&device| self.read(device))).await;
        let books = Books::read(&self.store, &scope, true).await?.since(earlier);

        let mut all =
            Inspection { drifts: self.store.drifts.of(tenant_id).await?, ..Default::default() };
        for (device, reading) in devices.into_iter().zip(readings) {
            let part = match &*reading {
                Ok(reading) => {
                    std::mem::take(reading.compare(&self.devices, &books).of(Some(tenant_id)))
                }
                Err(why) => unknown(device, &books, why),
            };
            if part.has_drift() {
                self.store.schedule.hasten(device.as_ref()).await?;
                self.store.wake(device).await?;
            }
            all.merge(part);
        }
        all.walls
            .sort_by(|one, other| (one.layer, &one.subject).cmp(&(other.layer, &other.subject)));
        Ok(all)
    }

    async fn read(&self, device: Device) -> Shared<Reading> {
        self.readings[device as usize].take(Reading::take(&self.devices, device)).await
    }
}

fn unknown(device: Device, books: &Books, why: &str) -> Inspection {
    let layer = match device {
        Device::Ndfc => IsolationLayer::Vrf,
        Device::Ufm => IsolationLayer::Pkey,
        Device::Panos => IsolationLayer::Firewall,
    };
    let machines = books.seats().filter(|_| device != Device::Panos);
    Inspection {
        machines: machines.map(|(machine, ..)| Wall::unknown(layer, &machine.id, why)).collect(),
        walls: vec![Wall::unknown(layer, device.describe(), why)],
        ..Inspection::default()
    }
}
