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
    cargo build --workspace --bin gpuaas-agent --test interop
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

# Fuzz each parser, or those named, for some seconds each
fuzz seconds="60" *targets:
    services/gpuaas/tests/fuzz/run {{ seconds }} {{ targets }}

# Build a release of this commit into target/dist, and sign it with an SSH key
dist key: install
    release/dist {{ quote(key) }}

# Check a release's signature and checksums
dist-verify public_key dir="target/dist":
    release/verify {{ quote(dir) }} {{ quote(public_key) }}

# Run the demo from that release's archive, and from `cargo install`
dist-try public_key:
    release/try {{ quote(public_key) }}

# Make today's proto files and OpenAPI document those that later changes must keep to
baseline: install
    cargo build
    release/breaking renew "${CARGO_TARGET_DIR:-target}/debug/gpuaas"

# Keep a backup of a small site, which every later release must open
record-release:
    cargo test --workspace --test e2e -- --ignored record_this_release

# Check the dependencies' licences and sources, and for banned crates
deny: install
    release/deny

# Check the dependencies against RustSec's advisories, which needs the internet
advisories: install
    .ci/tools/bin/cargo-deny --workspace --locked check advisories

# Check formatting, and run every linter
lint:
    .ci/lint

# Format the Rust, the protos and the Python
fmt: install
    cargo fmt --all
    .ci/tools/bin/buf format --write proto
    .ci/tools/bin/ruff format --no-cache --config services/gpuaas/tests/interop/ruff.toml services/gpuaas/tests/interop release

# Run all that CI runs
ci:
    .ci/run

# Print the OpenAPI document
openapi:
    @cargo run --quiet -- openapi

[private]
install:
    @.ci/install
