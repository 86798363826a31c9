//! The operations that move a machine between statuses, and what they do to the hardware.

use std::sync::Arc;

use axum::http::StatusCode;

use super::form::Form;
use super::invalid;
use super::region::{Record, Status};
use crate::host::{self, Disk, MachineFault, decode_base64};
use crate::http::Refusal;
use crate::inventory::MachineId;
use crate::ndfc::PROVISIONING_VLAN;
use crate::world::{Site, World};

/// Operating systems and their series. The first is the default.
const IMAGES: [(&str, &str); 2] = [("ubuntu", "noble"), ("custom", "ubuntu-24.04")];
const NO_PXE: &str = "Timed out: the machine never booted from the network";

/// One machine, under the world's lock.
pub struct Lifecycle<'a> {
    site: &'a Arc<Site>,
    world: &'a mut World,
    id: MachineId,
}

impl<'a> Lifecycle<'a> {
    pub fn new(site: &'a Arc<Site>, world: &'a mut World, id: MachineId) -> Self {
        Self { site, world, id }
    }

    pub fn deploy(&mut self, form: &Form) -> Result<(), Refusal> {
        if !matches!(self.status(), Status::Ready | Status::Allocated) {
            return Err(self.wrong_status("deployed"));
        }
        let (system, series) = image(form.get("distro_series"))?;
        if self.status() == Status::Ready {
            self.world.maas.allocate(self.id, form.get("agent_name"));
        }
        self.world.note_deployment(self.id);
        self.world.machine_mut(self.id).disk = Some(Disk::installed_with(user_data(form)));
        self.record().image = Some((system.to_owned(), series.to_owned()));
        self.enter(Status::Deploying);
        Ok(())
    }

    pub fn release(&mut self, form: &Form) -> Result<(), Refusal> {
        let erase = form.flag("erase")?;
        let quick = form.flag("quick_erase")? && !form.flag("secure_erase")?;
        match self.status() {
            Status::Ready | Status::Releasing => {}
            Status::DiskErasing => return Err(self.wrong_status("released")),
            _ if erase => {
                self.record().quick_erase = quick;
                self.enter(Status::DiskErasing);
            }
            _ => self.enter(Status::Releasing),
        }
        Ok(())
    }

    pub fn abort(&mut self) -> Result<(), Refusal> {
        match self.status() {
            Status::Deploying => self.enter(Status::Allocated),
            Status::DiskErasing => self.enter(Status::FailedDiskErasing),
            _ => return Err(self.wrong_status("aborted")),
        }
        Ok(())
    }

