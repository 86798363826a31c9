//! Installs, starts and supervises real stores and services, for dev mode and tests.
