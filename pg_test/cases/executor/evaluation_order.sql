-- Working a batch ahead must raise no error that PostgreSQL would not.
create table fraction as select i as id, 1000 - i as divisor, case when i = 1000 then 'none' else i::text end as digits
from generate_series(1, 3000) i;
create table listed as select i as id from generate_series(1, 999) i;
analyze;

select sum(case when divisor <> 0 then 1000 / divisor end) from fraction;
select sum(coalesce(nullif(id, 5), 1000 / divisor)) from fraction;
select 1000 / divisor, digits::int from fraction where id <> 1000;
select sum(1000 / divisor) filter (where divisor <> 0) from fraction;
select count(*) from fraction where case when digits ~ '^\d+$' then digits::int > 5 end;
select 1000 / divisor from fraction join listed using (id);
select sum(digits::int) from fraction where id in (select id from listed);
select divisor, 1000 / sum(divisor) from fraction group by 1 having sum(divisor) <> 0;
select count(*) from (select 1000 / divisor from fraction where id < 1001 limit 0) f;
--! error 22012
select 1000 / divisor from fraction;
--! error 22P02
select sum(digits::int) from fraction;

-- PostgreSQL finishes these before it tests a condition above them.
select * from (select divisor from fraction except select 0) f where 1000 / divisor > 1;
with f as (select f.* from fraction f join listed using (id))
select count(*) from f a join f b using (id) where 1000 / a.divisor > 1 and a.id > 990 and b.id > 990;
select (with f as materialized (select f.* from fraction f join listed x using (id) where x.id > l.id)
        select count(*) from f where 1000 / divisor > 1)
from listed l where id < 4;

-- A select list comes after a condition on a window function.
select 1000 / (place - 1) from (select dense_rank() over (order by divisor) as place from fraction) f where place <> 1;
select id, 1000 / divisor from (select *, lag(id) over (order by id) as before from fraction) f
where divisor <> 0 or before > 5000;
