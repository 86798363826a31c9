//! The machine's ports and GPUs.

use std::io;
use std::path::Path;
use std::time::Duration;

use agent::{Gpu, IbPort};
use tokio::fs;

use crate::program::{QUICK, run_if_present};

/// The first query after boot waits for the driver to bring up every GPU.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);
/// `ARPHRD_ETHER`, as sysfs prints it.
const ETHERNET: &str = "1";

pub async fn mac_addresses(sysfs: &Path) -> io::Result<Vec<String>> {
    let mut addresses = Vec::new();
    let mut interfaces = fs::read_dir(sysfs.join("class/net")).await?;
    while let Some(interface) = interfaces.next_entry().await? {
        let path = interface.path();
        let read = async |name| fs::read_to_string(path.join(name)).await;
        // Bonds, bridges and tunnels have no device behind them.
        let physical = fs::metadata(path.join("device")).await.is_ok();
        if physical && read("type").await?.trim() == ETHERNET {
            // A bond's members all show the bond's address in place of their own.
            let address = match read("bonding_slave/perm_hwaddr").await {
                Ok(permanent) => permanent,
                Err(_) => read("address").await?,
            };
            addresses.push(address.trim().to_owned());
        }
    }
    addresses.sort();
    Ok(addresses)
}

/// The image holds the driver on machines without GPUs too, where `nvidia-smi` would fail.
pub async fn gpus(sysfs: &Path) -> io::Result<Vec<Gpu>> {
    let query = ["--query-gpu=uuid,name", "--format=csv,noheader"];
    let table = match run_if_present("nvidia-smi", &query, QUERY_TIMEOUT).await {
        Err(_) if has_nvidia_device(sysfs).await.is_ok_and(|has| !has) => String::new(),
        table => table?,
    };
    let rows = table.lines().filter_map(|row| row.split_once(','));
    Ok(rows.map(|(uuid, model)| Gpu { uuid: uuid.into(), model: model.trim().into() }).collect())
}

async fn has_nvidia_device(sysfs: &Path) -> io::Result<bool> {
    let mut devices = fs::read_dir(sysfs.join("bus/pci/devices")).await?;
    while let Some(device) = devices.next_entry().await? {
        if fs::read_to_string(device.path().join("vendor")).await?.trim() == "0x10de" {
            return Ok(true);
        }
    }
    Ok(false)
}

pub async fn ib_ports(sysfs: &Path) -> io::Result<Vec<IbPort>> {
    match run_if_present("ibstat", &[], QUICK).await {
        Err(_) if !sysfs.join("class/infiniband").exists() => Ok(Vec::new()),
        listing => Ok(read_ibstat(&listing?)),
    }
}

/// A port is Active only once the subnet manager has taken it in. The adapter's Ethernet ports are
/// listed too.
fn read_ibstat(listing: &str) -> Vec<IbPort> {
    let (mut ports, mut link_up) = (Vec::new(), false);
    for (name, value) in listing.lines().filter_map(|line| line.trim().split_once(": ")) {
        match name {
            "State" => link_up = value == "Active",
            "Port GUID" => {
                ports.push(IbPort { guid: value.trim_start_matches("0x").to_lowercase(), link_up })
            }
            "Link layer" if value == "Ethernet" => drop(ports.pop()),
            _ => {}
        }
    }
    ports
}
