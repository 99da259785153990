-- A hash join tells the scans on its probe side which keys it holds.
create table parcel (id int, depot smallint, tag bigint, code char(8), label text, sent date, weight int) with (fillfactor = 90);
insert into parcel
select i, nullif(i % 5000, 7), hashint8(i % 9000)::bigint << 20, 'c' || i % 700, 'label ' || i % 900, date '2020-01-01' + i / 40, i % 10
from generate_series(1, 60000) i;
create table wanted (id bigint, depot int, tag bigint, code char(12), label varchar, sent date);
insert into wanted select id, depot, tag, code, label, sent from parcel where id in (7, 100, 31000, 59999);
insert into wanted values (1::bigint << 40, 65536 + 101, 0, '', '', 'infinity'), (null, null, null, null, null, null);
analyze parcel, wanted;
set enable_nestloop = off;
set enable_mergejoin = off;

--! batch Runtime Filter
select p.id from parcel p join wanted using (depot);
--! batch Runtime Filter
select p.id from parcel p join wanted using (tag);
--! batch Runtime Filter
select count(*) from parcel p join wanted using (code);
--! batch Runtime Filter
select count(*) from parcel p join wanted using (label);
select p.id from parcel p join wanted w on w.depot is not distinct from p.depot;
select p.id from parcel p join wanted w using (sent) join wanted v on v.depot = p.depot;

-- With few keys and an index, only the pages that hold them are read.
create index on parcel (depot) where weight = 1;
create index on parcel (depot desc, id);
create index on parcel (id);
create index on parcel (sent);
update parcel set weight = weight + 100 where id % 100 = 0;
vacuum parcel;
update parcel set weight = weight + 100 where id % 10000 = 100;
update parcel set depot = 100 where id = 5;
delete from parcel where id = 15100;
set random_page_cost = 1000;

--! batch Runtime Filter
select p.ctid, p.id, p.weight from parcel p join wanted using (depot);
--! batch Runtime Filter
select p.id, p.weight from parcel p where id in (select id from wanted);
--! batch Runtime Filter
select count(*), sum(weight) from parcel p join wanted using (sent);
select count(*), sum(weight) from parcel p join generate_series(1, 120) g on g = p.depot;

-- The same for keys that are passed by reference.
create table pass as
  select md5(i::text)::uuid as token, ('holder ' || i)::varchar as holder, ('c' || i)::char(9) as code, i / 8.0 as fare, i / 4.0::float8 as ratio
  from generate_series(1, 40000) i;
create table lost as select token, holder::text, code::char(12), round(fare, 5) as fare, ratio::float4 from pass where fare in (1, 2.125, 4000);
insert into lost select * from lost union all select null, 'holder 9 ', null, null, null;
create index on pass (token);
create index on pass (holder collate "C");
create index on pass (code);
vacuum analyze pass, lost;

--! batch token (index lookup
select p.holder from pass p join lost using (token);
--! batch holder (index lookup
select p.token from pass p join lost l on l.holder = p.holder;
--! batch code (index lookup
select p.token from pass p join lost using (code);
select p.token from pass p join lost l on l.holder::bpchar = p.holder::bpchar;
--! batch Runtime Filter
select p.token from pass p join lost using (fare);
--! batch Runtime Filter
select p.token from pass p join lost l on l.ratio = p.ratio;

-- Where a key comes from a lookup, its filter stands between that loop and the next.
reset random_page_cost;
create table few as select i as depot from generate_series(1, 12) i;
analyze few;
--! batch BatchProject
select count(*) from few where depot in (
  select p.depot from generate_series(1, 2000) g,
    lateral (select depot from parcel where id = g * 10 offset 0) p,
    lateral (select from parcel where id = p.depot offset 0) again);
