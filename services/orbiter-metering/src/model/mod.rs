//! What is counted, and the arithmetic on it. No I/O.

pub mod closure;
pub mod lease;
pub mod quota;
pub mod rates;
pub mod window;
