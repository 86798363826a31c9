//! The BMC of a plain server: no sessions, blanks and nulls, and a link to what it lacks.

use axum::http::StatusCode;
use serde_json::json;

use super::{MISSING, Refusal, Resource, collection, link, power_state};
use crate::host::Machine;
use crate::inventory::MachineId;

pub(super) fn resource(
    machine: &Machine,
    id: MachineId,
    path: &[&str],
) -> Result<Resource, Refusal> {
    Ok(Resource::One(match *path {
        [] => json!({
            "Id": "RootService",
            "Name": "Root Service",
            "RedfishVersion": "1.0.2",
            "Systems": link("/Systems"),
            "Managers": link("/Managers"),
        }),
        ["Systems" | "Managers"] => return Ok(collection([1])),
        ["Systems", "1"] => json!({
            "Id": "1",
            "Manufacturer": "Simulated",
            "Model": "CPU-32  ",
            "SerialNumber": format!("S{:07}", id.index()),
            "BiosVersion": null,
            "PowerState": power_state(machine.powered),
            "Processors": link("/Systems/1/Processors"),
            "Links": {"ManagedBy": []},
        }),
        ["Systems", "1", "Processors"] => {
            return Err(Refusal(StatusCode::NOT_IMPLEMENTED, "GeneralError"));
        }
        ["Managers", "1"] => json!({"Id": "1", "ManagerType": "BMC", "FirmwareVersion": "1.73"}),
        _ => return Err(MISSING),
    }))
}
