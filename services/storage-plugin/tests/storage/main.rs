//! The handlers, the loops and the drivers, against the simulator and real MongoDB.
#![cfg(test)]

mod checks;
mod destruction;
mod directories;
mod driver;
mod exports;
mod failover;
mod faults;
mod grants;
mod ledger;
mod mappings;
mod output;
mod patrol;
mod plugin;
mod site;
mod sizes;
mod tenant;
mod usage;
mod volumes;
