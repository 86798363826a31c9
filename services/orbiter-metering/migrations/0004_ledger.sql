CREATE TABLE rate_cards (
    name           text COLLATE "C" PRIMARY KEY,
    -- Null for list prices.
    tenant_id      text,
    currency       text        NOT NULL,
    effective_from timestamptz NOT NULL,
    effective_to   timestamptz CHECK (effective_to > effective_from),
    rates          jsonb       NOT NULL, -- [{flavor, meter, price}]
    commitments    jsonb       NOT NULL  -- [{flavor, nodes, price}]
);

-- Node time that is credited back.
CREATE TABLE outages (
    tenant_id text             NOT NULL,
    node_id   text COLLATE "C" NOT NULL,
    starts_at timestamptz      NOT NULL,
    ends_at   timestamptz      NOT NULL CHECK (ends_at > starts_at),
    reason    text             NOT NULL,
    PRIMARY KEY (tenant_id, node_id, starts_at)
);

-- A statement closes its month and all before it. Its lines are that month's entries.
CREATE TABLE statements (
    tenant_id text             NOT NULL,
    period    text COLLATE "C" NOT NULL, -- 2026-03
    currency  text             NOT NULL,
    ends_at   timestamptz      NOT NULL,
    closed_at timestamptz      NOT NULL CHECK (closed_at >= ends_at),
    PRIMARY KEY (tenant_id, period)
);

-- Closed time about which something new is known, until the ledger has been amended.
CREATE TABLE late_news (
    tenant_id text        NOT NULL,
    since     timestamptz NOT NULL
);

CREATE TABLE entries (
    entry_id      text COLLATE "C" PRIMARY KEY,
    tenant_id     text             NOT NULL,
    period        text COLLATE "C" NOT NULL,
    kind          text             NOT NULL,
    project_id    text,
    currency      text             NOT NULL,
    -- What it adds to the tenant's debt.
    amount        numeric          NOT NULL,
    -- How the amount came about. All null for a top-up or a correction.
    meter         text,
    flavor        text,
    rate_card     text REFERENCES rate_cards,
    committed     boolean,
    price         numeric,
    list_price    numeric,
    -- In the meter's smallest unit, such as GPU-milliseconds.
    count         numeric          NOT NULL,
    amends_period text COLLATE "C" CHECK (amends_period <= period),
    amends_entry  text REFERENCES entries,
    reference     text,
    reason        text             NOT NULL,
    posted_at     timestamptz      NOT NULL,
    posted_by     text,
    UNIQUE (tenant_id, kind, reference)
);
CREATE INDEX entries_by_period ON entries (tenant_id, period);
CREATE INDEX entries_by_card ON entries (rate_card);

-- An entry's postings and charges are written before it. It checks them, and seals them.
CREATE TABLE postings (
    entry_id text COLLATE "C" NOT NULL REFERENCES entries DEFERRABLE INITIALLY DEFERRED,
    account  text             NOT NULL,
    -- Positive for a debit.
    amount   numeric          NOT NULL,
    PRIMARY KEY (entry_id, account)
);

-- Each resource's part in an entry. There is no foreign key, which would be checked row by row.
CREATE TABLE charges (
    entry_id    text COLLATE "C" NOT NULL,
    position    bigint           NOT NULL,
    resource_id text             NOT NULL,
    labels      jsonb            NOT NULL,
    starts_at   timestamptz      NOT NULL,
    ends_at     timestamptz      NOT NULL,
    count       numeric          NOT NULL,
    PRIMARY KEY (entry_id, position)
);

CREATE FUNCTION check_entry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM statements WHERE tenant_id = NEW.tenant_id AND period >= NEW.period) THEN
        RAISE EXCEPTION '% is closed', NEW.period;
    END IF;
    IF (SELECT sum(amount) = 0 AND sum(amount) FILTER (WHERE account = 'RECEIVABLE') = NEW.amount
        FROM postings WHERE entry_id = NEW.entry_id) IS NOT TRUE THEN
        RAISE EXCEPTION 'the postings of entry % do not balance', NEW.entry_id;
    END IF;
    IF NEW.count <> (SELECT coalesce(sum(count), 0) FROM charges WHERE entry_id = NEW.entry_id) THEN
        RAISE EXCEPTION 'the charges of entry % do not add up to it', NEW.entry_id;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER checked BEFORE INSERT ON entries FOR EACH ROW EXECUTE FUNCTION check_entry();

CREATE FUNCTION check_unsealed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM entries WHERE entry_id = ANY (ARRAY(SELECT DISTINCT entry_id FROM added))) THEN
        RAISE EXCEPTION 'nothing can be added to a posted entry';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER sealed AFTER INSERT ON postings REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION check_unsealed();
CREATE TRIGGER sealed AFTER INSERT ON charges REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION check_unsealed();

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;
END $$;

DO $$
DECLARE name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['statements', 'entries', 'postings', 'charges', 'outages'] LOOP
        EXECUTE format('CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %I
                        FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()', name);
        -- Otherwise a session that calls itself a replica would skip it.
        EXECUTE format('ALTER TABLE %I ENABLE ALWAYS TRIGGER append_only', name);
    END LOOP;
END $$;
