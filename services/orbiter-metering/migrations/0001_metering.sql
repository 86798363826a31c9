-- A tenant's row is the lock under which its quota is checked and taken.
CREATE TABLE accounts (
    tenant_id  text PRIMARY KEY,
    -- Both null until the account is opened: limits may be set before that.
    timezone   text,
    currency   text,
    -- Null means unlimited.
    gpus       bigint CHECK (gpus >= 0),
    nodes      bigint CHECK (nodes >= 0),
    vcpus      bigint CHECK (vcpus >= 0),
    clusters   bigint CHECK (clusters >= 0),
    storage_gb bigint CHECK (storage_gb >= 0),
    -- Numbers its alerts.
    alerts_sent bigint NOT NULL DEFAULT 0
);

-- Who may reserve no more. Written under the account's lock, and outlives the account.
CREATE TABLE closures (
    tenant_id  text NOT NULL,
    -- Null for the whole tenant.
    project_id text,
    UNIQUE NULLS NOT DISTINCT (tenant_id, project_id)
);

-- Outlives the order's shares, so that a late or repeated reservation takes nothing.
CREATE TABLE orders (
    tenant_id text    NOT NULL,
    order_id  text    NOT NULL,
    cancelled boolean NOT NULL,
    PRIMARY KEY (tenant_id, order_id)
);

-- What each node takes of its tenant's quota. Use is their sum, so there is no counter to drift.
CREATE TABLE shares (
    tenant_id  text   NOT NULL REFERENCES accounts,
    node_id    text   NOT NULL,
    order_id   text   NOT NULL,
    project_id text   NOT NULL,
    gpus       bigint NOT NULL,
    vcpus      bigint NOT NULL,
    PRIMARY KEY (tenant_id, node_id),
    FOREIGN KEY (tenant_id, order_id) REFERENCES orders
);

-- The parts of a tenant's quota that its administrators gave to projects.
CREATE TABLE project_limits (
    tenant_id  text NOT NULL REFERENCES accounts ON DELETE CASCADE,
    project_id text NOT NULL,
    gpus       bigint CHECK (gpus >= 0),
    nodes      bigint CHECK (nodes >= 0),
    vcpus      bigint CHECK (vcpus >= 0),
    clusters   bigint CHECK (clusters >= 0),
    storage_gb bigint CHECK (storage_gb >= 0),
    PRIMARY KEY (tenant_id, project_id)
);
