-- Unused where sites are kept as custom resources.
CREATE TABLE sites (
    site_id  text COLLATE "C" PRIMARY KEY,
    -- Never the same twice, even for a site that is deleted and made again.
    version  uuid  NOT NULL DEFAULT gen_random_uuid(),
    name     text  NOT NULL,
    provider text,
    fc_org   text  NOT NULL,
    status   jsonb NOT NULL
);
CREATE INDEX sites_by_provider ON sites (provider, site_id);
