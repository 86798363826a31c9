-- The latest that is known of everything that a tenant held or used. Whatever is reported or
-- billed is cut from these.
CREATE TABLE usage_records (
    record_id   text COLLATE "C" PRIMARY KEY,
    version     bigint           NOT NULL,
    kind        text             NOT NULL,
    tenant_id   text             NOT NULL,
    -- Null for what belongs to the tenant as a whole.
    project_id  text COLLATE "C",
    resource_id text COLLATE "C" NOT NULL,
    flavor      text COLLATE "C" NOT NULL,
    labels      jsonb            NOT NULL,
    starts_at   timestamptz      NOT NULL,
    -- Null while it is held.
    ends_at     timestamptz CHECK (ends_at >= starts_at),
    millis      bigint GENERATED ALWAYS AS (1000 * extract(epoch FROM ends_at - starts_at)) STORED,
    -- These three are a node's.
    machine_id  text             NOT NULL,
    gpus        bigint           NOT NULL,
    vcpus       bigint           NOT NULL,
    -- What a job, storage or traffic came to: GPU-milliseconds, byte-milliseconds or bytes.
    count       numeric          NOT NULL
);
-- Holds all that a sum needs, since a tenant's rows lie scattered among the others'.
CREATE INDEX usage_by_end ON usage_records (tenant_id, coalesce(ends_at, 'infinity'))
    INCLUDE (record_id, kind, project_id, starts_at, ends_at, millis, gpus, vcpus, count);
CREATE INDEX holdings_by_start ON usage_records (tenant_id, starts_at, record_id)
    WHERE kind IN ('NODE', 'CLUSTER');
CREATE INDEX leases_by_machine ON usage_records (machine_id, starts_at) WHERE kind = 'NODE';

CREATE VIEW leases AS
    SELECT record_id AS node_id, tenant_id, project_id, machine_id, flavor, gpus, vcpus,
        starts_at AS active_at, ends_at AS billed_until
    FROM usage_records WHERE kind = 'NODE';

-- Usage that cannot be given to anyone. It stays here, in sight, until it can.
CREATE TABLE unattributed (
    id          text COLLATE "C" PRIMARY KEY,
    -- What it names: a machine, a cluster, or the resource of an event.
    resource_id text NOT NULL,
    reason      text NOT NULL,
    -- These four are null for an event that cannot be read.
    meter       text,
    quantity    numeric,
    starts_at   timestamptz,
    ends_at     timestamptz,
    event       bytea
);
