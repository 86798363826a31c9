//! Connections, transactions, idempotency records, the outbox and sealed secrets.
