use domain::{
    FlavorName, TenantId,
    time::{self, Time},
};
use proto::baremetal::v1 as api;
use serde::{Deserialize, Serialize};

/// A promise that the tenant can have `count` machines of a flavor at once. It names no machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    #[serde(rename = "_id")]
    pub id: String,
    pub tenant_id: TenantId,
    pub flavor: FlavorName,
    pub count: u32,
    pub until: Option<Time>,
}

impl Reservation {
    pub fn id_of(tenant_id: &TenantId, flavor: &FlavorName) -> String {
        format!("{tenant_id}/{flavor}")
    }

    pub fn is_in_force(&self) -> bool {
        self.until.is_none_or(|until| time::now() < until)
    }

    pub fn view(&self) -> api::Reservation {
        api::Reservation {
            tenant_id: self.tenant_id.to_string(),
            flavor: self.flavor.to_string(),
            count: self.count,
            until: self.until.map(proto::time::encode),
        }
    }
}
