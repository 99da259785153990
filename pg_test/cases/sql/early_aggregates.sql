-- Aggregates that start below joins, or in the branches of a union.
create table shop (id int primary key, name text, zone int);
insert into shop select i, nullif('shop ' || i % 30, 'shop 7'), i % 4 from generate_series(1, 60) i;
create table visit (shop int, day int, spent numeric(8, 2), items int);
insert into visit select nullif(i % 45, 44), i % 7, nullif(i % 13, 0) * 1.25, nullif(i % 5, 0) from generate_series(1, 30000) i;
create table review (shop int, stars int);
insert into review select i % 50, i % 6 from generate_series(1, 300) i;
vacuum analyze;

--! batch Group Key: v.shop
select s.name, sum(v.spent), avg(v.items), count(*), min(v.day) from visit v join shop s on s.id = v.shop group by 1;
--! batch Group Key: v.shop
select count(*), sum(v.items) from visit v join review r on r.shop = v.shop;
select count(*), sum(v.items) from visit v join review r on r.shop = v.shop and r.stars > 9;
--! batch Group Key: v.shop
select s.name, count(*) from visit v left join shop s on s.id = v.shop and s.zone > 0 group by rollup (1);
select count(*), max(v.spent) from visit v where not exists (select from review r where r.shop = v.shop and r.stars > v.day);
select s.name, count(*), count(v.items) from visit v full join shop s on s.id = v.shop group by 1;

-- Where each early group is a final one, the join needs no aggregate above it.
--! batch Group Key: v.shop
--! no-plan Group Key: s.id
select s.id, s.name, sum(v.spent), count(*) from visit v join shop s on s.id = v.shop group by s.id order by 3 desc, 1 limit 5;
select v.shop, v.day, s.name, avg(v.items) from visit v left join shop s on s.id = v.shop and s.zone = 1 group by 1, 2, 3;
select s.id, count(*) from visit v left join shop s on s.id = v.shop and s.zone = 1 group by 1;
select s.id, v.day / 2, count(*) from visit v join shop s on s.id = v.shop group by 1, 2;
select s.id, count(*) from visit v join shop s on s.id = v.shop and s.zone < v.day group by 1;
select v.shop, count(*) from visit v join review r on r.shop = v.shop group by 1;
select s.id, count(*) from visit v join shop s on s.id = v.shop group by rollup (1);

-- On the nullable side, only calls that skip a row of NULLs may start early.
--! batch Group Key: v.shop
select s.id, count(v.day), sum(v.spent * 2), avg(v.items) from shop s left join visit v on v.shop = s.id group by 1;
select s.id, count(*), sum(v.items) from shop s left join visit v on v.shop = s.id group by 1;
select s.id, sum(coalesce(v.items, 5)) from shop s left join visit v on v.shop = s.id group by 1;
select s.id, count(v.items), sum((select 2)) from shop s left join visit v on v.shop = s.id group by 1;
select s.id, count(*) filter (where v.day is null) from shop s left join visit v on v.shop = s.id group by 1;
select s.zone, v.day, sum(v.items) from shop s left join visit v on v.shop = s.id where v.day is distinct from 3 group by 1, 2;

--! batch Group Key: v.shop
select kind, name, sum(amount), count(*) from (
  select 'visit' as kind, s.name, v.items as amount from visit v join shop s on s.id = v.shop
  union all select 'review', s.name, r.stars from review r join shop s on s.id = r.shop
  union all select 'none', name, zone from shop where zone > 9) all_of_them
group by 1, 2;
select count(*), sum(amount), avg(amount) from (
  select v.items as amount from visit v join review r on r.shop = v.shop
  union all select zone from shop where zone > 9) all_of_them;
select s.name from visit v join shop s on s.id = v.shop intersect select s.name from review r join shop s on s.id = r.shop + 20;
select s.name from visit v join shop s on s.id = v.shop except all select s.name from review r join shop s on s.id = r.shop;

-- Few groups pass the HAVING, so looking each sorted row up would never reach the limit.
create table receipt as select i as id, i * 7919 % 10007 as total from generate_series(1, 20000) i;
create table line as select 1 + i % 20000 as receipt, i % 7 as items from generate_series(1, 80000) i;
alter table receipt add primary key (id);
create index on line (receipt);
analyze receipt, line;
--! no-plan Nested Loop Semi
select id, total from receipt where id in (select receipt from line group by 1 having sum(items) > 17) order by 2, 1 limit 5;
