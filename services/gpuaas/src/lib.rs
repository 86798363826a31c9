//! The one binary: services, dev mode and the demo.
