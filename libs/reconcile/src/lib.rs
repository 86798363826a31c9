//! The one control loop.
