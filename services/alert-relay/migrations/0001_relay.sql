CREATE TABLE events (
    event_id    text PRIMARY KEY,
    type        text        NOT NULL,
    tenant_id   text,
    project_id  text,
    resource_id text        NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    event       bytea       NOT NULL -- gpuaas.events.v1.Event
);

-- One for each endpoint and resource.
CREATE TABLE lanes (
    LIKE record_template INCLUDING ALL,
    endpoint_id text    GENERATED ALWAYS AS (resource ->> 'endpoint_id') STORED,
    dead        boolean GENERATED ALWAYS AS (resource ->> 'phase' = 'DEAD') STORED
);

CREATE TABLE deliveries (
    delivery_id  text COLLATE "C" PRIMARY KEY,
    lane_id      text COLLATE "C" NOT NULL REFERENCES lanes,
    event_id     text             NOT NULL REFERENCES events,
    -- The resource's version, by which a lane is ordered.
    sequence     bigint           NOT NULL,
    -- Rendered once, so that every attempt sends the same bytes.
    body         bytea            NOT NULL,
    origin       jsonb            NOT NULL,
    attempts     integer          NOT NULL DEFAULT 0,
    last_error   text,
    delivered_at timestamptz
);
CREATE INDEX deliveries_owed ON deliveries (lane_id, sequence, delivery_id)
    WHERE delivered_at IS NULL;

-- Everything undelivered is here, and is either being tried or dead: there is no third place.
CREATE VIEW owed AS
SELECT delivery_id, lane_id, endpoint_id, dead, attempts, last_error,
       event_id, type, tenant_id, project_id, resource_id, received_at
FROM deliveries JOIN events USING (event_id) JOIN lanes ON lanes.id = lane_id
WHERE delivered_at IS NULL;
