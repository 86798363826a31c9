//! Cabling sheets.

use std::collections::HashSet;

use baremetal_manager::parsers::{Details, Known, Sheet, Sighting};
use domain::Result;
use serde_json::json;

use super::{assert_blames_the_input, saved_on_windows};

pub fn accepts(input: &[u8]) -> bool {
    let Ok(machines) = read(input).inspect_err(assert_blames_the_input) else { return false };
    for other in saved_on_windows(input) {
        assert_eq!(read(&other).unwrap(), machines);
    }
    let mut parts = HashSet::new();
    for Details { cabling, bmc, .. } in &machines {
        assert!((1..=32).contains(&cabling.ports.len()));
        assert!(cabling.parts().all(|part| parts.insert(part)), "a part has two holders");
        assert!(bmc.iter().all(|url| url.username().is_empty() && url.password().is_none()));
    }
    // Written out plainly, the cabling reads back the same.
    let plain = machines.iter().map(|Details { id, flavor, cabling, .. }| {
        let ports = cabling.ports.iter().map(|it| json!({"switch": it.switch, "port": it.name}));
        let (ports, guids, address) = (Vec::from_iter(ports), cabling.guids(), cabling.address());
        json!({"machine_id": id, "flavor": flavor, "ports": ports, "guids": guids, "ib_address": address})
    });
    let again = read(json!(Vec::from_iter(plain)).to_string().as_bytes()).unwrap();
    assert!(
        again
            .iter()
            .map(|it| (&it.id, &it.cabling))
            .eq(machines.iter().map(|it| (&it.id, &it.cabling)))
    );
    true
}

/// At a site where a survey has found `gpu-1` and `gpu-2`.
fn read(input: &[u8]) -> Result<Vec<Details>> {
    let flavors = ["h100-8", "cpu-32"].map(|name| name.parse().unwrap());
    let sightings = [1, 2].map(|number| Sighting {
        id: format!("m{number}").parse().unwrap(),
        hostname: format!("gpu-{number}"),
        status: "Ready".into(),
        macs: vec![format!("02:00:00:00:00:0{number}").parse().unwrap()],
        cpus: 128,
        memory_gb: 2048,
        tags: vec!["h100-8".into()],
    });
    Ok(Sheet::read(input)?.merge(&Known::new(&flavors, &[], &sightings))?.machines)
}
