-- Group 0 stays in 64 bits, 1 needs 128, 2 needs more, 3 mixes scales, 4 has special values, 5 one value and 6 none.
create table n as select i as id, i % 7 as g,
  case i % 7
    when 0 then round((i * 7919 % 2001 - 1000) / 100.0, 2)
    when 1 then 9000000000000000000 + i
    when 2 then 9e37 + i
    when 3 then round(i / 7.0, i % 5 * (i / 1500))
    when 4 then (array['Infinity', '1.5', '1e-45'])[1 + i % 3]::numeric
    when 5 then case i when 5 then 2.50 end
  end as exact,
  case when i % 7 < 5 or i = 5 then i * 7919 % 65536 - 32768 end::int2 as small,
  case when i % 7 < 5 or i = 5 then 9223372036854775807 - i::int8 * i * (i % 7) end as big,
  (array['0.25', '-0', '1e30', 'NaN', 'Infinity', null, null])[1 + i % 7]::float4 as single,
  (array['b', 'B', 'a', 'é', repeat('z', 9000), null])[1 + i % 6] as label
from generate_series(1, 6000) i;
analyze n;

--! batch BatchAggregate
select g, count(exact), sum(exact), avg(exact), trim_scale(min(exact)), trim_scale(max(exact)) from n group by g;
select g, sum(exact), avg(exact) from n where g in (0, 3, 5, 6) group by rollup (g);
select id / 10, sum(exact), avg(exact) from n where g < 4 group by 1;
select sum(exact), avg(exact), sum(big), avg(big), sum(small), avg(small) from n where g < 2;
select g, sum(case when id % 2 = 0 then exact else 0 end) from n group by g;
select g, var_pop(exact), var_samp(exact), stddev_pop(exact), stddev_samp(exact) from n group by g;
select g, var_pop(exact::numeric(60, 3)), stddev(exact::numeric(60, 3)) from n where g <> 4 group by g;
select stddev(nullif(exact, 'Infinity')::numeric(50, 45)), variance(coalesce(exact, 'NaN')::numeric(9, 2)) filter (where g > 4) from n where g between 4 and 6;
select variance(9e131071 + id) from n where id <= 5;
select g, variance(small), stddev(small), stddev(small::int4 * 60000), var_pop(big), stddev(big) from n group by g;
select id / 3, stddev(small), stddev((small / 1000.0)::numeric(9, 3)), stddev(small * 1000000::int8), stddev_pop(g / 7) from n group by 1;
select g, min(single), max(single), min(single::float8), avg(single), var_pop(single), stddev(single) from n group by g;
select g, sum(single), sum(single::float8) from n where g <> 2 group by g;
select g, min(label), md5(max(label)), min(label collate "en-x-icu"), min(label::char(3)), every(small > 0), bool_or(small > 0) from n group by g;
--! error 22003
select sum(3e38::float4 + single) from n where g = 0;
--! error 22003
select avg(1e200::float8 * small) from n;

-- Groups are kept across rescans, unless the input or an argument depends on the outer row.
select i, (select count(*) from (select sum(small) as total from n group by g offset 0) s where total > i * 9000) from generate_series(-3, 3) i;
select i, (select max(total) from (select sum(small + i) as total from n group by g) s) from generate_series(-3, 3) i;
select i, (select count(distinct g) from n where id < i having count(*) > 0) from generate_series(0, 6) i;

-- Aggregates that run through their own functions.
--! batch BatchAggregate
select g, bit_xor(id), sum(small * interval '1 s'), avg(small * interval '1 s'), max(array[small, g]), regr_count(id, small) from n group by g;
select g, cardinality(array_agg(label)), length(string_agg(label, ',')), length(json_agg(small)::text) from n group by rollup (g);
create aggregate folded(int) (sfunc = int4xor, stype = int, initcond = '5');
create function appended(anycompatiblearray, anycompatible) returns anycompatiblearray language plpgsql as $$
begin $1[coalesce(cardinality($1), 0) + 1] := $2; return $1; end $$;
create aggregate collect(anycompatible) (sfunc = appended, stype = anycompatiblearray, initcond = '{}');
create function stop_at_ten(text, text) returns text strict language sql as $$ select case when length($1) < 10 then $1 || 'x' end $$;
create aggregate until_ten(text) (sfunc = stop_at_ten, stype = text);
select id / 15, folded(small), cardinality(collect(label)), until_ten(left(label, 1)) is null from n group by 1;
select folded(small), collect(label), until_ten(label) from n where id < 0;
create aggregate joined(variadic "any") (sfunc = concat_ws, stype = text, initcond = '-');
select id, joined(variadic array[g, small]), joined(array[g, small]), joined(g, small) from n where id < 20 group by id;

set work_mem = '64kB';
select id % 2500, cardinality(array_agg(id)), bit_xor(id), count(distinct g), sum(exact) from n group by 1;
select id % 2500, g, sum(exact), stddev(small), length(max(label)), count(distinct small) from n group by cube (1, 2);

create role may_not_sum;
grant select on n to may_not_sum;
revoke execute on function sum(int2) from public;
set role may_not_sum;
--! error 42501
select g, sum(small) from n group by g;
reset role;
drop owned by may_not_sum;
drop role may_not_sum;
