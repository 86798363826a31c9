CREATE TABLE budgets (
    tenant_id   text NOT NULL REFERENCES accounts ON DELETE CASCADE,
    -- Empty for the terms of prepaid credit.
    name        text COLLATE "C" NOT NULL,
    terms       jsonb NOT NULL,
    depleted_at timestamptz,
    PRIMARY KEY (tenant_id, name)
);

-- The alerts that are firing, so that each crossing is announced once.
CREATE TABLE alerts (
    tenant_id text NOT NULL REFERENCES accounts ON DELETE CASCADE,
    topic     text NOT NULL,
    key       text NOT NULL,
    alert     bytea NOT NULL, -- gpuaas.events.v1.Alert
    PRIMARY KEY (tenant_id, topic, key)
);
