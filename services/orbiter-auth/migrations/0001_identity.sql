-- Every link between two rows includes the tenant, so none can cross from one tenant to another.

CREATE TABLE tenants (
    LIKE record_template INCLUDING ALL,
    -- A realm's tokens speak for one tenant only.
    realm_name text GENERATED ALWAYS AS (resource #>> '{spec,realm_name}') STORED NOT NULL UNIQUE
);

-- The rows of organizations and projects outlive them, so that a token cannot bring one back.
CREATE TABLE organizations (
    tenant_id  text COLLATE "C" NOT NULL REFERENCES tenants,
    org_id     text COLLATE "C" NOT NULL,
    name       text             NOT NULL,
    deleted    boolean          NOT NULL DEFAULT false,
    created_at timestamptz      NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, org_id)
);

CREATE TABLE projects (
    tenant_id  text COLLATE "C" NOT NULL,
    project_id text COLLATE "C" NOT NULL,
    org_id     text COLLATE "C" NOT NULL,
    -- False while it lies in the default organization only because nobody has named another.
    placed     boolean          NOT NULL,
    name       text             NOT NULL,
    state      text             NOT NULL DEFAULT 'ACTIVE',
    created_at timestamptz      NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant_id, project_id),
    FOREIGN KEY (tenant_id, org_id) REFERENCES organizations
);

CREATE TABLE project_removals (LIKE record_template INCLUDING ALL);

CREATE TABLE principals (
    principal_id   text COLLATE "C" PRIMARY KEY,
    tenant_id      text COLLATE "C" REFERENCES tenants, -- null for the platform's own
    kind           text        NOT NULL,
    provider       text        NOT NULL,
    subject        text,                                -- null once erased
    -- Stays after an erasure, so that the person's tokens are still refused.
    subject_digest bytea       NOT NULL,
    disabled       boolean     NOT NULL DEFAULT false,
    -- The platform disabled it, so its tenant cannot enable it.
    locked         boolean     NOT NULL DEFAULT false,
    -- One of its tokens has claimed the role Tenant Super Administrator.
    seen_as_owner  boolean     NOT NULL DEFAULT false,
    -- The latest login time of a token that came from a clock ahead of ours.
    ahead_until    timestamptz,
    logged_out_at  timestamptz,
    created_at     timestamptz NOT NULL DEFAULT now(),
    UNIQUE (tenant_id, principal_id)
);
CREATE UNIQUE INDEX ON principals (subject_digest, kind, provider, coalesce(tenant_id, ''));

CREATE TABLE memberships (
    membership_id text COLLATE "C" PRIMARY KEY,
    tenant_id     text COLLATE "C" NOT NULL,
    principal_id  text COLLATE "C" NOT NULL,
    org_id        text COLLATE "C",
    project_id    text COLLATE "C",
    roles         jsonb            NOT NULL, -- empty once removed
    created_at    timestamptz      NOT NULL DEFAULT now(),
    CHECK (org_id IS NULL OR project_id IS NULL),
    FOREIGN KEY (tenant_id, principal_id) REFERENCES principals (tenant_id, principal_id),
    FOREIGN KEY (tenant_id, org_id) REFERENCES organizations,
    FOREIGN KEY (tenant_id, project_id) REFERENCES projects
);
CREATE UNIQUE INDEX ON memberships (principal_id, coalesce(org_id, ''), coalesce(project_id, ''));
CREATE INDEX ON memberships (tenant_id, membership_id);

CREATE TABLE service_accounts (
    account_id text COLLATE "C" PRIMARY KEY,
    tenant_id  text COLLATE "C" NOT NULL,
    project_id text COLLATE "C" NOT NULL,
    name       text             NOT NULL,
    roles      jsonb            NOT NULL,
    routes     jsonb            NOT NULL,
    created_at timestamptz      NOT NULL DEFAULT now(),
    UNIQUE (tenant_id, account_id),
    UNIQUE (tenant_id, project_id, name),
    FOREIGN KEY (tenant_id, account_id) REFERENCES principals (tenant_id, principal_id)
        ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, project_id) REFERENCES projects
);

