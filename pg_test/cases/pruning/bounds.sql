-- Every comparison with every value around every bound, as a constant, as a parameter and from a build row.
create table grid (a int, b int) partition by range (a, b);
create table grid_1 partition of grid for values from (minvalue, minvalue) to (1, minvalue);
create table grid_2 partition of grid for values from (1, minvalue) to (1, 2);
create table grid_3 partition of grid for values from (1, 3) to (1, maxvalue);
create table grid_4 partition of grid for values from (2, 1) to (3, 2) partition by list (b);
create table grid_4_1 partition of grid_4 for values in (1, 3);
create table grid_4_2 partition of grid_4 for values in (2);
create table grid_4_rest partition of grid_4 default partition by hash (a, b);
create table grid_4_rest_0 partition of grid_4_rest for values with (modulus 2, remainder 0);
create table grid_4_rest_1 partition of grid_4_rest for values with (modulus 4, remainder 1);
create table grid_4_rest_3 partition of grid_4_rest for values with (modulus 4, remainder 3);
create table grid_5 partition of grid for values from (3, maxvalue) to (maxvalue, maxvalue);
create table grid_rest partition of grid default partition by list (a);
create table grid_rest_1 partition of grid_rest for values in (1, null);
create table grid_rest_rest partition of grid_rest default;
create table probe as select nullif(x, 5) as x, nullif(y, 5)::bigint as y from generate_series(0, 5) x, generate_series(0, 5) y;
insert into grid select x, y from probe, generate_series(1, 5);
create table flat as select * from grid;
analyze grid, probe;

-- The judge is a plain copy: PostgreSQL 18 itself loses the default partition for "a = 2 and b <= 0".
create function miscounts(condition text) returns table (x int, y bigint, counts bigint[])
language plpgsql set max_parallel_workers_per_gather = 0 as $$
declare
  constants text;
begin
  for x, y in select * from probe where current_setting('pg_cascades.enable')::bool loop
    constants := format(condition, quote_nullable(x) || '::int', quote_nullable(y) || '::bigint');
    execute format('select array[(select count(*) from flat where %1$s), (select count(*) from grid where %1$s),
                                 (select count(*) from grid where %2$s),
                                 (select count(*) from grid, probe where x is not distinct from $1 and y is not distinct from $2 and (%3$s))]',
                   constants, format(condition, '(select $1)', '(select $2)'), format(condition, 'x', 'y'))
      into counts using x, y;
    if counts[1] <> any (counts) then
      return next;
    end if;
  end loop;
end $$;

--! empty
select * from unnest('{<,<=,=,>=,>,<>,is not distinct from}'::text[]) o, miscounts('a = %s and b ' || o || ' %s');
--! empty
select * from unnest('{<,<=,>=,>,<>,is not distinct from}'::text[]) o, miscounts('a ' || o || ' %s and b is not distinct from %s');
--! empty
select * from unnest(array['a between %s and %s', '(a = %s and b is null) or (a > 2 and b = %s)',
                           'a = any (array[%s, 3]) and b <> all (array[%s, 0])', 'a::bigint > %s and b::numeric = %s']) c, miscounts(c);

-- Casts and truncations around a time key, in zones whose clocks change within it.
create table moment (at timestamptz) partition by range (at);
create table calendar_day (day date) partition by range (day);
do $$
begin
  for i in 0 .. 59 loop
    execute format('create table moment_%s partition of moment for values from (%L) to (%L)', i,
                   timestamptz '2010-10-28 00:00+00' + i * interval '5 hours', timestamptz '2010-10-28 05:00+00' + i * interval '5 hours');
    execute format('create table calendar_day_%s partition of calendar_day for values from (%L) to (%L)', i,
                   date '2010-09-20' + i * 2, date '2010-09-22' + i * 2);
  end loop;
end $$;
insert into moment select timestamptz '2010-10-28 00:00+00' + i * interval '10 minutes' from generate_series(0, 1799) i;
insert into calendar_day select date '2010-09-20' + i from generate_series(0, 119) i;

create function sweep_time(source text, subject text) returns table (zone text, operator text, day date, matches bigint)
language plpgsql set timezone = 'UTC' set max_parallel_workers_per_gather = 0 as $$
begin
  foreach zone in array '{America/St_Johns,America/Havana,Europe/Berlin}'::text[] loop
    perform set_config('timezone', zone, true);
    foreach operator in array '{<,=,>}'::text[] loop
      foreach day in array '{2010-10-01,2010-10-31,2010-11-01,2010-11-07,2010-11-08,infinity}'::date[] loop
        execute format('select count(*) from %s where %s %s (select $1)', source, subject, operator) into matches using day;
        return next;
      end loop;
    end loop;
  end loop;
end $$;

select u, s.* from unnest('{hour,day,week,month}'::text[]) u, sweep_time('moment', format('date_trunc(%L, at)', u)) s;
select u, s.* from unnest('{week,month,quarter,year}'::text[]) u, sweep_time('calendar_day', format('date_trunc(%L, day)::date', u)) s;
select * from sweep_time('moment', 'at::date');
select * from sweep_time('moment', 'at::timestamp');
