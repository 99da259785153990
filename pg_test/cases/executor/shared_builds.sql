-- One table for all processes, with each form of column and of key.
create table buyer as
  select i as id, nullif(i % 4000, 7) as region, nullif(md5((i % 9000)::text), md5('5')) as name, md5(i::text)::uuid as token,
         (i / 4.0)::numeric(9, 2) as credit, case when i < 15000 then i when i % 2 = 0 then i / 3.0 else 1e30 + i end as score
  from generate_series(1, 20000) i;
create table purchase as
  select i as id, nullif(i * 7 % 30000, 14) as buyer_id, md5((i % 12000)::text) as name, md5((i * 2)::text)::uuid as token
  from generate_series(1, 40000) i;
analyze;
set enable_mergejoin = off;
set enable_nestloop = off;
select count(*), count(b.id), count(p.id), sum(credit), sum(score), max(b.name) from buyer b full join purchase p on p.buyer_id = b.id;
select count(*), count(b.id), count(p.id), min(b.token::text) from buyer b full join purchase p using (name);
select count(*), count(p.id), sum(region) from buyer b left join purchase p using (token);
select count(*), sum(credit) from buyer b where exists (select from purchase p where p.buyer_id = b.region and p.name < b.name);
select count(*), max(name) from buyer b where not exists (select from purchase p where p.buyer_id = b.region);
select count(*), count(b.id) from (select * from buyer where id + 0 < 0) b full join purchase p on p.buyer_id = b.id;
select count(*), sum(a.score - b.credit) from buyer a join buyer b using (score);

-- Each process takes whole partitions of both inputs.
set work_mem = '64kB';
select count(*), count(b.id), count(p.id), sum(credit), sum(score), max(b.name) from buyer b full join purchase p on p.buyer_id = b.id;
select count(*), count(b.id), count(p.id), min(b.token::text) from buyer b full join purchase p using (name);
select count(*), count(p.id), sum(region) from buyer b left join purchase p using (token);
select count(*), sum(credit) from buyer b where exists (select from purchase p where p.buyer_id = b.region and p.name < b.name);
select count(*), max(name) from buyer b where not exists (select from purchase p where p.buyer_id = b.region);
select count(*), count(b.id) from (select * from buyer where id + 0 < 0) b full join purchase p on p.buyer_id = b.id;
select count(*), sum(a.score - b.credit) from buyer a join buyer b using (score);
