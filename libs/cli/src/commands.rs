//! A module for each noun.

pub mod alert;
pub mod api;
pub mod app;
pub mod audit;
pub mod cluster;
pub mod context;
pub mod doctor;
pub mod event;
pub mod login;
pub mod machine;
pub mod network;
pub mod node;
pub mod project;
pub mod quota;
pub mod site;
pub mod storage;
pub mod tenant;
pub mod trace;
pub mod usage;
pub mod whoami;
