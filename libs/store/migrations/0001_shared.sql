-- One row per event and consumer, deleted once that consumer has the event.
CREATE TABLE outbox (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    consumer text   NOT NULL,
    event    bytea  NOT NULL
);
CREATE INDEX outbox_by_consumer ON outbox (consumer, position);

CREATE TABLE first_answers (
    id          text PRIMARY KEY,
    fingerprint text NOT NULL,
    reply       text NOT NULL, -- sealed
    expires_at  timestamptz
);
CREATE INDEX first_answers_by_expiry ON first_answers (expires_at);

CREATE TABLE secrets (
    name  text PRIMARY KEY,
    value text NOT NULL -- sealed
);

-- Always empty. Each table that the control loop works on is created LIKE it.
CREATE TABLE record_template (
    id            text COLLATE "C" PRIMARY KEY,
    version       bigint      NOT NULL,
    resource      jsonb       NOT NULL,
    progress      jsonb       NOT NULL,
    origin        jsonb       NOT NULL,
    share         text,
    due_at        timestamptz,
    claim         text,
    claimed_until timestamptz NOT NULL DEFAULT 'epoch',
    nudges        bigint      NOT NULL DEFAULT 0,
    failures      integer     NOT NULL DEFAULT 0
);
CREATE INDEX ON record_template (due_at) WHERE due_at IS NOT NULL;
