-- rare_tag_credits
SELECT min(p.name), min(a.title) FROM tag t, album_tag at, album a, credit c, artist p WHERE t.name = 'tag 30000' AND at.tag = t.id AND a.id = at.album AND c.album = a.id AND p.id = c.artist;
-- common_tag_credits
SELECT min(p.name), min(a.title), count(*) FROM tag t, album_tag at, album a, credit c, artist p WHERE t.name = 'tag 2' AND at.tag = t.id AND a.id = at.album AND c.album = a.id AND p.id = c.artist AND a.year > 2020;
-- charted_editions
SELECT min(a.title), min(b.name) FROM fact f, album a, edition e, publisher b, country n WHERE f.kind = 'chart' AND f.album = a.id AND e.album = a.id AND b.id = e.publisher AND n.id = b.country AND n.code = 'C3' AND e.note LIKE 'limited%';
-- name_prefix
SELECT min(a.title), count(*) FROM artist p, credit c, album a, role r WHERE p.name LIKE 'Abc%' AND c.artist = p.id AND a.id = c.album AND r.id = c.role AND r.name = 'drums';
-- name_infix
SELECT min(a.title), min(t.name) FROM artist p, credit c, album a, album_tag at, tag t WHERE p.name LIKE '%a1b2%' AND c.artist = p.id AND a.id = c.album AND at.album = a.id AND t.id = at.tag;
-- dependent_columns
SELECT r.name, count(*) FROM artist p, credit c, role r WHERE p.country = 20 AND p.language = 'L10' AND c.artist = p.id AND r.id = c.role GROUP BY 1 ORDER BY 1;
-- dependent_ranges
SELECT n.continent, count(*) FROM album a, edition e, country n WHERE a.medium = 'vinyl' AND a.year < 1970 AND e.album = a.id AND n.id = e.country GROUP BY 1 ORDER BY 1;
-- exclusive_columns
SELECT count(*), min(p.name) FROM album a, credit c, artist p WHERE a.medium = 'stream' AND a.year < 2000 AND c.album = a.id AND p.id = c.artist;
-- two_facts
SELECT min(a.title), count(*) FROM fact g, fact r, album a, edition e WHERE g.kind = 'genre' AND g.value = 'genre 3' AND r.kind = 'rating' AND r.value > '7' AND g.album = a.id AND r.album = a.id AND e.album = a.id AND e.note = 'worldwide';
-- producers_of_groups
SELECT min(p.name), min(a.title) FROM publisher b, edition e, album a, credit c, role r, artist p WHERE b.name LIKE '% Group' AND e.publisher = b.id AND a.id = e.album AND a.title LIKE '%(Remastered)' AND c.album = a.id AND c.note = '(executive)' AND r.id = c.role AND r.name = 'producer' AND p.id = c.artist AND p.born > 1990;
-- ten_tables
SELECT min(p.name), min(a.title), min(b.name) FROM tag t, album_tag at, album a, fact f, edition e, publisher b, country n, credit c, role r, artist p WHERE t.name IN ('tag 100', 'tag 200', 'tag 300') AND at.tag = t.id AND a.id = at.album AND f.album = a.id AND f.kind = 'genre' AND f.value IN ('genre 4', 'genre 5') AND e.album = a.id AND b.id = e.publisher AND n.id = b.country AND n.continent = 'continent 0' AND c.album = a.id AND r.id = c.role AND r.name = 'guitar' AND p.id = c.artist AND p.language = 'L0' AND a.year BETWEEN 2010 AND 2024;
-- collaborators
SELECT count(DISTINCT other.artist) FROM artist p, credit own, credit other WHERE p.name LIKE 'Fe1%' AND own.artist = p.id AND other.album = own.album AND other.role = 6;
-- one_busy_artist
SELECT t.name, count(*) FROM credit c, album_tag at, tag t WHERE c.artist = 3 AND at.album = c.album AND t.id = at.tag GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;
-- same_country
SELECT n.continent, count(*) FROM album a, artist p, edition e, country n WHERE p.id = a.artist AND e.album = a.id AND e.country = p.country AND n.id = p.country GROUP BY 1 ORDER BY 1;
-- many_to_many
SELECT count(*) FROM album_tag at, edition e, fact f WHERE e.album = at.album AND f.album = at.album AND f.kind = 'rating' AND f.value = '9';
-- without_producer
SELECT count(*) FROM album a WHERE a.year = 1999 AND a.medium = 'disc' AND NOT EXISTS (SELECT FROM credit c WHERE c.album = a.id AND c.role = 4);
-- busiest
SELECT p.name, count(*) FROM credit c JOIN artist p ON p.id = c.artist GROUP BY p.id ORDER BY 2 DESC, 1 LIMIT 20;
-- above_own_average
SELECT count(*) FROM album a WHERE a.medium = 'vinyl' AND a.year > (SELECT avg(b.year) FROM album b WHERE b.artist = a.artist);
-- optional_details
SELECT a.id, f.value, count(e.album) FROM album a LEFT JOIN fact f ON f.album = a.id AND f.kind = 'chart' LEFT JOIN edition e ON e.album = a.id WHERE a.title LIKE 'abc%' GROUP BY 1, 2 ORDER BY 1, 2;
-- shared_tags
SELECT min(other.title), count(*) FROM album own, album_tag x, album_tag y, album other, tag t WHERE own.title LIKE 'ab1%' AND x.album = own.id AND y.tag = x.tag AND t.id = x.tag AND t.name LIKE 'tag 4___' AND other.id = y.album AND other.year = own.year;
