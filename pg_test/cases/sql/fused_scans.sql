-- Aggregates over the same tables read them once.
create table sale (shop int, day int, item int, price numeric, note text);
insert into sale
select i % 20, i % 100, nullif(i % 37, 0), case when i % 100 < 50 then 1.0 else 1.00 end * (i % 3), md5(i::text)
from generate_series(1, 120000) i;
create table shop (id int primary key, zone int);
insert into shop select i, i % 10 from generate_series(0, 19) i;
vacuum analyze;

--! batch CTE fused
select (select count(*) from sale where day < 10), (select avg(price) from sale where day > 90), (select sum(item) from sale where day > 100);

-- The same keys. Shops 10 to 19 sell nothing on the first days.
--! batch CTE fused
select * from (select shop, sum(price), count(item) from sale where day < 10 group by 1) early
full join (select shop, sum(price), max(note) from sale where day > 85 group by 1) late using (shop);
--! batch CTE fused
select * from (select item, sum(price) as total from sale join shop s on s.id = shop where zone > 1 group by 1) each
where total > (select avg(total) from (select item, sum(price) as total from sale join shop s on s.id = shop where zone > 1 group by 1) each);
-- Equal keys that are written differently.
select price::text, count(*) from sale where day < 50 group by price
union all select price::text, count(*) from sale where day >= 50 group by price;

-- Other keys over the same rows.
--! batch CTE fused
select item, sum(price) from sale join shop s on s.id = shop where zone = 3 and note like '%a%b%' group by 1
having sum(price) > (select sum(price) / 38 from sale join shop s on s.id = shop where zone = 3 and note like '%a%b%');

-- What can fail is only computed for those who ask.
select case when (select count(*) from sale where day = 5) > 0 then 1 else (select sum(1 / day) from sale where day < 5) end;
select case when (select count(*) from sale where day = 5) > 0 then 1 else (select count(*) from sale where 1 / day > 0) end;

-- A subquery that runs for each row stays with the leader, once it reads the shared pass.
--! batch CTE fused
select count(*) from sale
where day < 2 and item <> all (select count(*) % 7 from sale where day < 10 group by shop)
  and item <> all (select max(item) from sale where day > 85 group by shop);
