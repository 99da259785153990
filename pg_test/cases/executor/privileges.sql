-- A built-in function that the executor computes in its own way still needs the right to run it.
create table item as select id, id::bigint % 7 as kind from generate_series(1, 100) id;
analyze;
grant select on item to pg_monitor;
revoke execute on function rank(), sum(int), int8eq(bigint, bigint), int4mul(int, int) from public;
set role pg_monitor;

select id, row_number() over (order by id) from item;
--! error 42501
select rank() over (order by id) from item;
--! error 42501
select sum(id) over (order by id) from item;
--! error 42501
select sum(id) from item;
--! error 42501
select id * 2 from item;
--! error 42501
select kind from item group by kind;
--! error 42501
select count(*) from item a join item b using (kind);
