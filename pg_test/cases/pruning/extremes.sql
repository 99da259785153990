-- The least and greatest values of a range key are in the first and last partitions that hold a row.
create table visit (day int, room int, guests int) partition by range (day);
create table visit_empty partition of visit for values from (0) to (10);
create table visit_1 partition of visit for values from (10) to (20) partition by list (room);
create table visit_1_a partition of visit_1 for values in (0);
create table visit_1_b partition of visit_1 default;
do $$ begin
  for i in 2 .. 9 loop
    execute format('create table visit_%s partition of visit for values from (%s) to (%s)', i, i * 10, i * 10 + 10);
  end loop;
end $$;
create table visit_rest partition of visit default;
insert into visit select 11 + i % 75, (11 + i % 75) % 2, i % 75 + i % 2 from generate_series(1, 6000) i;
insert into visit values (null, 0, 0), (-5, 7, 1), (200, 8, 1);
analyze visit;

--! reads visit 4
select min(day) from visit where room < 2;
--! reads visit 3
select max(day) from visit where room < 2;
--! reads visit 6
select min(day), max(day) from visit;
select min(day), max(day) from visit where guests between 30 and 31;
select min(day), max(day) from visit where guests = 75;
select min(day), max(day) from visit where guests < 0;
select min(day), max(day) from visit where 100 / (guests + 1) < 3;
select min(day), max(guests), count(*) from visit where room = 0;
select min(day) filter (where guests > 40), max(-day) from visit where room = 0;
select g, (select max(day) from visit where guests < g and room < 2) from generate_series(0, 80, 20) g;
