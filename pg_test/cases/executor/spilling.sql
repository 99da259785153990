create table fact as select i as id, i % 9000 as key, md5(i::text) as label, (i % 1000 / 4.0)::numeric(9, 2) as amount from generate_series(1, 20000) i;
create table skewed as select case when i % 10 > 0 then 7 else nullif(i, 50) end as key, md5(i::text) as label from generate_series(1, 12000) i;
analyze;
-- The planner believes that this one holds a single row.
create table surprise as select 0 as key, '' as label;
analyze surprise;
insert into surprise select id, label from fact;
set work_mem = '64kB';
set hash_mem_multiplier = 1;
set enable_mergejoin = off;
set enable_nestloop = off;

select count(*), max(a.label || b.label) from fact a join fact b using (key);
select count(*), count(f.id), max(s.label) from fact f right join skewed s using (key);
select count(*), count(f.id), count(s.label) from fact f full join skewed s using (key);
select count(*), max(label) from fact f where exists (select from skewed s where s.key = f.key and s.label > f.label);
select count(*), max(label) from skewed s where not exists (select from fact f where f.key = s.key and f.label < s.label);
select count(*), sum(amount) from fact join surprise using (label);
select key, count(*), sum(amount), avg(amount), min(label) from fact group by key;
select label, count(*) from surprise group by label having label < '1';
select key % 3, count(distinct label), sum(distinct amount) from fact group by 1;
select key, amount, count(*) from fact group by rollup (key, amount) having sum(id) % 7 = 0;
select key, string_agg(label, '' order by id), stddev(amount) from fact group by key;
select id from fact order by label;
select id from fact order by amount, label limit 9000;
