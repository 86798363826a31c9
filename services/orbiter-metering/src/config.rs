use serde::Deserialize;

/// Limits and prices are set through the API, so there are only the shared sections.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub mesh: mesh::Config,
    pub database: store::Config,
}
