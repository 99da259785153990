-- Sorts, windows and shared CTEs over many batches, whose NUMERIC columns change form from one batch to the next.
create table reading as
select i as id, i / 2500 as large, i / 7 as small, nullif(i % 50, 3) as step,
  case when i % 11 = 0 then null when i < 4000 then (i % 97 * 0.25) when i < 6000 then round(i / 7.0, i % 4)
       when i = 9000 then 'NaN' else i % 89 * 1e36 end as amount,
  repeat('x', i % 3 * 60) || i % 211 as label, ('c' || i % 13)::char(6) as code, md5(i::text)::uuid as tag,
  case i % 9 when 0 then 'NaN' when 1 then '-0' when 2 then 0 else i % 31 - 15.5 end::float8 as ratio
from generate_series(1, 10000) i;
analyze reading;

--! batch BatchSort
select id, amount from reading order by amount desc nulls last, id;
select id from reading order by label, code desc, step nulls first, id;
select id from reading order by ratio desc, tag;
select id from reading order by tag;
select id, amount from reading order by amount nulls first, id desc limit 1200;
select id, label from reading order by large desc, label desc, id limit 5 offset 3;
select id from reading order by tag desc limit 1;
select l, (select id from (select id from reading where large = l order by label, id limit 2) s order by id desc limit 1)
from generate_series(0, 4) l;

--! batch BatchWindow
select id, rank() over w, dense_rank() over w, sum(amount) over w, count(amount) over w from reading
window w as (partition by large order by step);
select id, avg(amount) over w, sum(step) over w, avg(step) over w, max(step) over w, count(*) over w from reading
window w as (partition by small);
select id, sum(amount) over w, min(amount) over w, max(amount) over w, row_number() over w from reading
window w as (partition by code order by id rows unbounded preceding);
select id, sum(id::bigint) over (), rank() over (order by amount), count(*) over (partition by ratio order by label) from reading;
select l, (select max(total) from (select sum(id) over (partition by small) total from reading where large = l) s)
from generate_series(0, 5) l;

-- The sort drops rows beyond the wanted ranks, but not their ties.
select * from (select id, n, rank() over (partition by code order by step) r from reading, generate_series(1, 4) n) s where r < 90;
select * from (select label, row_number() over (partition by large order by label) r from reading, generate_series(1, 4)) s where r <= 3;
select * from (select id, dense_rank() over (partition by code order by step) r from reading, generate_series(1, 4)) s where r <= 2;

--! batch BatchCteScan
with r as materialized (select * from reading) select a.id, a.amount, b.label from r a join r b on a.id = b.small;
select l, (with r as materialized (select * from reading where large = l) select sum(a.id) from r a join r b using (small))
from generate_series(0, 5) l;

-- The same, beyond work_mem.
set work_mem = '512kB';
select id, amount from reading order by amount desc, label, id;
select large, label from reading order by large, label;
select * from (select id, rank() over (partition by small order by label) r from reading) s where r <= 5;
set work_mem = '64kB';
select id, label from reading, generate_series(1, 8) n order by label, id;
select id, amount from reading order by label, amount, id;
select id, label from reading order by label, id limit 3000;
select id, label, sum(amount) over (partition by large), rank() over (partition by large order by code) from reading;
with r as materialized (select * from reading) select a.id, a.amount, b.label from r a join r b on a.id = b.small;
