-- A music catalogue whose keys are skewed and whose columns depend on each other, within tables and across joins.
SELECT setseed(0.5);

CREATE TABLE country (id int PRIMARY KEY, code text NOT NULL, continent text NOT NULL);
INSERT INTO country SELECT n, 'C' || n, 'continent ' || n / 25 FROM generate_series(1, 150) n;
CREATE TABLE role (id int PRIMARY KEY, name text NOT NULL);
INSERT INTO role SELECT n, (ARRAY['vocals', 'guitar', 'drums', 'producer', 'mixing', 'conductor', 'lyrics', 'sitar'])[n]
FROM generate_series(1, 8) n;
CREATE TABLE tag (id int PRIMARY KEY, name text NOT NULL);
INSERT INTO tag SELECT n, 'tag ' || n FROM generate_series(1, 50000) n;

CREATE TABLE publisher (id int PRIMARY KEY, name text NOT NULL, country int NOT NULL);
INSERT INTO publisher
SELECT n, md5('b' || n) || CASE WHEN n < 40 THEN ' Group' ELSE ' Records' END, 1 + floor(150 * power(n / 60001.0, 2))
FROM generate_series(1, 60000) n;

CREATE TABLE artist (id int PRIMARY KEY, name text NOT NULL, country int NOT NULL, language text NOT NULL, born int);
INSERT INTO artist
SELECT n, initcap(substr(md5('a' || n), 1, 14)), country, 'L' || country / 2,
       CASE WHEN n % 3 > 0 THEN 1930 + n / 9000 + n % 10 END
FROM (SELECT n, 1 + floor(150 * power(random(), 4))::int FROM generate_series(1, 600000) n) made (n, country);

CREATE TABLE album (id int PRIMARY KEY, title text NOT NULL, artist int NOT NULL, year int, medium text NOT NULL);
INSERT INTO album
SELECT n, substr(md5('r' || n), 1, 20) || CASE WHEN year > 2005 AND n % 9 = 0 THEN ' (Remastered)' ELSE '' END,
       1 + floor(600000 * power(random(), 3)), year,
       CASE WHEN year < 1985 THEN 'vinyl' WHEN year < 2008 THEN 'disc' ELSE 'stream' END
FROM (SELECT n, 2025 - floor(70 * power(random(), 2))::int FROM generate_series(1, 500000) n) made (n, year);

CREATE TABLE credit (album int NOT NULL, artist int NOT NULL, role int NOT NULL, note text);
INSERT INTO credit
SELECT 1 + floor(500000 * power(place, 2)), 1 + floor(600000 * power(random(), 2 + 2 * (1 - place))), role,
       CASE WHEN role = 4 THEN '(executive)' WHEN n % 40 = 0 THEN '(uncredited)' END
FROM (SELECT n, random(), 1 + floor(8 * power(random(), 3))::int FROM generate_series(1, 5000000) n) made (n, place, role);

CREATE TABLE album_tag (album int NOT NULL, tag int NOT NULL);
INSERT INTO album_tag
SELECT 1 + floor(500000 * power(n / 1500001.0, 2)), 1 + floor(50000 * power(random(), 6)) FROM generate_series(1, 1500000) n;

CREATE TABLE edition (album int NOT NULL, publisher int NOT NULL, country int NOT NULL, note text);
INSERT INTO edition
SELECT 1 + floor(500000 * power(random(), 2)), publisher, 1 + floor(150 * power(publisher / 60001.0, 2)),
       CASE WHEN publisher < 40 THEN 'worldwide' WHEN n % 5 = 0 THEN 'limited, ' || 1950 + n % 70 END
FROM (SELECT n, 1 + floor(60000 * power(random(), 5))::int FROM generate_series(1, 1000000) n) made (n, publisher);

CREATE TABLE fact (album int NOT NULL, kind text NOT NULL, value text NOT NULL);
INSERT INTO fact
SELECT id, kind, CASE kind WHEN 'genre' THEN 'genre ' || (year / 5 + id % 3) % 20 WHEN 'rating' THEN (id % 10)::text
                           WHEN 'chart' THEN (id / 50)::text ELSE md5(id || kind) END
FROM album, unnest(ARRAY['genre', 'rating', 'barcode', 'review', 'chart']) kind
WHERE kind <> 'chart' OR id < 5000;

CREATE INDEX ON album (artist);
CREATE INDEX ON credit (album);
CREATE INDEX ON credit (artist);
CREATE INDEX ON album_tag (album);
CREATE INDEX ON album_tag (tag);
CREATE INDEX ON edition (album);
CREATE INDEX ON edition (publisher);
CREATE INDEX ON fact (album);
VACUUM ANALYZE;
