-- Leases whose machines were still scraped under their names after they had ended.
CREATE TABLE overruns (
    tenant_id text,
    node_id   text,
    PRIMARY KEY (tenant_id, node_id)
);
