-- A help desk as an application framework would lay it out: uuid and text keys, jsonb, NUMERIC without a scale,
-- wide rows, and a table that has never been vacuumed.
SELECT setseed(0.25);

CREATE TABLE tenant (slug text PRIMARY KEY, name text NOT NULL, tier text NOT NULL, settings jsonb NOT NULL);
INSERT INTO tenant
SELECT 'tenant-' || n, 'Company ' || md5(n::text), (ARRAY['free', 'free', 'growth', 'enterprise'])[1 + n % 4],
       jsonb_build_object('region', (ARRAY['eu', 'us', 'ap'])[1 + n % 3], 'sso', n % 9 = 0)
FROM generate_series(1, 400) n;

CREATE TABLE person (
    id uuid PRIMARY KEY, tenant text NOT NULL REFERENCES tenant, email varchar(200) NOT NULL UNIQUE, name text,
    role text NOT NULL, joined timestamptz NOT NULL, deleted_at timestamptz, profile jsonb
);
INSERT INTO person
SELECT md5('p' || n)::uuid, 'tenant-' || (1 + floor(400 * power(n / 80001.0, 3))), 'person' || n || '@example.com',
       initcap(substr(md5(n::text), 1, 12)), CASE WHEN n % 20 = 0 THEN 'agent' ELSE 'customer' END,
       timestamptz '2023-01-01' + random() * interval '700 days',
       CASE WHEN n % 31 = 0 THEN timestamptz '2025-01-01' END,
       jsonb_build_object('lang', (ARRAY['en', 'en', 'de', 'fr', 'ja'])[1 + n % 5], 'score', n % 100)
FROM generate_series(1, 80000) n;

CREATE TABLE ticket (
    id bigint PRIMARY KEY, public_id uuid NOT NULL UNIQUE, tenant text NOT NULL REFERENCES tenant,
    requester uuid NOT NULL REFERENCES person, assignee uuid REFERENCES person, status text NOT NULL,
    priority smallint NOT NULL, subject text NOT NULL, body text, opened timestamptz NOT NULL, closed timestamptz,
    fields jsonb NOT NULL, satisfaction numeric
);
INSERT INTO ticket
SELECT n, md5('t' || n)::uuid, 'tenant-' || (1 + floor(400 * power(who / 80001.0, 3))), md5('p' || who)::uuid,
       CASE WHEN n % 11 > 0 THEN md5('p' || (who / 20 * 20 + 20))::uuid END,
       CASE WHEN n > 296000 THEN 'open' WHEN n % 97 = 0 THEN 'pending' ELSE 'closed' END, n % 4,
       (ARRAY['Cannot log in', 'Invoice question', 'Feature request', 'Outage'])[1 + n % 4] || ' #' || n,
       repeat(md5(n::text) || ' ', 4 + n % 24), opened,
       CASE WHEN n <= 296000 THEN opened + power(random(), 4) * interval '20 days' END,
       jsonb_build_object('channel', (ARRAY['mail', 'chat', 'phone'])[1 + n % 3], 'vip', n % 400 = 0, 'seats', n % 50),
       CASE WHEN n % 3 = 0 THEN round((random() * 5)::numeric, n % 4) END
FROM (SELECT n, 1 + floor(random() * 79979)::int, timestamptz '2024-01-01' + n * interval '3 min'
      FROM generate_series(1, 300000) n) made (n, who, opened);

CREATE TABLE label (id int PRIMARY KEY, name text NOT NULL UNIQUE);
INSERT INTO label SELECT n, 'label-' || n FROM generate_series(1, 200) n;
CREATE TABLE ticket_label (ticket bigint REFERENCES ticket, label int REFERENCES label, PRIMARY KEY (ticket, label));
INSERT INTO ticket_label
SELECT DISTINCT n, 1 + floor(200 * power(random(), 3)) FROM generate_series(1, 300000) n, generate_series(1, n % 4);

CREATE TABLE invoice (
    number text PRIMARY KEY, tenant text NOT NULL REFERENCES tenant, issued date NOT NULL, amount numeric NOT NULL,
    currency char(3) NOT NULL, paid date
);
INSERT INTO invoice
SELECT 'INV-' || n, 'tenant-' || (1 + n % 400), date '2023-01-01' + n / 120, round((random() * 9000)::numeric, n % 5),
       (ARRAY['EUR', 'USD', 'JPY'])[1 + n % 3], CASE WHEN n % 13 > 0 THEN date '2023-01-01' + n / 120 + n % 40 END
FROM generate_series(1, 100000) n;

CREATE TABLE reply (
    id uuid PRIMARY KEY, ticket bigint NOT NULL, author uuid NOT NULL, sent timestamptz NOT NULL,
    is_public boolean NOT NULL, minutes numeric, body text
) WITH (autovacuum_enabled = off);
INSERT INTO reply
SELECT md5(id || '/' || n)::uuid, id, CASE WHEN n % 2 = 0 THEN coalesce(assignee, requester) ELSE requester END,
       opened + n * interval '47 min', n % 5 > 0, round((random() * 30)::numeric, 1), md5(n || subject)
FROM ticket, generate_series(1, 1 + id % 6) n;
UPDATE reply SET body = body || ' (edited)' WHERE ticket % 10 = 0;

CREATE INDEX ON person (tenant, joined);
CREATE INDEX ON person (lower(email));
CREATE INDEX ON ticket (tenant, opened);
CREATE INDEX ON ticket (opened);
CREATE INDEX ON ticket (requester);
CREATE INDEX ON ticket (assignee);
CREATE INDEX ON ticket (priority, opened) WHERE status = 'open';
CREATE INDEX ON ticket USING gin (fields jsonb_path_ops);
CREATE INDEX ON ticket_label (label);
CREATE INDEX ON invoice (tenant, issued);
CREATE INDEX ON reply (ticket, sent);
CREATE INDEX ON reply (author);
VACUUM ANALYZE tenant, person, ticket, label, ticket_label, invoice;
ANALYZE reply;