    /// Releases the machine too, and leaves its disk as it is.
    pub fn mark_broken(&mut self, form: &Form) -> Result<(), Refusal> {
        if !self.record().is_owned() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "Forbidden"));
        }
        self.enter(Status::Broken);
        self.record().message = form.get("comment").map(str::to_owned);
        Ok(())
    }

    pub fn mark_fixed(&mut self) -> Result<(), Refusal> {
        if self.status() != Status::Broken {
            return Err(self.wrong_status("marked fixed"));
        }
        self.enter(Status::Ready);
        Ok(())
    }

    /// Commissioning knows nothing of the last holder, and leaves the disk as it is.
    pub fn enlist_again(&mut self) {
        self.enter(Status::Ready);
        self.world.maas.disown(self.id);
    }

    pub fn power_on(&mut self, form: &Form) -> Result<(), Refusal> {
        self.require_owner()?;
        if self.status() == Status::Allocated {
            return self.deploy(form);
        }
        self.set_power(true);
        Ok(())
    }

    pub fn power_off(&mut self, form: &Form) -> Result<(), Refusal> {
        if !matches!(form.get("stop_mode"), None | Some("hard" | "soft")) {
            return Err(invalid("stop_mode", "Select a valid choice."));
        }
        self.set_power(false);
        Ok(())
    }

    pub fn annotate(&mut self, form: &Form) -> Result<(), Refusal> {
        self.require_owner()?;
        let annotations = &mut self.record().annotations;
        for (key, value) in form.iter() {
            if value.is_empty() {
                annotations.remove(key);
            } else {
                annotations.insert(key.to_owned(), value.to_owned());
            }
        }
        Ok(())
    }

    fn enter(&mut self, status: Status) {
        self.world.maas.set_status(self.id, status);
        if matches!(status, Status::Releasing | Status::Broken) {
            self.world.maas.disown(self.id);
        }
        let on = matches!(status, Status::Deploying | Status::Deployed | Status::DiskErasing);
        self.set_power(on);
        resume(self.site, self.world, self.id);
    }

    /// Ends the operation under way. It needed the provisioning network at its start and its end.
    fn finish(&mut self, booted: bool) {
        let machine = self.world.machine(self.id);
        let (fault, powered) = (machine.fault, machine.powered);
        let booted = booted && powered && self.world.ndfc.carries(self.id, PROVISIONING_VLAN);
        match self.status() {
            Status::Deploying if !booted => self.fail(Status::FailedDeployment, NO_PXE),
            Status::Deploying if fault == MachineFault::Deploy => {
                self.fail(Status::FailedDeployment, "Installation failed");
            }
            Status::Deploying => self.enter(Status::Deployed),
            Status::DiskErasing if !booted => self.fail(Status::FailedDiskErasing, NO_PXE),
            Status::DiskErasing if fault == MachineFault::Erase => {
                self.fail(Status::FailedDiskErasing, "Failed to erase disks");
            }
            Status::DiskErasing => {
                if !self.record().quick_erase {
                    self.world.machine_mut(self.id).disk = None;
                }
                self.enter(Status::Releasing);
            }
            Status::Releasing => self.enter(Status::Ready),
            _ => {}
        }
    }

    fn fail(&mut self, status: Status, message: &str) {
        self.enter(status);
        self.record().message = Some(message.to_owned());
    }

    fn set_power(&mut self, on: bool) {
        if self.world.machine(self.id).powered != on {
            self.world.machine_mut(self.id).powered = on;
        }
        host::supervise(self.site, self.world, self.id);
    }

    fn record(&mut self) -> &mut Record {
        self.world.maas.record_mut(self.id)
    }

    fn status(&self) -> Status {
        self.world.maas.record(self.id).status()
    }

    fn require_owner(&mut self) -> Result<(), Refusal> {
        let owned = self.record().is_owned();
        owned.then_some(()).ok_or_else(|| Refusal::conflict("The machine has not been allocated."))
    }

    fn wrong_status(&self, done: &str) -> Refusal {
        let status = self.status();
        Refusal::conflict(format!("Machine cannot be {done} in its current state ('{status}')."))
    }
}

/// Sets the timer that ends the machine's status, if that is a passing one.
pub fn resume(site: &Arc<Site>, world: &World, id: MachineId) {
    let record = world.maas.record(id);
    let delay = match record.status() {
        Status::Deploying => site.delays().deploy,
        Status::DiskErasing => site.delays().erase,
        Status::Releasing => site.delays().release,
        _ => return,
    };
    let epoch = record.epoch();
    let booted = world.ndfc.carries(id, PROVISIONING_VLAN);
    site.after(delay, move |site, world| {
        if world.maas.record(id).epoch() == epoch {
            Lifecycle::new(site, world, id).finish(booted);
        }
    });
}

/// Custom images match by prefix, so a clipped name deploys something rather than failing.
fn image(name: Option<&str>) -> Result<(&'static str, &'static str), Refusal> {
    let Some(name) = name else { return Ok(IMAGES[0]) };
    let wanted = name.split_once('/').unwrap_or(("ubuntu", name));
    let matches = |image: &(&str, &str)| match (*image, wanted) {
        (("custom", series), ("custom", prefix)) => series.starts_with(prefix),
        _ => *image == wanted,
    };
    let unknown = || invalid("distro_series", format!("'{name}' is not a valid distro_series."));
    IMAGES.into_iter().find(matches).ok_or_else(unknown)
}

fn user_data(form: &Form) -> Arc<str> {
    let given = form.get("user_data").unwrap_or_default();
    decode_base64(given).map_or_else(|| given.into(), |data| String::from_utf8_lossy(&data).into())
}
