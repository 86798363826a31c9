//! What every service runs on: configuration, mTLS, authorization, retries, telemetry and shutdown.
