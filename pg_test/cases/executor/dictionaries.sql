-- The strings of a build side that come out many times are copied, hashed, sorted and computed on only once.
create table shop as
  select i as id, nullif('region ' || i % 7, 'region 3') as region, (repeat('é', i % 3) || 'brand ' || i % 40)::char(20) as brand,
         ('k' || i % 5 || repeat(' ', i % 3))::bpchar as kind, jsonb_build_object('floor', nullif(i % 4, 0)) as details,
         array[i % 3 / 2.0::float8] as ratios, case when i = 9 then repeat('long ', 5000) else 'short' end as notes
  from generate_series(1, 300) i;
create table sale as select i as id, nullif(i * 7 % 330, 5) as shop_id, i % 12 as month from generate_series(1, 20000) i;
analyze;
set enable_mergejoin = off;

select region, brand, month, count(*) from sale left join shop on shop.id = shop_id group by rollup (1, 2, 3) order by 1, 2 desc, 3, 4;
select kind::text, count(*) from (select kind, count(*) from sale join shop on shop.id = shop_id group by kind, month) g group by 1;
select sale.id from sale left join shop on shop.id = shop_id order by kind desc, region nulls first, sale.id;
select sale.id, rank() over (partition by region order by brand) from sale join shop on shop.id = shop_id;
select sale.id, brand from sale join shop on shop.id = shop_id order by brand desc, 1 limit 30;
select substr(brand, 2, 7), upper(region), details ->> 'floor', ratios, length(notes), count(*) filter (where region like '%2' or month = 1)
from sale left join shop on shop.id = shop_id group by 1, 2, 3, 4, 5;
-- Two dictionaries, and plain strings, in one column.
select label, count(*) from (
  select region as label from sale join shop on shop.id = shop_id union all
  select region from sale join shop on shop.id = month union all
  select 'region ' || month from sale) labels group by 1;
with sold as materialized (select region, brand, month, count(*) as sales from sale join shop on shop.id = shop_id group by 1, 2, 3)
select count(*), sum(a.sales - b.sales) from sold a join sold b on (a.region, a.brand, a.month) = (b.region, b.brand, b.month + 1);
