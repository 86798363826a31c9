//! Enters the simulated site through the public API, as its operator would.

use std::time::Duration;

use anyhow::bail;
use client::{Client, Retries};
use proto::{
    baremetal::v1::{
        ApproveMachineRequest, Flavor, Image, ListMachinesRequest, ListMachinesResponse, Machine,
        MachineState, NewMachine, PutFlavorRequest, PutImageRequest, RegisterMachinesRequest,
        RegisterMachinesResponse, Topology,
    },
    common::v1::SwitchPort,
    metering::v1::{Meter, PutRateCardRequest, Rate, RateCard},
};
use serde::Deserialize;
use tokio::time::Instant;

use super::{portal::Portal, sim::Sim};

/// Name, GPU model, GPUs, vCPUs and memory in GB.
const FLAVORS: [(&str, &str, u32, u32, u32); 2] =
    [("h100-8", "H100", 8, 224, 2048), ("cpu-32", "", 0, 32, 256)];
/// Currency, and the price of a GPU-hour, a vCPU-hour, a cluster-hour, a GB-hour and a TB sent.
const PRICES: [(&str, [&str; 5]); 3] = [
    ("USD", ["3.00", "0.04", "0.10", "0.0001", "0.50"]),
    ("EUR", ["2.80", "0.04", "0.09", "0.0001", "0.45"]),
    ("INR", ["250.00", "3.50", "8.00", "0.008", "40.00"]),
];
const MACHINES_PER_REQUEST: usize = 500;
/// How long one batch may take to become ready.
const PATIENCE: Duration = Duration::from_secs(120);
const LOGIN_LIFE: Duration = Duration::from_secs(3);

#[derive(Clone, Deserialize)]
struct Cabling {
    machine_id: String,
    flavor: String,
    ports: Vec<Port>,
    ib_guids: Vec<String>,
    ib_address: String,
    topology: Place,
    mac_address: String,
    bmc: String,
}

#[derive(Clone, Deserialize)]
struct Place {
    rack: String,
    ib_switch: String,
    nvlink_domain: String,
}

#[derive(Clone, Deserialize)]
struct Port {
    switch: String,
    port: String,
}

/// Tokens are short-lived, the portal's certificate may be too, and a large site takes a while. So
/// a login, which costs several times what a call does, is only kept for [`LOGIN_LIFE`].
struct Operator<'a> {
    portal: &'a Portal,
    sim: &'a Sim,
    login: Option<(Instant, Client)>,
}

impl Operator<'_> {
    async fn client(&mut self) -> anyhow::Result<&Client> {
        let login = match self.login.take().filter(|(began, _)| began.elapsed() < LOGIN_LIFE) {
            Some(login) => login,
            None => {
                let token = self.sim.platform_token().await?;
                let client = self.portal.client()?.with_retries(Retries::default());
                (Instant::now(), client.with_token(token))
            }
        };
        Ok(&self.login.insert(login).1)
    }

    async fn any(&mut self, state: MachineState) -> anyhow::Result<Option<Machine>> {
        let request =
            ListMachinesRequest { state: state.into(), page_size: 1, ..Default::default() };
        Ok(self.client().await?.call::<ListMachinesResponse>(&request).await?.items.pop())
    }
}

pub async fn run(portal: &Portal, sim: &Sim) -> anyhow::Result<()> {
    let mut operator = Operator { portal, sim, login: None };
    enter_catalog(&mut operator).await?;
    for batch in sim.list::<Cabling>("/cabling").await?.chunks(MACHINES_PER_REQUEST) {
        let machines = batch.iter().cloned().map(NewMachine::from).collect();
        let _: RegisterMachinesResponse =
            operator.client().await?.call(&RegisterMachinesRequest { machines }).await?;
        await_onboarding(&mut operator).await?;
    }
    Ok(())
}

async fn enter_catalog(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    for (name, gpu_model, gpu_count, vcpus, memory_gb) in FLAVORS {
        let (name, gpu_model) = (name.into(), gpu_model.into());
        let flavor = PutFlavorRequest { name, gpu_model, gpu_count, vcpus, memory_gb };
        let _: Flavor = operator.client().await?.call(&flavor).await?;
    }
    let image = PutImageRequest {
        name: "ubuntu-24.04".into(),
        maas_image: "custom/ubuntu-24.04".into(),
        preview: false,
    };
    let _: Image = operator.client().await?.call(&image).await?;

    let rate = |flavor: &str, meter: Meter, price: &str| Rate {
        flavor: flavor.into(),
        meter: meter.into(),
        price: price.into(),
    };
    for (currency, [gpu, cpu, cluster, storage, traffic]) in PRICES {
        let card = PutRateCardRequest {
            name: format!("sample-{}", currency.to_lowercase()),
            currency: currency.into(),
            effective_from: "2020-01-01T00:00:00Z".into(),
            rates: vec![
                rate("h100-8", Meter::GpuHours, gpu),
                rate("cpu-32", Meter::CpuHours, cpu),
                rate("", Meter::ClusterHours, cluster),
                rate("", Meter::StorageGbHours, storage),
                rate("", Meter::IbTb, traffic),
            ],
            ..Default::default()
        };
        let _: RateCard = operator.client().await?.call(&card).await?;
    }
    Ok(())
}

async fn await_onboarding(operator: &mut Operator<'_>) -> anyhow::Result<()> {
    let give_up_at = Instant::now() + PATIENCE;
    while let Some(Machine { machine_id, reason, .. }) =
        operator.any(MachineState::Onboarding).await?
    {
        if Instant::now() > give_up_at {
            bail!("machine {machine_id} is still waiting for {reason}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    while let Some(Machine { machine_id, .. }) =
        operator.any(MachineState::AwaitingApproval).await?
    {
        let _: Machine =
            operator.client().await?.call(&ApproveMachineRequest { machine_id }).await?;
    }
    match operator.any(MachineState::Quarantined).await? {
        Some(Machine { machine_id, reason, .. }) => bail!("machine {machine_id} failed: {reason}"),
        None => Ok(()),
    }
}

impl From<Cabling> for NewMachine {
    fn from(cabling: Cabling) -> Self {
        let Cabling { machine_id, flavor, ports, ib_guids, ib_address, mac_address, bmc, .. } =
            cabling;
        let Place { rack, ib_switch, nvlink_domain } = cabling.topology;
        let topology = Some(Topology { rack, ib_switch, nvlink_domain });
        let ports = ports.into_iter().map(|Port { switch, port }| SwitchPort { switch, port });
        Self {
            machine_id,
            flavor,
            ports: ports.collect(),
            ib_guids,
            ib_address,
            topology,
            mac_address,
            bmc,
        }
    }
}
