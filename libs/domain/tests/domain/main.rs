#![allow(clippy::unwrap_used)]

mod errors;
mod ids;
mod money;
mod paging;
mod roles;
mod scope;
mod times;
