-- The roots and the intermediate, in one row that every replica reads.
CREATE TABLE authority (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Rises with each change here and with each revocation.
    version   bigint NOT NULL,
    hierarchy jsonb  NOT NULL
);

-- A first certificate and all its renewals. Ending the row ends them all, and no more can join.
CREATE TABLE lineages (
    lineage_id  text PRIMARY KEY,
    kind        text        NOT NULL,
    holder      text        NOT NULL,
    -- For a site: where its record is kept.
    site_store  text,
    began_at    timestamptz NOT NULL DEFAULT now(),
    ended_at    timestamptz,
    ending      text CHECK (ending IN ('REVOKED', 'LEASE_ENDED')),
    reason      text,
    CHECK ((ended_at IS NULL) = (ending IS NULL))
);
CREATE INDEX lineages_by_holder ON lineages (holder);
CREATE INDEX lineages_revoked ON lineages (lineage_id) WHERE ending = 'REVOKED';
CREATE INDEX lineages_of_sites ON lineages (site_store) WHERE site_store IS NOT NULL AND ending IS NULL;

CREATE TABLE certificates (
    certificate_id text COLLATE "C" PRIMARY KEY, -- SHA-256 fingerprint
    lineage_id     text        NOT NULL REFERENCES lineages,
    -- A digest of its key and its holder.
    binding        text        NOT NULL,
    serial         text        NOT NULL,
    issuer         text        NOT NULL,
    -- Kept where a repeated request must get the same one.
    chain          text,
    -- Whether an outside issuer would still have to be told of its revocation.
    is_outside     boolean     NOT NULL,
    requested_by   text        NOT NULL,
    correlation_id text        NOT NULL,
    recorded_at    timestamptz NOT NULL DEFAULT clock_timestamp(),
    not_after      timestamptz NOT NULL
);
CREATE INDEX certificates_by_lineage ON certificates (lineage_id, recorded_at);
CREATE INDEX certificates_by_expiry ON certificates (not_after);
CREATE INDEX certificates_by_binding ON certificates (binding);

-- Keys that never count for their holder again. A site may bring its old key to a new OTP.
CREATE VIEW revoked_bindings AS
SELECT binding FROM certificates JOIN lineages USING (lineage_id)
WHERE ending = 'REVOKED' AND kind <> 'SITE';

CREATE VIEW inventory AS
SELECT c.*, l.kind, l.holder, l.ended_at, l.reason,
       coalesce(l.ending, CASE WHEN c.not_after < now() THEN 'EXPIRED' ELSE 'VALID' END) AS state
FROM certificates c JOIN lineages l USING (lineage_id);

-- What each holder is presumably using.
CREATE VIEW latest_certificates AS
SELECT DISTINCT ON (kind, holder) * FROM inventory WHERE ended_at IS NULL
ORDER BY kind, holder, recorded_at DESC;
