-- The sizes that were ordered for directories and volumes. Each of those takes the largest of its
-- orders. A returned one stays, so that a late or repeated reservation takes nothing.
CREATE TABLE storage_orders (
    tenant_id  text NOT NULL,
    order_id   text NOT NULL,
    -- Both null for the tenant's directory.
    project_id text,
    volume_id  text,
    -- Null once it is returned.
    gb         bigint CHECK (gb >= 0),
    PRIMARY KEY (tenant_id, order_id)
);
CREATE INDEX storage_orders_held ON storage_orders (tenant_id) WHERE gb IS NOT NULL;

CREATE VIEW storage_shares AS
    SELECT tenant_id, project_id, volume_id, max(gb) AS gb
    FROM storage_orders WHERE gb IS NOT NULL
    GROUP BY tenant_id, project_id, volume_id;
