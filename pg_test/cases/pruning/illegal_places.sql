-- In each of these, reading only the partitions that match the calendar would change the answer.
\i library

select count(*), count(c.day) from loan l left join calendar c on c.day = l.day and month = 7;
select count(*), count(l.id) from loan l full join (select day from calendar where month = 7) c using (day);
select count(*) from loan l where not exists (select from calendar c where c.day = l.day and month = 7);
select count(*) from loan where day not in (select day from calendar where month = 7);
select count(*) from loan where day in (select day from calendar where month = 7) or days = 1;
select count(*) from loan l join calendar c on (c.day = l.day or l.id = 1) where month = 7;
select count(*) from (select day from loan order by id limit 500) l join calendar using (day) where month = 7;
select count(*) from (select distinct on (book_id) day from loan order by book_id, id) l join calendar using (day) where month = 1;
select sum(n) from (select day, row_number() over (order by id) n from loan) l join calendar using (day) where month = 7;
select count(*) from (select max(day) as day from loan group by book_id) l join calendar using (day) where quarter = 4;
select sum(n) from (select day, count(*) n from loan group by rollup (day)) l
join calendar c on c.day = coalesce(l.day, '2024-07-01') where month = 7;
select count(*) from (select coalesce(l.day, '2024-07-01') as day from book k left join loan l on l.id = k.id) l
join calendar using (day) where month = 7;
with l as materialized (select * from loan)
select count(*), (select count(*) from l) from l join calendar using (day) where month = 7;
select count(*) from loan a join loan b on b.id = a.id + 1 join calendar c on c.day = a.day where month = 7;

-- A volatile key is evaluated once a row: a second call would give another day.
create sequence turn minvalue 0 maxvalue 1 cycle;
select count(*) from loan l
join (select day + 100 * nextval('turn')::int as day from (select day from calendar where holiday = 'spring' order by day) c) c using (day);
