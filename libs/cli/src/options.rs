//! The options that every client command takes.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use domain::{CorrelationId, ProjectId, Role, TenantId};

use crate::output::Format;

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options", next_display_order = 900)]
pub struct Options {
    /// The tenant to act in [default: the context's, or the only one]
    #[arg(long, short, global = true, env = "GPUAAS_TENANT", hide_env = true, value_name = "ID")]
    pub tenant: Option<TenantId>,
    /// The project to act in [default: the context's, or the only one]
    #[arg(long, short, global = true, env = "GPUAAS_PROJECT", hide_env = true, value_name = "ID")]
    pub project: Option<ProjectId>,
    /// How to print the result
    #[arg(long, short, global = true, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    /// Do not ask before a destructive or costly step
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Send this id with each request, for `gpuaas trace` [default: a new one]
    #[arg(long, global = true, value_name = "ID", hide_short_help = true)]
    pub correlation_id: Option<CorrelationId>,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// A saved login, in place of the current one
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    pub context: Option<String>,
    /// The REST API, such as https://api.example.com:8443
    #[arg(long, global = true, value_name = "URL", hide_short_help = true)]
    pub api: Option<String>,
    /// Holds a token or an API key. `-` is standard input
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub token_file: Option<PathBuf>,
    /// The authority to trust in place of the system's
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub ca: Option<PathBuf>,
    /// A client certificate, which the portal's listener asks for
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    pub key: Option<PathBuf>,
    /// The directory of a running `gpuaas dev`
    #[arg(long, global = true, hide_short_help = true)]
    pub dir: Option<PathBuf>,
    /// With `gpuaas dev`: act in this role, such as cell-viewer [default: the operator]
    #[arg(long = "as", global = true, value_name = "ROLE", hide_short_help = true)]
    #[arg(env = "GPUAAS_AS", hide_env = true, value_parser = role)]
    pub role: Option<Role>,
}

/// One of the commands `C`, with the options. Commands that sit beside it do not get them.
pub struct Invocation<C> {
    pub(crate) command: C,
    pub(crate) options: Options,
}

impl<C: Subcommand> Subcommand for Invocation<C> {
    fn augment_subcommands(parent: Command) -> Command {
        let own = C::augment_subcommands(Command::new(""));
        parent.subcommands(own.get_subcommands().cloned().map(Options::augment_args))
    }

    fn augment_subcommands_for_update(parent: Command) -> Command {
        Self::augment_subcommands(parent)
    }

    fn has_subcommand(name: &str) -> bool {
        C::has_subcommand(name)
    }
}

impl<C: FromArgMatches> FromArgMatches for Invocation<C> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let command = C::from_arg_matches(matches)?;
        let own = matches.subcommand().map_or(matches, |(_, own)| own);
        Ok(Self { command, options: Options::from_arg_matches(own)? })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

fn role(text: &str) -> Result<Role> {
    let slug = |name: &str| name.to_lowercase().replace([' ', '_'], "-");
    let mut roles = Role::ALL.iter().copied();
    roles.find(|role| slug(&role.to_string()) == slug(text)).ok_or_else(|| {
        let names = Vec::from_iter(Role::ALL.iter().map(|role| slug(&role.to_string())));
        anyhow!("expected one of {}", names.join(", "))
    })
}
