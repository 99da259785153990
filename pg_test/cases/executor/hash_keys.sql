-- Each column holds values that are equal but look different, or that differ but nearly share a key code.
create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create table k as select i as id,
  (array[0, 1, -1, 32767, -32768, null])[1 + i % 6]::int2 as small,
  (array[0, 1, -1, 32767, 1073741823, 1073741824, -1073741824, -2147483648, null])[1 + i % 9]::int4 as medium,
  (array[0, -1, 4294967297, 2305843009213693951, 2305843009213693952, -2305843009213693952, -9223372036854775808, -9223372036854775807, 9223372036854775807, 1, null])[1 + i % 11]::int8 as big,
  (array['1', '1.0', '1.' || repeat('0', 60), '0', '0.00', '10', '0.1', '1e30', '1' || repeat('0', 30) || '.000', '1e50', '1e-50', 'NaN', 'Infinity', '-Infinity', '36028797018963968', '36028797018963968.0', null])[1 + i % 17]::numeric as exact,
  (array['0', '-0', 'NaN', '0.5', '0.1', 'Infinity', null])[1 + i % 7]::float4 as single,
  (array['0', '-0', 'NaN', '-NaN', '0.5', '0.1', 'Infinity', null])[1 + i % 8]::float8 as double,
  (array['', ' ', 'a', 'a ', 'A', 'abc', 'abcd', 'abcdefg', 'abcdefgh', 'abcdefgi', 'é', repeat('long ', 3000), null])[1 + i % 13] as label,
  (array['', 'a', 'a  ', 'abcdefg', 'abcdefg  ', 'abcdefgh', 'abcdefgh ', null])[1 + i % 8]::bpchar as padded,
  (array['1 day', '24 hours', '1 month', '30 days', null])[1 + i % 5]::interval as span,
  (array['infinity', '-infinity', '2000-01-01', '1999-12-31', null])[1 + i % 5]::timestamp as moment,
  md5((i % 7)::text)::uuid as token,
  array[i % 2, nullif(i % 3, 0)] as list
from generate_series(1, 700) i;
analyze k;

--! batch BatchAggregate
select min(id), count(*) from k group by small, medium;
select min(id), count(*) from k group by big;
select min(id), count(*) from k group by big, medium, small;
select min(id), count(*) from k group by exact;
select min(id), count(*) from k group by single, double;
select min(id), count(*) from k group by label;
select min(id), count(*) from k group by label, padded;
select min(id), count(*) from k group by label collate caseless;
select min(id), count(*) from k group by span, moment, token, list;
select count(distinct exact), count(distinct double), count(distinct label), count(distinct padded), count(distinct span) from k;

set enable_mergejoin = off;
set enable_nestloop = off;
--! batch BatchHashJoin
select a.id, sum(b.id) from k a join k b on a.small = b.big group by 1;
select a.id, sum(b.id) from k a join k b on a.big = b.big group by 1;
select a.id, sum(b.id) from k a join k b on a.medium = b.big and a.small = b.medium group by 1;
select a.id, sum(b.id) from k a join k b using (exact) group by 1;
select a.id, sum(b.id) from k a join k b on a.exact = b.small group by 1;
select a.id, sum(b.id) from k a join k b on a.single = b.double group by 1;
select a.id, sum(b.id) from k a join k b using (label) group by 1;
select a.id, sum(b.id) from k a join k b on a.label = b.label collate caseless group by 1;
select a.id, sum(b.id) from k a join k b on a.label::name = b.label group by 1;
select a.id, sum(b.id) from k a join k b using (padded) group by 1;
select a.id, sum(b.id) from k a join k b using (span, moment, token, list) group by 1;
select count(*) from (select big, label, exact from k intersect select big, label, exact from k where id % 2 = 0) both_sides;

-- Different values with one hash: PostgreSQL's hash of a NUMERIC ignores its sign, also inside an array.
select count(*), sum(size) from (select count(*) as size from k group by array[id % 5 - 2.0, id % 7 - 3.0]) sizes;
select count(*) from k a join k b on array[a.id - 350.0] = array[b.id - 350.0];