CREATE TABLE account_keys (
    key_id           text COLLATE "C" PRIMARY KEY,
    tenant_id        text COLLATE "C" NOT NULL,
    account_id       text COLLATE "C" NOT NULL,
    kind             text             NOT NULL,
    digest           bytea            NOT NULL UNIQUE,
    -- As it was made. Rotation and revocation bring expires_at forward.
    lifetime_seconds bigint           NOT NULL,
    created_at       timestamptz      NOT NULL,
    expires_at       timestamptz      NOT NULL,
    FOREIGN KEY (tenant_id, account_id) REFERENCES service_accounts (tenant_id, account_id)
        ON DELETE CASCADE
);
CREATE INDEX ON account_keys (account_id, key_id);

-- What a portal token said when it was exchanged. Deleting the row ends all tokens of the family.
CREATE TABLE logins (
    login_id     text COLLATE "C" PRIMARY KEY,
    tenant_id    text COLLATE "C",
    principal_id text COLLATE "C" NOT NULL REFERENCES principals,
    assertion    jsonb            NOT NULL,
    expires_at   timestamptz      NOT NULL,
    UNIQUE (tenant_id, login_id),
    FOREIGN KEY (tenant_id, principal_id) REFERENCES principals (tenant_id, principal_id)
);
CREATE INDEX ON logins (principal_id);
CREATE INDEX ON logins (expires_at);

CREATE TABLE refresh_tokens (
    digest     bytea PRIMARY KEY,
    tenant_id  text COLLATE "C",
    login_id   text COLLATE "C" NOT NULL REFERENCES logins ON DELETE CASCADE,
    used       boolean          NOT NULL DEFAULT false,
    expires_at timestamptz      NOT NULL,
    FOREIGN KEY (tenant_id, login_id) REFERENCES logins (tenant_id, login_id) ON DELETE CASCADE
);
CREATE INDEX ON refresh_tokens (login_id);

-- The cookies of the app ingress.
CREATE TABLE browser_tokens (
    digest    bytea PRIMARY KEY,
    tenant_id text COLLATE "C",
    login_id  text COLLATE "C" NOT NULL REFERENCES logins ON DELETE CASCADE,
    FOREIGN KEY (tenant_id, login_id) REFERENCES logins (tenant_id, login_id) ON DELETE CASCADE
);
CREATE INDEX ON browser_tokens (login_id);

-- Single sessions at an identity provider that it has told us are over.
CREATE TABLE ended_sessions (
    tenant_id    text COLLATE "C" REFERENCES tenants,
    provider     text        NOT NULL,
    session_id   text        NOT NULL,
    principal_id text COLLATE "C" REFERENCES principals,
    ended_at     timestamptz NOT NULL,
    FOREIGN KEY (tenant_id, principal_id) REFERENCES principals (tenant_id, principal_id)
);
CREATE UNIQUE INDEX ON ended_sessions (session_id, provider, coalesce(tenant_id, ''));
CREATE INDEX ON ended_sessions (principal_id);

-- A tenant's row is also the lock under which its identities and hierarchy change.
CREATE TABLE epochs (
    tenant   text PRIMARY KEY, -- empty for the platform
    epoch    bigint      NOT NULL,
    began_at timestamptz NOT NULL
);
CREATE INDEX ON epochs (began_at);

CREATE TABLE signing_keys (
    key_id     text PRIMARY KEY,
    purpose    text        NOT NULL,
    private    text        NOT NULL, -- sealed
    public     bytea       NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    retired_at timestamptz
);
CREATE UNIQUE INDEX ON signing_keys (purpose) WHERE retired_at IS NULL;

-- Row-level security, behind the scope in every query. A transaction sees the tenant that
-- gpuaas.tenant names, all of them for '*', and none while that is unset.
CREATE FUNCTION within_wall(tenant_id text) RETURNS boolean LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('gpuaas.tenant', true), '') IN ('*', tenant_id), false);

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['organizations', 'projects', 'principals', 'memberships',
        'service_accounts', 'account_keys', 'logins', 'refresh_tokens', 'browser_tokens',
        'ended_sessions']
    LOOP
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', name);
        EXECUTE format('CREATE POLICY wall ON %I USING (within_wall(tenant_id))', name);
    END LOOP;
END $$;

-- The control loop works on every tenant at once, and sets no wall.
ALTER TABLE tenants ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY wall ON tenants
    USING (within_wall(id) OR coalesce(current_setting('gpuaas.tenant', true), '') = '');
