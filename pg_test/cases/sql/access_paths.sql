create table item (id int primary key, shelf int, code text, state char, tags int[], place point, added date, padding text);
insert into item
select i, i % 2000, 'Code' || i, case when i % 1000 = 0 then 'x' else 'o' end, array[i % 3000], point(i % 211, i / 211),
       date '2000-01-01' + i / 10, repeat('.', 100)
from generate_series(1, 40000) i;
create index item_shelf on item (shelf);
create index item_code on item (lower(code));
create index item_rare on item (code) where state = 'x';
create index item_tags on item using gin (tags);
create index item_place on item using gist (place);
create index item_added on item using brin (added) with (pages_per_range = 4);
create table wanted (id int);
insert into wanted values (5), (77), (null), (77), (90000);
vacuum analyze;

--! plan item_pkey
select code from item where id = 77;
--! plan item_pkey
select code from item where id in (3, 5, 8);
--! plan Index Only Scan
select count(*) from item where shelf between 5 and 9;
--! plan item_code
select id from item where lower(code) = 'code123';
--! plan item_rare
select code from item where state = 'x';
--! plan BitmapOr
select code from item where shelf = 7 or id = 9;
--! plan item_tags
select id from item where tags @> array[17];
--! plan item_place
select id from item where place <@ box '(1,1),(3,3)';
--! plan item_place
select id from item order by place <-> point(10.1, 10.3) limit 3;
--! plan item_added
select count(*) from item where added = '2003-01-01';
--! plan item_pkey
select code from item order by id desc limit 3;
--! plan item_shelf
select min(shelf), max(shelf) from item;
--! plan item_pkey
select w.id, i.code from wanted w left join item i using (id);
--! plan item_shelf
select id, (select max(code) from item i where i.shelf = w.id) from wanted w;
--! plan item_pkey
select code from item where id = (select min(id) from wanted);
select count(*) from item tablesample bernoulli (10) repeatable (1) join wanted w on w.id = shelf;

-- An index that only one leaf has.
create table stock (id int, year int, padding text) partition by list (year);
create table stock_old partition of stock for values in (1);
create table stock_new partition of stock for values in (2);
insert into stock select id, case when id < 50 then 2 else 1 end, padding from item;
create index stock_old_id on stock_old (id);
analyze stock;
--! plan stock_old_id
select id, year from stock where id in (7, 7000);

-- The greatest value for each outer row is one step into an index.
create table reading (meter int, taken int);
insert into reading select i % 8, nullif(i, 800) from generate_series(1, 80000) i;
create index on reading (meter, taken);
vacuum analyze reading;
--! plan Index Only Scan Backward
select id, (select max(taken) from reading where meter = id) from generate_series(1, 9) id;

-- No sort key is computed for a row that a subquery rejects, and an index still gives its order under such a condition.
select id from item where id < 20 and (id in (select id from wanted) or shelf < 0) order by 1 / (id - 7), id limit 1;
select id from item where id < 20 and (id in (select id from wanted) or shelf < 0) order by id, 1 / (id - 7) limit 1;
--! plan item_code
select code from item where id not in (select id from wanted where id > 0) or shelf < 0 order by lower(code) limit 3;

-- An incremental sort cannot drop the keys that nobody wants.
--! plan Incremental Sort
select id from item order by shelf, code limit 30;
