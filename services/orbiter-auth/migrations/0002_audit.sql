-- No table here has a foreign key to tenants, because records outlive them.
-- An empty tenant_id stands for the platform's own log.

-- Where the chain begins and ends, under a signature. The service fills in the one row when it
-- first starts, and never makes another: a log that was emptied must not pass for a new one.
CREATE TABLE audit_head (
    singleton    boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    signing_key  text, -- sealed
    pruned_seq   bigint,
    pruned_hash  bytea,
    last_seq     bigint,
    last_hash    bytea,
    exported_seq bigint,
    signature    bytea
);
INSERT INTO audit_head DEFAULT VALUES;

-- `hash` covers the hash before it and every other column.
CREATE TABLE audit_records (
    seq             bigint           PRIMARY KEY,
    version         smallint         NOT NULL,
    recorded_at     timestamptz      NOT NULL,
    entry_id        text COLLATE "C" NOT NULL,
    service         text COLLATE "C" NOT NULL,
    ended           boolean          NOT NULL,
    time            timestamptz      NOT NULL,
    kind            text             NOT NULL,
    action          text             NOT NULL,
    tenant_id       text COLLATE "C" NOT NULL,
    actor_id        text COLLATE "C" NOT NULL,
    actor_tenant_id text COLLATE "C" NOT NULL,
    peer            text             NOT NULL,
    emergency       boolean          NOT NULL,
    target          jsonb            NOT NULL,
    details         jsonb            NOT NULL,
    result          text             NOT NULL,
    reason          text             NOT NULL,
    correlation_id  text COLLATE "C" NOT NULL,
    key_id          uuid,
    personal        bytea            NOT NULL, -- encrypted under that key
    hash            bytea            NOT NULL,
    UNIQUE (entry_id, service, ended)
);
CREATE INDEX ON audit_records (time);
CREATE INDEX ON audit_records (tenant_id, time);
CREATE INDEX ON audit_records (actor_id, time);
CREATE INDEX ON audit_records (correlation_id);

CREATE TABLE audit_checkpoints (
    seq       bigint      PRIMARY KEY,
    hash      bytea       NOT NULL,
    signed_at timestamptz NOT NULL,
    signature bytea       NOT NULL
);

-- Changes that have begun and not yet ended.
CREATE TABLE audit_pending (
    entry_id   text COLLATE "C" NOT NULL,
    service    text COLLATE "C" NOT NULL,
    tenant_id  text COLLATE "C" NOT NULL,
    arrived_at timestamptz      NOT NULL,
    entry      jsonb            NOT NULL, -- its personal details are encrypted like a record's
    PRIMARY KEY (entry_id, service)
);

-- The keys to personal details, one for each holder in each tenant's log.
CREATE TABLE audit_keys (
    key_id    uuid             PRIMARY KEY,
    tenant_id text COLLATE "C" NOT NULL,
    holder    text COLLATE "C" NOT NULL,
    erased_at timestamptz,
    secret    text             NOT NULL -- sealed; once erased, an empty text sealed in its place
);
CREATE INDEX ON audit_keys (holder);

-- Whose turn it is to export.
CREATE TABLE audit_export (
    singleton     boolean     PRIMARY KEY DEFAULT true CHECK (singleton),
    finished_at   timestamptz NOT NULL DEFAULT 'epoch',
    claim         uuid,
    claimed_until timestamptz NOT NULL DEFAULT 'epoch'
);
INSERT INTO audit_export DEFAULT VALUES;

ALTER TABLE audit_records ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE audit_pending ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
ALTER TABLE audit_keys ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY wall ON audit_records USING (within_wall(tenant_id));
CREATE POLICY wall ON audit_pending USING (within_wall(tenant_id));
CREATE POLICY wall ON audit_keys USING (within_wall(tenant_id));

-- These triggers stop mistakes. The tables' owner can drop them, which is what the chain is for.
CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the audit log is append-only: % on % is refused', TG_OP, TG_TABLE_NAME;
END $$;

-- Retention first signs a head that says where the chain now begins.
CREATE FUNCTION audit_refuse_unless_pruned() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT max(seq) FROM removed) > coalesce((SELECT pruned_seq FROM audit_head), 0) THEN
        RAISE 'the audit log is append-only: % on % is refused', TG_OP, TG_TABLE_NAME;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON audit_records
    EXECUTE FUNCTION audit_refuse();
CREATE TRIGGER prefix_only AFTER DELETE ON audit_records REFERENCING OLD TABLE AS removed
    EXECUTE FUNCTION audit_refuse_unless_pruned();
CREATE TRIGGER append_only BEFORE UPDATE OR TRUNCATE ON audit_checkpoints
    EXECUTE FUNCTION audit_refuse();
CREATE TRIGGER prefix_only AFTER DELETE ON audit_checkpoints REFERENCING OLD TABLE AS removed
    EXECUTE FUNCTION audit_refuse_unless_pruned();
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON audit_head EXECUTE FUNCTION audit_refuse();
CREATE TRIGGER kept BEFORE DELETE OR TRUNCATE ON audit_keys EXECUTE FUNCTION audit_refuse();
