-- The feed. Writers take turns, so positions become visible in order and a cursor skips none.
CREATE TABLE events (
    position    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    event_id    text        NOT NULL UNIQUE,
    type        text        NOT NULL,
    tenant_id   text,
    project_id  text,
    resource_id text        NOT NULL,
    -- Whether the tenant's own roles may see it, and whether its project's may too.
    for_tenant  boolean     NOT NULL,
    for_project boolean     NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    event       bytea       NOT NULL, -- gpuaas.events.v1.Event
    -- Rendered once, so that every attempt sends the same bytes.
    body        bytea       NOT NULL,
    origin      jsonb       NOT NULL
);
CREATE INDEX events_by_tenant ON events (tenant_id, position);
CREATE INDEX events_by_cause ON events ((origin ->> 'correlation_id'));

-- The portal's routes, and every subscription.
CREATE TABLE endpoints (
    LIKE record_template INCLUDING ALL,
    subscribed    boolean GENERATED ALWAYS AS (resource -> 'subscription' <> 'null') STORED,
    owner_tenant  text    GENERATED ALWAYS AS (resource #>> '{subscription,tenant_id}') STORED,
    owner_project text    GENERATED ALWAYS AS (resource #>> '{subscription,project_id}') STORED
);
CREATE INDEX endpoints_by_tenant ON endpoints (owner_tenant, id);

-- One for each endpoint and resource, while something is owed. Its writers lock the endpoint.
CREATE TABLE lanes (
    endpoint_id text COLLATE "C" REFERENCES endpoints ON DELETE CASCADE,
    lane        text COLLATE "C",
    retry_at    timestamptz NOT NULL,
    failures    integer     NOT NULL DEFAULT 0,
    dead        boolean     NOT NULL DEFAULT false,
    PRIMARY KEY (endpoint_id, lane)
);
CREATE INDEX lanes_by_turn ON lanes (endpoint_id, dead, retry_at, lane);

CREATE TABLE deliveries (
    delivery_id  text COLLATE "C" PRIMARY KEY,
    endpoint_id  text COLLATE "C" NOT NULL REFERENCES endpoints ON DELETE CASCADE,
    lane         text COLLATE "C" NOT NULL,
    event_id     text             NOT NULL REFERENCES events (event_id),
    -- The resource's version, by which a lane is ordered.
    sequence     bigint           NOT NULL,
    attempts     integer          NOT NULL DEFAULT 0,
    last_error   text,
    delivered_at timestamptz
);
CREATE INDEX deliveries_owed ON deliveries (lane, endpoint_id, sequence, delivery_id)
    WHERE delivered_at IS NULL;

-- Everything undelivered is here, and is either being tried or dead: there is no third place.
CREATE VIEW owed AS
SELECT delivery_id, endpoint_id, lane, dead, attempts, last_error, subscribed, owner_tenant,
       owner_project, event_id, type, tenant_id, project_id, resource_id, received_at
FROM deliveries
    JOIN lanes USING (endpoint_id, lane)
    JOIN events USING (event_id)
    JOIN endpoints ON endpoints.id = endpoint_id
WHERE delivered_at IS NULL;

CREATE TABLE alerts (
    alert_id    text COLLATE "C" PRIMARY KEY,
    alert       jsonb   NOT NULL,
    for_tenant  boolean NOT NULL,
    for_project boolean NOT NULL,
    -- Set while it fires, if its sender said by when it would repeat it.
    expires_at  timestamptz,
    fingerprint text    GENERATED ALWAYS AS (alert ->> 'fingerprint') STORED,
    tenant_id   text    GENERATED ALWAYS AS (alert ->> 'tenant_id') STORED,
    project_id  text    GENERATED ALWAYS AS (alert ->> 'project_id') STORED,
    machine_id  text    GENERATED ALWAYS AS (alert ->> 'machine_id') STORED,
    firing      boolean GENERATED ALWAYS AS ((alert -> 'firing')::boolean) STORED,
    silenced    boolean GENERATED ALWAYS AS ((alert -> 'silenced')::boolean) STORED
);
CREATE INDEX alerts_by_fingerprint ON alerts (fingerprint, alert_id);
CREATE INDEX alerts_by_tenant ON alerts (tenant_id, alert_id);
CREATE INDEX alerts_firing ON alerts (machine_id) WHERE firing;

-- Who held which machine when, and when a machine is worked on, as events have told.
CREATE TABLE leases (
    node_id    text PRIMARY KEY,
    machine_id text        NOT NULL,
    tenant_id  text        NOT NULL,
    project_id text        NOT NULL,
    since      timestamptz NOT NULL,
    until      timestamptz
);
CREATE INDEX leases_by_machine ON leases (machine_id, since);

CREATE TABLE maintenance (
    machine_id text PRIMARY KEY,
    version    bigint NOT NULL,
    starts_at  timestamptz,
    ends_at    timestamptz
);

-- At most one row: when the rule engine was last heard, and since when without a break.
CREATE TABLE heartbeat (
    one      boolean PRIMARY KEY DEFAULT true CHECK (one),
    heard_at timestamptz NOT NULL,
    since    timestamptz NOT NULL
);
