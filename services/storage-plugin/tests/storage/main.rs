//! The handlers, the loops and the driver, against the simulator and real MongoDB.

#![cfg(test)]

mod destruction;
mod directories;
mod driver;
mod faults;
mod mappings;
mod output;
mod site;
