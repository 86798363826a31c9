-- How far the rollup of measured use has come, and which replica works on it. One row.
CREATE TABLE activity_progress (
    one           boolean PRIMARY KEY DEFAULT true CHECK (one),
    read_from     timestamptz NOT NULL,
    read_until    timestamptz NOT NULL,
    claimed_by    uuid        NOT NULL,
    claimed_until timestamptz NOT NULL
);

-- Hours that are yet to be read a second time.
CREATE TABLE activity_rereads (
    hour timestamptz PRIMARY KEY,
    due  timestamptz NOT NULL
);

-- What a machine's exporter showed in each 15 seconds of an hour, whoever held it. Kept for a
-- while, so that a late lease can be given its part.
CREATE TABLE activity_tracks (
    machine_id text        NOT NULL,
    hour       timestamptz NOT NULL,
    device     text        NOT NULL,
    -- The node that service discovery named, or empty.
    scraped_as text        NOT NULL,
    slots      bytea       NOT NULL,
    PRIMARY KEY (machine_id, hour, device, scraped_as)
);
CREATE INDEX activity_tracks_by_hour ON activity_tracks (hour);

-- Each lease's part of those, kept for good. An hour without readings has no row.
CREATE TABLE activity_hours (
    node_id         text COLLATE "C" NOT NULL,
    device          text             NOT NULL,
    hour            timestamptz      NOT NULL,
    -- Summed over the devices.
    measured_millis bigint           NOT NULL,
    busy_millis     bigint           NOT NULL,
    -- Triples: from and to, in milliseconds into the hour, and how many devices gave readings.
    seen            integer[]        NOT NULL,
    seen_until      timestamptz      NOT NULL,
    PRIMARY KEY (node_id, device, hour)
);

-- Each lease as the rollup last saw it. Where `leases` differs, its hours are out of date.
CREATE TABLE activity_leases (
    node_id      text COLLATE "C" PRIMARY KEY,
    gpus         bigint      NOT NULL,
    vcpus        bigint      NOT NULL,
    active_at    timestamptz NOT NULL,
    billed_until timestamptz
);
