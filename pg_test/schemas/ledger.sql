-- 9,600 entries whose amounts add up to 960,000. `entry_3` is partitioned again. There is no default partition,
-- because it would rule out a concurrent detach. Days from 400 on hold spare entries, which add up to nothing.
create table entry (id int not null, day int not null, account int not null, amount numeric(12, 2) not null)
partition by range (day);
create table entry_0 partition of entry for values from (0) to (100);
create table entry_1 partition of entry for values from (100) to (200);
create table entry_2 partition of entry for values from (200) to (300);
create table entry_3 partition of entry for values from (300) to (400) partition by list ((account % 2));
create table entry_3_even partition of entry_3 for values in (0);
create table entry_3_odd partition of entry_3 for values in (1);
insert into entry select i, i * 7 % 400, i % 50, 100 from generate_series(1, 9600) i;
create index on entry (id);

create table period (day int primary key, season int not null);
insert into period select day, day / 125 from generate_series(0, 499) day;
create table account (id int primary key, name text not null);
insert into account select i, 'account ' || i from generate_series(0, 49) i;
vacuum analyze;
