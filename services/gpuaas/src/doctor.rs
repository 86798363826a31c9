//! `gpuaas doctor`. The services do the checking, since only they can reach their devices.

use std::{
    io::{Write, stdout},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use client::Client;
use proto::{
    baremetal::v1::{CheckSiteRequest, CheckSiteResponse},
    common::v1::SiteCheck,
};

use crate::saved;

#[derive(clap::Args)]
pub struct Options {
    /// The REST API, such as https://api.example.com:8443.
    #[arg(long, value_name = "URL", requires = "token_file")]
    api: Option<String>,
    /// Holds a platform operator's token. `-` is standard input.
    #[arg(long, value_name = "FILE", requires = "api")]
    token_file: Option<PathBuf>,
    /// The authority to trust in place of the system's.
    #[arg(long, value_name = "FILE", requires = "api")]
    ca: Option<PathBuf>,
    /// A client certificate, which the portal's listener asks for.
    #[arg(long, value_name = "FILE", requires_all = ["api", "key"])]
    cert: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Without --api: the directory of a running `gpuaas dev`.
    #[cfg(feature = "dev")]
    #[arg(long, default_value = ".gpuaas", conflicts_with = "api")]
    dir: PathBuf,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let client = options.client().await?;
    let CheckSiteResponse { checks, .. } =
        client.call(&CheckSiteRequest {}).await.context("cannot have the site checked")?;
    write!(stdout(), "{}", table(&checks))?;
    let (failed, all) = (checks.iter().filter(|check| !check.passed).count(), checks.len());
    ensure!(failed == 0, "{failed} of {all} checks failed");
    Ok(writeln!(stdout(), "All {all} checks passed.")?)
}

impl Options {
    async fn client(&self) -> anyhow::Result<Client> {
        let (Some(api), Some(token_file)) = (&self.api, &self.token_file) else {
            #[cfg(feature = "dev")]
            return crate::dev::operator_of(&self.dir).await;
            #[cfg(not(feature = "dev"))]
            anyhow::bail!("--api and --token-file are required");
        };
        let mut builder = Client::builder(api);
        if let Some(ca) = &self.ca {
            builder = builder.trust(&read(ca)?);
        }
        if let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            builder = builder.identity(&read(cert)?, &read(key)?);
        }
        Ok(builder.build()?.with_token(read(token_file)?))
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = saved::text(path).with_context(|| format!("cannot use {}", path.display()))?;
    ensure!(!text.is_empty(), "cannot use {}: it is empty", path.display());
    Ok(text)
}

fn table(checks: &[SiteCheck]) -> String {
    let widest = |cell: fn(&SiteCheck) -> &str| checks.iter().map(|it| cell(it).len()).max();
    let [devices, names] =
        [widest(|it| &it.device), widest(|it| &it.name)].map(Option::unwrap_or_default);
    let row = |SiteCheck { device, name, passed, detail, fix, blocks_tenants }: &SiteCheck| {
        let columns = format!("{device:devices$}  {name:names$}  {detail}");
        match (passed, blocks_tenants) {
            (true, _) => format!("ok    {columns}\n"),
            (false, false) => format!("FAIL  {columns}\n      {fix}\n"),
            (false, true) => {
                format!("FAIL  {columns}\n      {fix} Until then, new tenants are refused.\n")
            }
        }
    };
    checks.iter().map(row).collect()
}
