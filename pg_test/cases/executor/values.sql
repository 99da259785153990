-- Edge values of each type that has kernels, as operands, group keys, join keys and sort keys.
create table number (id serial, v numeric);
insert into number (v) values (0), (0.5), (-1.25), (7.000), (1e-20), (999999999999999999), (9223372036854775808), (1e40),
  (-99999999999999999999999999999999999.999), ('NaN'), ('Infinity'), ('-Infinity'), (null);
create table price (id serial, v numeric(18, 4));
insert into price (v) values (0), (0.0001), (-3.5), (99999999999999.9999), (-99999999999999.9999), ('NaN'), (null);
create table whole (id serial, small smallint, medium int, big bigint);
insert into whole (small, medium, big) values (0, 0, 0), (-1, -1, -1), (7, -7, 7), (32767, 2147483647, 9223372036854775807),
  (-32768, -2147483648, -9223372036854775808), (null, null, null);
create table inexact (id serial, single real, double float8);
insert into inexact (single, double) values (0, '-0'), ('-0', 0), (0.1, 0.1), (1.5, 1.5), ('NaN', 'NaN'), ('Infinity', '-Infinity'), (3e38, 1e308), (null, null);
create table word (id serial, free text, padded char(4), bounded varchar(4));
insert into word (free, padded, bounded) select w, w, w from unnest(array['', ' ', 'a', 'a ', 'A', 'ab', 'a%', 'é', 'añb', E'a\t', null]) w;
create table moment (id serial, day date, local timestamp, absolute timestamptz);
insert into moment (day, local, absolute) select m::date, m::timestamp, m::timestamptz
from unnest(array['2024-02-29', '2024-02-29 23:59:59.999999', '1999-12-31 12:00', '0001-01-01 BC', 'infinity', '-infinity', null]) m;
analyze;

select a.id, b.id, a.v + b.v, a.v - b.v, a.v * b.v, a.v < b.v, a.v = b.v, a.v / nullif(b.v, 0) from number a, number b;
select a.id, b.id, a.v + b.v, a.v * b.v * a.v, a.v * (1 - b.v), a.v >= b.v from price a, price b;
select id, -v, abs(v), round(v, 2), v::float8, case when v > 0 then v else 0 end, coalesce(v, 1.5), v > 0.00005 from price;
select sum(v), avg(v), min(v), max(v) from number where v between -1e50 and 1e50;
select sum(v), avg(v), min(v), max(v) from number;
select id % 2, sum(v), sum(v * v), sum(case when id = 3 then v else 0 end) from price, generate_series(1, 2000) group by 1;
select a.id, b.id from number a join (select id, v + 0.000 as v from number) b using (v);
select count(*) from (select v from number union all select v * 1.00 from number) n group by v;
select id from number order by v desc, id;
--! error 22003
select (v * 10)::numeric(18, 4) from price;

select sum(small), sum(medium), sum(big), avg(small), avg(medium), avg(big) from whole, generate_series(1, 3) where id <> 5;
select id, medium / 2, medium % 3, big % -1, small + medium::bigint, small < big, medium::numeric, big::float8 from whole;
select a.id, b.id from whole a join whole b on a.small = b.big;
select a.id, b.id from whole a join whole b on a.big = b.big;
--! error 22003
select medium + 1 from whole;
--! error 22003
select -small from whole;
--! error 22003
select big / -1 from whole;
--! error 22003
select big::int from whole;
--! error 22012
select 1 / medium from whole;

select a.id, b.id, a.single = b.double, a.double < b.double, a.single >= b.single from inexact a, inexact b;
select a.id, b.id from inexact a join inexact b on a.single = b.double;
select count(*) from inexact group by double;
select max(double), min(double), max(single) from inexact;
select id from inexact order by double, id;
--! error 22003
select double * 10 from inexact;

select a.id, b.id, a.free < b.free, a.padded = b.padded, a.padded < b.padded, a.padded = b.bounded, a.free like b.free from word a, word b;
select id, free like 'a_', padded like 'a', padded like 'a%', free like '%\%', free like 'a_b', free ilike 'a', padded in ('a', 'é'),
       free not in ('a', null), substr(free, 2, 1), length(padded), padded || free from word;
select a.id, b.id from word a join word b on a.padded = b.padded;
select padded, count(*) from word group by 1;
select id from word order by padded, id;
select id from word order by free collate "und-x-icu", id;
create collation any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
select count(*) from word group by free collate any_case;
select a.id, b.id from word a join word b on a.free = b.free collate any_case;

set timezone = 'Asia/Kathmandu';
select a.id, b.id, a.day < b.local, a.day = b.absolute, a.local <= b.absolute from moment a, moment b;
select id, day + 1, local::date, absolute::date, extract(year from day), extract(month from local), date_trunc('month', local) from moment;
select a.id, b.id from moment a join moment b on a.day = b.local;
--! error 22008
select day - date '2000-01-01' from moment;
