create table wide as select i as id, nullif(i % 5000, 3) as key, md5((i % 5000)::text) as label from generate_series(1, 12000) i;
create table narrow as select i as id, nullif(i * 2 % 7000, 4) as key, md5((i * 2 % 7000)::text) as label from generate_series(1, 4000) i;
-- One key holds most rows of each of these.
create table heavy as select i as id, case when i % 9 > 0 then 7 else nullif(i, 9) end as key, md5(i::text) as label from generate_series(1, 2400) i;
create table lighter as select i as id, case when i % 2 > 0 then 7 else nullif(i, 2) end as key, md5(i::text) as label from generate_series(1, 1500) i;
analyze;
set enable_mergejoin = off;
set enable_nestloop = off;

--! batch BatchHashJoin
select count(*), sum(a.id::int8 * b.id) from wide a join narrow b on a.key = b.key;
select count(*), sum(a.id), sum(b.id), count(b.label) from wide a left join narrow b on a.key = b.key;
select count(*), sum(a.id), sum(b.id), count(a.label) from wide a right join narrow b on a.key = b.key;
select count(*), sum(a.id), sum(b.id), count(a.label || b.label) from wide a full join narrow b on a.key = b.key;
select count(*), sum(id) from wide a where exists (select from narrow b where a.key = b.key);
select count(*), sum(id) from wide a where not exists (select from narrow b where a.key = b.key);
select count(*), sum(id) from narrow b where exists (select from wide a where a.key = b.key);
select count(*), sum(id) from narrow b where not exists (select from wide a where a.key = b.key);

-- Without a key.
select count(*), sum(b.id) from narrow a left join lighter b on b.id < 20 and a.id between b.id and b.key;

select count(*), sum(a.id::int8 * b.id) from narrow a join lighter b on a.id between b.id and b.id + b.key where b.id < 150;
select count(*), sum(a.id) from narrow a where not exists (select from lighter b where b.id < 6 and a.id < b.id * b.key);
select count(*), sum(b.id) from lighter b where b.id < 90 and exists (select from narrow a where a.key % 50 > b.id);

-- The build side is kept across rescans unless it, or its key, depends on the outer row.
select i, (select count(*) from wide a right join narrow b using (key) where a.id % 3 is distinct from i) from generate_series(0, 2) i;
select i, (select count(b.id) from wide a full join narrow b on a.key = b.key + i) from generate_series(0, 2) i;
select i, (select count(*) from wide a join narrow b using (key) where b.id <= i * 100) from generate_series(0, 2) i;

set work_mem = '64kB';
set hash_mem_multiplier = 1;
select count(*), sum(a.id::int8 * b.id) from wide a join narrow b on a.label = b.label;
select count(*), sum(a.id), sum(b.id), count(b.label) from wide a left join narrow b on a.label = b.label;
select count(*), sum(a.id), sum(b.id), count(a.label) from wide a right join narrow b on a.label = b.label;
select count(*), sum(a.id), sum(b.id), count(a.label || b.label) from wide a full join narrow b on a.label = b.label;
select count(*), sum(id) from wide a where exists (select from narrow b where a.label = b.label);
select count(*), sum(id) from wide a where not exists (select from narrow b where a.label = b.label);
select count(*), sum(id) from narrow b where exists (select from wide a where a.label = b.label);
select count(*), sum(id) from narrow b where not exists (select from wide a where a.label = b.label);

select count(*), sum(a.id::int8 * b.id) from heavy a join lighter b on a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label;
select count(*), sum(a.id), sum(b.id), count(b.label) from heavy a left join lighter b on a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label;
select count(*), sum(a.id), sum(b.id), count(a.label) from heavy a right join lighter b on a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label;
select count(*), sum(a.id), sum(b.id), count(a.label || b.label) from heavy a full join lighter b on a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label;
select count(*), sum(id) from heavy a where exists (select from lighter b where a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label);
select count(*), sum(id) from heavy a where not exists (select from lighter b where a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label);
select count(*), sum(id) from lighter b where exists (select from heavy a where a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label);
select count(*), sum(id) from lighter b where not exists (select from heavy a where a.key = b.key and (a.id - b.id) % 1000 = 18 and a.label < b.label);

-- Without a probe row, nothing is built. A rescan may have some.
--! empty
--! batch Custom Scan (TableScan) on narrow b (never executed)
select a.id, b.id from wide a left join narrow b on a.key = b.key where a.label || '' <> md5((a.id % 5000)::text);
select n, (select count(b.id) from wide a left join narrow b on a.key = b.key where a.id % 3 = n and random() < 2)
from unnest(array[7, 1, 8, 2]) n;
