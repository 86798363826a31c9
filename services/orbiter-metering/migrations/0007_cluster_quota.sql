-- Each cluster takes one of its tenant's quota. A returned one stays, so that a late or repeated
-- reservation takes nothing.
CREATE TABLE cluster_shares (
    tenant_id  text NOT NULL,
    cluster_id text NOT NULL,
    -- Null once it is returned.
    project_id text,
    PRIMARY KEY (tenant_id, cluster_id)
);

CREATE INDEX cluster_shares_held ON cluster_shares (tenant_id) WHERE project_id IS NOT NULL;
