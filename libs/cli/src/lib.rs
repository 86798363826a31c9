//! The client commands of `gpuaas`. They use nothing but the public REST API.

/// The end of a command's help. A test parses each line.
#[macro_export]
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  gpuaas ", $line),+) };
}

mod access;
mod apply;
mod commands;
mod failure;
mod options;
mod output;
mod price;
mod progress;
mod resource;
pub mod saved;
mod session;
mod values;
mod yaml;

use std::process::ExitCode;

use anyhow::Result;
use domain::CorrelationId;

use self::{commands::*, failure::report, options::Options, session::Session};
pub use self::{options::Invocation, output::print};

/// What reads input that nobody vouches for. The fuzz targets drive it.
pub mod parsers {
    pub use crate::{apply::file::File, yaml::Document};
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Log in to a site, and save that as a context
    Login(login::Login),
    /// End a context's login
    #[command(after_help = examples!["logout", "logout --context staging"])]
    Logout,
    /// Choose among saved logins
    #[command(subcommand)]
    Context(context::Verb),
    #[command(flatten)]
    Connected(Connected),
    /// Make networks, volumes, nodes and clusters match a file
    Apply(apply::Apply),
}

/// The commands that call the API with a login.
#[derive(clap::Subcommand)]
pub enum Connected {
    /// Show where commands go, and as whom
    #[command(after_help = examples!["whoami", "whoami --as cell-viewer -t acme -p lab"])]
    Whoami,
    /// Onboard, suspend and delete tenants
    #[command(subcommand)]
    Tenant(tenant::Verb),
    /// Divide a tenant into projects
    #[command(subcommand)]
    Project(project::Verb),
    /// Order, use and release bare-metal nodes
    #[command(subcommand)]
    Node(node::Verb),
    /// Look after the hardware
    #[command(subcommand)]
    Machine(machine::Verb),
    /// Link VPCs, and set their firewall rules
    #[command(subcommand)]
    Network(network::Verb),
    /// Manage volumes, and the tenant's directory
    #[command(subcommand)]
    Storage(storage::Verb),
    /// Build and scale Kubernetes and Slurm clusters
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// Publish apps, and run them on nodes
    #[command(subcommand)]
    App(app::Verb),
    /// See what was used, and what it costs
    #[command(subcommand)]
    Usage(usage::Verb),
    /// See and set limits
    #[command(subcommand)]
    Quota(quota::Verb),
    /// See and acknowledge alerts
    #[command(subcommand)]
    Alert(alert::Verb),
    /// Read the feed of events, and replay failed deliveries
    #[command(subcommand)]
    Event(event::Verb),
    /// List everything that one request caused
    Trace(trace::Trace),
    /// Call any route of the REST API
    Api(api::Api),
    /// Check that a site's devices are reachable, known and safe for tenants
    #[command(after_help = examples!["doctor", "doctor --context production -o json"])]
    Doctor,
}

pub type SiteCommand = Invocation<site::Verb>;
pub type AuditCommand = Invocation<audit::Verb>;

impl Invocation<Command> {
    pub async fn run(self) -> ExitCode {
        let Self { command, options } = self;
        let done = match command {
            Command::Login(login) => login.run(&options).await,
            Command::Logout => login::log_out(&options).await,
            Command::Context(verb) => verb.run(&options).await,
            Command::Apply(apply) => return apply.run(options).await,
            Command::Connected(command) => {
                return connected(&options, async |session| command.run(session).await).await;
            }
        };
        done.map_or_else(|error| report(&error, None), |()| ExitCode::SUCCESS)
    }
}

impl SiteCommand {
    pub async fn run(self) -> ExitCode {
        connected(&self.options, async |session| self.command.run(session).await).await
    }
}

impl AuditCommand {
    pub async fn run(self) -> ExitCode {
        connected(&self.options, async |session| self.command.run(session).await).await
    }
}

impl Connected {
    async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Whoami => whoami::run(session).await,
            Self::Tenant(verb) => verb.run(session).await,
            Self::Project(verb) => verb.run(session).await,
            Self::Node(verb) => verb.run(session).await,
            Self::Machine(verb) => verb.run(session).await,
            Self::Network(verb) => verb.run(session).await,
            Self::Storage(verb) => verb.run(session).await,
            Self::Cluster(verb) => verb.run(session).await,
            Self::App(verb) => verb.run(session).await,
            Self::Usage(verb) => verb.run(session).await,
            Self::Quota(verb) => verb.run(session).await,
            Self::Alert(verb) => verb.run(session).await,
            Self::Event(verb) => verb.run(session).await,
            Self::Trace(trace) => trace.run(session).await,
            Self::Api(api) => api.run(session).await,
            Self::Doctor => doctor::run(session).await,
        }
    }
}

/// All the requests of one command share a correlation id, so that they can be traced together.
async fn connected(options: &Options, work: impl AsyncFnOnce(&Session) -> Result<()>) -> ExitCode {
    let correlation = options.correlation_id.clone().unwrap_or_else(CorrelationId::generate);
    let session = match Session::open(options, correlation).await {
        Ok(session) => session,
        Err(error) => return report(&error, None),
    };
    let done = work(&session).await;
    done.map_or_else(|error| report(&error, Some(&session.correlation)), |()| ExitCode::SUCCESS)
}
