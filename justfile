# List the recipes
help:
    @just --list --unsorted

# Play the portal from onboarding to invoice
demo:
    cargo run -- demo

# Run the whole stack on loopback
dev *options:
    cargo run -- dev {{ options }}

# Run the tests that need only Rust
test *filter:
    cargo test --workspace {{ filter }}

# Run the tests against other people's clients and servers
interop *filter: install
    cargo test --workspace --test interop {{ filter }}

# Check the walls between tenants, print the matrix, and search for leaked secrets
isolation:
    cargo test --workspace --test e2e -- --nocapture --test-threads 1 walls:: isolation:: secrets::

# Check the nine guarantees under random faults
torture *options:
    cargo build --release -p gpuaas -p loadtest
    target/release/loadtest torture {{ options }}

# Measure a release build against its speed targets, beside OpenStack Ironic
bench *options:
    cargo build --release -p gpuaas -p loadtest
    cargo build --release -p node-agent
    target/release/loadtest bench {{ options }}

# Check formatting, and run every linter
lint:
    .ci/lint

# Format the Rust, the protos and the Python
fmt: install
    cargo fmt --all
    .ci/tools/bin/buf format --write proto
    .ci/tools/bin/ruff format --no-cache services/gpuaas/tests/interop

# Run all that CI runs
ci:
    .ci/run

# Print the OpenAPI document
openapi:
    @cargo run --quiet -- openapi

[private]
install:
    @.ci/install
