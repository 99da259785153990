create function add_ranges(parent text, variadic bounds text[]) returns void language plpgsql as $$
begin
  for i in 2..cardinality(bounds) loop
    execute format('create table %s_%s partition of %1$s for values from (%3$s) to (%s)', parent, i - 1, bounds[i - 1], bounds[i]);
  end loop;
end $$;
set enable_nestloop = off;
create table pick (label text, a int, b int);
insert into pick values ('one', 15, 1), ('two', 15, 2), ('two', 35, 2), ('edge', 10, 0), ('null', null, null), ('far', 999, 9);
create table source as select i as id, i % 50 as a, i % 7 as b from generate_series(1, 7000) i;
analyze;

create table by_range (id int, a int, b int) partition by range (a);
do $$ begin perform add_ranges('by_range', 'minvalue', '10', '20', '30', '40', '50'); end $$;
insert into by_range table source;
analyze by_range;
--! plan PartitionSelector
--! plan DynamicTableScan
--! batch PartitionSelector
--! reads by_range 1
select count(*) from by_range t join pick p on p.a = t.a where label = 'one';
--! reads by_range 2
select count(*) from by_range t join pick p on p.a = t.a where label = 'two';
--! reads by_range 1
select count(*) from by_range t join pick p on p.a = t.a where label = 'edge';
--! reads by_range 0
select count(*) from by_range t join pick p on p.a = t.a where label in ('null', 'far', 'absent');

create table by_list (id int, a int, b int) partition by list (a);
create table by_list_1 partition of by_list for values in (10, 15);
create table by_list_2 partition of by_list for values in (35, null);
create table by_list_3 partition of by_list for values in (1, 2, 3);
create table by_list_rest partition of by_list default;
insert into by_list table source union all values (0, null::int, 0), (0, 999, 0);
analyze by_list;
--! reads by_list 2
select count(*) from by_list t join pick p on p.a = t.a where label = 'two';
--! reads by_list 1
select count(*) from by_list t join pick p on p.a = t.a where label = 'far';
select count(*) from by_list t join pick p on p.a is not distinct from t.a where label = 'null';
select count(*) from by_list t join pick p on p.a <> t.a where label = 'two';
--! reads by_list 1
select count(*) from by_list where a is null;

create table by_hash (id int, a bigint, b int) partition by hash (a);
create table by_hash_1 partition of by_hash for values with (modulus 2, remainder 0);
create table by_hash_2 partition of by_hash for values with (modulus 4, remainder 1);
create table by_hash_3 partition of by_hash for values with (modulus 4, remainder 3);
insert into by_hash table source;
analyze by_hash;
--! reads by_hash 1
select count(*) from by_hash t join pick p on p.a = t.a where label = 'one';
select count(*) from by_hash t join pick p on p.a < t.a where label = 'one';

create table by_pair (id int, a int, b int) partition by range (a, b);
do $$ begin perform add_ranges('by_pair', '0, 0', '15, 2', '15, 5', '30, minvalue', 'maxvalue, maxvalue'); end $$;
insert into by_pair table source;
analyze by_pair;
--! reads by_pair 1
select count(*) from by_pair t join pick p on p.a = t.a and p.b = t.b where label = 'one';
--! reads by_pair 3
select count(*) from by_pair t join pick p on p.a = t.a where label = 'one';
select count(*) from by_pair t join pick p on p.b = t.b where label = 'one';

create table by_expression (id int, a int, b int) partition by range ((a + b));
do $$ begin perform add_ranges('by_expression', '0', '10', '20', '30', '60'); end $$;
insert into by_expression table source;
analyze by_expression;
--! reads by_expression 1
select count(*) from by_expression t join pick p on p.a = t.a + t.b where label = 'one';
select count(*) from by_expression t join pick p on p.a = t.a where label = 'one';

-- Two levels, with a middle table and a leaf whose columns lie in another order.
create table nested (id int, a int, b int) partition by range (a);
create table nested_low (b int, gone text, id int, a int) partition by list (b);
alter table nested_low drop column gone;
alter table nested attach partition nested_low for values from (0) to (20);
create table nested_low_1 (a int, b int, id int);
alter table nested_low attach partition nested_low_1 for values in (1);
create table nested_low_rest partition of nested_low default;
create table nested_high partition of nested for values from (20) to (50) partition by hash (b);
create table nested_high_1 partition of nested_high for values with (modulus 2, remainder 0);
create table nested_high_2 partition of nested_high for values with (modulus 2, remainder 1);
create table nested_empty partition of nested default partition by list (id);
insert into nested table source;
analyze nested;
--! reads nested 1
select t, t.id from nested t join pick p on p.a = t.a and p.b = t.b where label = 'one';
--! reads nested 2
select sum(id) from nested t join pick p on p.a = t.a where label = 'one';
--! reads nested 2
select sum(id) from nested t join pick p on p.b = t.b where label = 'one';
select count(*) from nested_empty t join pick p on p.a = t.id;

-- A key of a wider type, whose value does not fit the partition key.
create table wide_pick as select * from (values (15::bigint), (4294967331), (-4294967281)) v (a);
analyze wide_pick;
--! reads by_range 2
select count(*) from by_range t join wide_pick p on p.a = t.a;

-- Bounds in one collation say nothing about comparisons in another.
create table by_name (name text collate "C") partition by range (name);
do $$ begin perform add_ranges('by_name', 'minvalue', '''Z''', 'maxvalue'); end $$;
insert into by_name select chr(c) from generate_series(65, 122) c, generate_series(1, 50);
create collation any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create table name_pick as select 'b' as name;
analyze by_name, name_pick;
--! reads by_name 1
select count(*) from by_name t join name_pick p on p.name = t.name;
select count(*) from by_name t join name_pick p on p.name = t.name collate any_case;
select count(*) from by_name t join name_pick p on p.name > t.name collate "und-x-icu";
