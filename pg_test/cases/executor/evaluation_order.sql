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

-- A harmless condition can fail once the column that it tests is spelled out.
create view parsed as select digits::int as number from fraction join listed using (id);
with p as (table parsed) select * from p a, p b where a.number = 5 and b.number = 6;
with p as (table parsed) select * from p a join p b using (number) join listed on id = number where id % 100 = 0;
with p as (select number, count(*) from parsed group by 1)
select * from p a, p b where a.number < 500 and b.number = a.number + 1 and b.number < 600;
select * from (table parsed except select 3) p where number < 15;
select * from listed join (select distinct number from parsed) p on number = id where id in (3, 4);
select * from listed join (select number from parsed group by 1) p on number = id where id < 5;

-- The rows that an outer join adds never meet the select list of its nullable side.
select * from fraction left join (select id, id = 1000 / coalesce(id, 0) from listed) l using (id);
select * from fraction
left join (select id, id + (select 1000 / count(*) from generate_series(1, 2) i where i <= id) from listed) l using (id)
where id between 990 and 1010;

-- PostgreSQL runs these for one outer row at a time.
select * from listed l
where id % 99 = 1 and id not in (select 1000 / divisor from fraction f where abs(f.id * 2 - f.id) + 1 <= l.id);
select * from listed l where id % 99 = 1 and id not in (select id + 1 from fraction f where f.id = l.id and digits::int > 0);
select * from listed l where id % 99 = 1 and id in (select 1000 / divisor from fraction f where f.id = l.id order by 1);
select * from listed l
where id % 99 = 1 and exists (select from fraction f where f.id = l.id and digits::int > 0 union all select where false);
select * from listed l join lateral (select divisor from fraction f where f.id = l.id order by 1) f on 1000 / divisor > 1
where id % 99 = 1;
select * from listed l
left join lateral (select divisor from fraction f where f.id = l.id union all select 1) f on 1000 / divisor > 1
where id % 99 = 1;

-- A CTE makes only the rows that are asked for.
with c as materialized (select id, 1000 / divisor as ratio from fraction)
select case when id < 0 then (select sum(ratio) from c where c.id = l.id) end from listed l;
with c as materialized (select id, 1000 / divisor from fraction)
select count(*) from listed l where case when id > 0 then true else exists (select from c where c.id = l.id) end;
create view countdown as with recursive r(n) as (select 1 union all select n + 1 from r where 1 / (5000 - n) >= 0) table r;
select * from listed l, lateral (select n from countdown where n = l.id limit 1) c where id % 9 = 1;
select * from countdown, lateral (select count(*) from fraction where id = n) f limit 5;

-- A run-time filter that rests would leave half a group, and the join's other key would divide by its sum.
create table halves as select i % 50000 as id, 1 - i / 50000 as amount from generate_series(0, 99999) i;
create table most as select i as id, 1000::bigint as ratio from generate_series(0, 49999) i where i % 100 > 0;
analyze halves, most;
select count(*) from (select id, sum(amount) as total from halves group by 1) h
join most m on m.id = h.id and m.ratio = 1000 / total where m.id % 1 = 0;

-- A select list is computed only for the rows that its query has, whatever it reads.
create table two as select * from (values (999), (1001)) v (id);
select * from fraction f left join lateral (select 1000 / divisor + id from two where id = f.id limit 1) t on true;
select * from fraction f left join lateral (select 1000 / divisor + id from two where id = f.id order by id) t on true;
select * from fraction f, lateral (select 1000 / divisor as ratio from two where id = f.id limit 1) t where ratio > 0;
select * from (select digits::int, rank() over (partition by digits) from fraction join listed using (id)) f where digits < 5;
select * from (select distinct on (f.digits) digits::int as number from fraction f join listed using (id)) f where number < 5;
