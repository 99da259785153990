create table vehicle (id int, gone int, wheels int);
alter table vehicle drop column gone;
create table bicycle (gears int, check (wheels = 2)) inherits (vehicle);
create table lorry (payload int, wheels int check (wheels >= 4), id int);
alter table lorry inherit vehicle;
create table tandem () inherits (bicycle);
create unique index on vehicle (id);
insert into vehicle values (1, 3), (2, null);
insert into bicycle values (1, 2, 21), (3, 2, 7), (6, null, 1);
insert into lorry values (900, 6, 4), (100, 4, 1);
insert into tandem values (5, 2, 3);
analyze;

select tableoid::regclass, * from vehicle;
select * from only vehicle;
select v from vehicle v where wheels > 2;
select id from vehicle where wheels is null;
select * from bicycle b join vehicle v using (id);
select * from vehicle order by id, wheels limit 4;
select min(id), max(id) from vehicle;

-- The parent's unique index says nothing about the whole tree.
select distinct id from vehicle;
select l.payload from lorry l left join vehicle v on v.id = l.id;
select id, count(*) from vehicle group by id;

-- Nor does a constraint that is not inherited, or not validated.
alter table vehicle add constraint few check (id < 3) no inherit;
select id from vehicle where id > 3;
--! since 18
alter table vehicle add constraint known not null wheels not valid;
select id from only vehicle where wheels is null;

-- A partitioned table has no rows of its own, even if it names an access method.
create table shell (id int) partition by list (id);
create table kernel partition of shell default;
insert into shell values (1);
--! since 17
alter table shell set access method heap;
select count(*) from only shell;
