-- Every certificate that the service has issued.
CREATE TABLE certificates (
    serial         text PRIMARY KEY, -- hexadecimal
    identity       text        NOT NULL,
    requested_by   text        NOT NULL,
    correlation_id text        NOT NULL,
    issued_at      timestamptz NOT NULL DEFAULT now(),
    not_after      timestamptz NOT NULL
);
CREATE INDEX certificates_by_identity ON certificates (identity);
