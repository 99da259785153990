-- OFFSET 0 keeps each subquery correlated, so that its join runs again with another parameter.
\i library
set enable_nestloop = off;
set enable_mergejoin = off;

-- The build side changes.
select id, (select count(*) from loan l join calendar c using (day) where c.month = b.id offset 0) from branch b;
select id, (select count(l.id) from calendar c left join loan l using (day) where c.month = b.id * 2 offset 0) from branch b;
select id, (select count(*) from loan where day in (select day from calendar where month = b.id % 3 offset 0)) from branch b;

-- Only the probe side changes, so the hash table and its partition set are kept.
select id, (select count(*) from (select * from loan where days = b.id offset 0) l join calendar c using (day) where month = 5) from branch b;

-- Both change, and a parameter prunes too.
select id, (select sum(fee) from loan l join calendar c using (day) where quarter = b.id % 4 and l.day > date '2024-01-01' + b.id * 30 offset 0) from branch b;

-- The scan is abandoned early.
select id, exists (select from loan l join calendar c using (day) where c.month = b.id + 8 offset 0) from branch b;

-- A node that keeps rows lies between the scan and the join.
select id, (select sum(n) from (select day, count(*) n from loan group by day) l join calendar c using (day) where c.month = b.id offset 0) from branch b;
select id, (select sum(n) from (select day, rank() over (partition by day order by id) n from loan) l join calendar c using (day) where c.month = b.id offset 0) from branch b;
select id, (select count(*) from calendar c join (book k join loan l on l.book_id = k.id) using (day) where c.month = b.id offset 0) from branch b;

with recursive trip (day, step) as (
  select date '2024-01-10', 0 union select l.day + 45, step + 1 from trip t join loan l using (day) where step < 9)
select * from trip;
