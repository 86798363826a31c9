CREATE TABLE tenants (
    LIKE record_template INCLUDING ALL,
    -- A realm's tokens speak for one tenant only.
    realm_name text GENERATED ALWAYS AS (resource #>> '{spec,realm_name}') STORED NOT NULL UNIQUE
);

CREATE TABLE projects (
    tenant_id  text COLLATE "C" NOT NULL REFERENCES tenants,
    project_id text COLLATE "C" NOT NULL,
    name       text             NOT NULL,
    created_at timestamptz      NOT NULL,
    -- The row outlives the project, so that a token which still names it cannot bring it back.
    deleted_at timestamptz,
    PRIMARY KEY (tenant_id, project_id)
);
