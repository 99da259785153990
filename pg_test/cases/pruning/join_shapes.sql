\i library

--! reads loan 1
select count(*) from loan where day between '2024-02-03' and '2024-02-20';
--! reads loan 1
select count(*) from loan where day = to_date('2024-05-05', 'YYYY-MM-DD');
--! reads loan 1
select count(*) from loan where day = (select max(day) from calendar where holiday is not null);

--! reads loan 2
select count(*) from loan join calendar using (day) where holiday = 'spring';
--! reads loan 3
select sum(fee) from loan where day in (select day from calendar where quarter = 2);
--! reads loan 1
select sum(fee) from loan l where exists (select from calendar c where c.day = l.day and holiday = 'winter');
--! reads loan 1
select c.day, count(l.id) from calendar c left join loan l using (day) where month = 6 group by 1;
--! reads loan 1
--! since 16
select day from calendar c where month = 6 and not exists (select from loan l where l.day = c.day and l.days = 1);
--! reads loan 2
select l.id from loan l join calendar c on l.day between c.day - 3 and c.day where holiday = 'spring' and month = 4;
--! reads loan 1
select count(*) from loan l join calendar c on l.day = c.day + 10 where holiday = 'spring';

-- Static pruning and several selectors combine.
--! reads loan 1
select count(*) from loan l join calendar c using (day) where holiday = 'spring' and l.day >= '2024-04-01';
--! reads loan 1
select count(*) from loan l join calendar a using (day) join calendar b using (day) where a.holiday = 'spring' and b.quarter = 1;

-- Through other operators.
--! reads loan 1
select genre, count(*) from loan l join book k on k.id = l.book_id join calendar c using (day) where month = 7 group by 1;
--! reads loan 1
select * from (select day, sum(fee) from loan group by day) l join calendar using (day) where month = 7;
--! reads loan 1
select * from (select day, id, rank() over (partition by day order by id) from loan) l join calendar using (day) where month = 7;
--! reads loan 2
select count(*) from (select day from loan where days < 5 union all select day from loan where fee > 9) l join calendar using (day) where month = 7;

set enable_nestloop = off;
--! plan PartitionSelector
select count(*) from loan join calendar using (day) where month = 7;
set pg_cascades.partition_selection = off;
--! no-plan PartitionSelector
select count(*) from loan join calendar using (day) where month = 7;
reset pg_cascades.partition_selection;
reset enable_nestloop;

-- Indexes of a partitioned table stay usable.
create index on loan (day, id);
create index on loan (id);
--! plan Index
select id from loan where day is not null order by day, id limit 5;
--! plan Index
select day from loan order by id desc limit 5;
select min(day), max(day) from loan;
set enable_hashjoin = off;
set enable_mergejoin = off;
--! reads loan 2
select l.id from calendar c join loan l using (day) where holiday = 'spring';
