//! A volume has no labels, so the file's name begins the names of those that it owns.

use proto::{common::v1::SetupState, storage::v1::*};

use super::{Action, Planner};
use crate::apply::file::{self, Gigabytes};

impl Planner<'_> {
    pub(super) fn volumes(&mut self) {
        let prefix = self.file.volume_name("");
        let mut owned =
            Vec::from_iter(self.held.volumes.iter().filter(|it| it.name.starts_with(&prefix)));
        for file::Volume { name: at, size: Gigabytes(gb) } in &self.file.wanted.volumes {
            let name = self.file.volume_name(at.value.as_str());
            let Some(held) = owned.extract_if(.., |it| it.name == name).next() else {
                let request = CreateVolumeRequest {
                    tenant_id: self.held.tenant_id.clone(),
                    project_id: self.held.project_id.clone(),
                    name: name.clone(),
                    quota_gb: Some(*gb),
                    ..Default::default()
                };
                self.plan.basket.storage(*gb);
                self.step(at, &name, Action::CreateVolume(request), format!("{gb} GB"));
                continue;
            };
            let volume_id = held.volume_id.clone();
            if held.state() == SetupState::Deleting {
                let restore = RestoreVolumeRequest { volume_id: volume_id.clone() };
                self.step(at, &name, Action::RestoreVolume(restore), "with its files".to_owned());
            } else {
                self.plan.underway.volumes.push(held.clone());
            }
            if held.quota_gb != *gb {
                if *gb > held.quota_gb {
                    self.plan.basket.storage(gb - held.quota_gb);
                }
                let resize =
                    ResizeVolumeRequest { volume_id, quota_gb: Some(*gb), ..Default::default() };
                self.step(
                    at,
                    &name,
                    Action::ResizeVolume(resize),
                    format!("from {} to {gb} GB", held.quota_gb),
                );
            }
        }
        for held in owned.into_iter().filter(|it| it.state() != SetupState::Deleting) {
            let delete = DeleteVolumeRequest { volume_id: held.volume_id.clone(), purge: false };
            let detail = "its files last through the grace period".to_owned();
            self.leftover(&held.name, Action::DeleteVolume(delete), detail);
        }
    }
}
