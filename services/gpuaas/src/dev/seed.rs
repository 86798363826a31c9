//! Enters the simulated site through the public API, as its operator would.

use std::time::Duration;

use anyhow::bail;
use client::{Client, Retries};
use proto::{
    baremetal::v1::{
        Flavor, Image, ListMachinesRequest, ListMachinesResponse, Machine, MachineState,
        NewMachine, PutFlavorRequest, PutImageRequest, RegisterMachinesRequest,
        RegisterMachinesResponse,
    },
    common::v1::SwitchPort,
    metering::v1::{Meter, PutRateCardRequest, Rate, RateCard},
};
use serde::Deserialize;
use tokio::time::Instant;

use super::sim::Sim;

/// Name, GPU model, GPUs, vCPUs and memory in GB.
const FLAVORS: [(&str, &str, u32, u32, u32); 2] =
    [("h100-8", "H100", 8, 224, 2048), ("cpu-32", "", 0, 32, 256)];
/// Currency, and the price of a GPU-hour and of a vCPU-hour.
const PRICES: [(&str, &str, &str); 3] =
    [("USD", "3.00", "0.04"), ("EUR", "2.80", "0.04"), ("INR", "250.00", "3.50")];
const MACHINES_PER_REQUEST: usize = 500;
/// How long one batch may take to become ready.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Deserialize)]
struct Cabling {
    machine_id: String,
    flavor: String,
    ports: Vec<Port>,
    ib_guids: Vec<String>,
    ib_address: String,
}

#[derive(Clone, Deserialize)]
struct Port {
    switch: String,
    port: String,
}

pub async fn run(portal: &Client, sim: &Sim) -> anyhow::Result<()> {
    // Tokens are short-lived, and a large site takes a while.
    let provider = sim.clone();
    let operator = portal.with_retries(Retries::default()).with_tokens_from(move || {
        let provider = provider.clone();
        async move { provider.platform_token().await }
    });
    enter_catalog(&operator).await?;
    for batch in sim.list::<Cabling>("/cabling").await?.chunks(MACHINES_PER_REQUEST) {
        let machines = batch.iter().cloned().map(NewMachine::from).collect();
        let _: RegisterMachinesResponse =
            operator.call(&RegisterMachinesRequest { machines }).await?;
        await_onboarding(&operator).await?;
    }
    Ok(())
}

async fn enter_catalog(operator: &Client) -> anyhow::Result<()> {
    for (name, gpu_model, gpu_count, vcpus, memory_gb) in FLAVORS {
        let (name, gpu_model) = (name.into(), gpu_model.into());
        let flavor = PutFlavorRequest { name, gpu_model, gpu_count, vcpus, memory_gb };
        let _: Flavor = operator.call(&flavor).await?;
    }
    let image =
        PutImageRequest { name: "ubuntu-24.04".into(), maas_image: "custom/ubuntu-24.04".into() };
    let _: Image = operator.call(&image).await?;

    let rate = |flavor: &str, meter: Meter, price: &str| Rate {
        flavor: flavor.into(),
        meter: meter.into(),
        price: price.into(),
    };
    for (currency, gpu, cpu) in PRICES {
        let card = PutRateCardRequest {
            name: format!("sample-{}", currency.to_lowercase()),
            currency: currency.into(),
            effective_from: "2020-01-01T00:00:00Z".into(),
            rates: vec![rate("h100-8", Meter::GpuHours, gpu), rate("cpu-32", Meter::CpuHours, cpu)],
        };
        let _: RateCard = operator.call(&card).await?;
    }
    Ok(())
}

async fn await_onboarding(operator: &Client) -> anyhow::Result<()> {
    let any = async |state: MachineState| {
        let request =
            ListMachinesRequest { state: state.into(), page_size: 1, ..Default::default() };
        anyhow::Ok(operator.call::<ListMachinesResponse>(&request).await?.items.pop())
    };
    let give_up_at = Instant::now() + PATIENCE;
    while let Some(Machine { machine_id, reason, .. }) = any(MachineState::Onboarding).await? {
        if Instant::now() > give_up_at {
            bail!("machine {machine_id} is still waiting for {reason}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    match any(MachineState::Quarantined).await? {
        Some(Machine { machine_id, reason, .. }) => bail!("machine {machine_id} failed: {reason}"),
        None => Ok(()),
    }
}

impl From<Cabling> for NewMachine {
    fn from(Cabling { machine_id, flavor, ports, ib_guids, ib_address }: Cabling) -> Self {
        let ports = ports.into_iter().map(|Port { switch, port }| SwitchPort { switch, port });
        Self { machine_id, flavor, ports: ports.collect(), ib_guids, ib_address }
    }
}
