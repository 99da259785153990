-- Rows as they lie on the page: dead versions, old layouts, and values that are compressed or stored elsewhere.
create table document (id int, flag bool, gone bigint, body text, size smallint, amount numeric, span interval, token uuid);
insert into document
select i, nullif(i % 3, 0) = 1, i,
       case i % 50 when 0 then repeat('compressible ' || i % 4, 500) when 1 then (select string_agg(md5((i % 3 + j)::text), '') from generate_series(1, 300) j)
                   when 2 then null else repeat('x', i % 140) end,
       i % 100, i / 7.0, i % 5 * interval '1 day', md5((i % 9)::text)::uuid
from generate_series(1, 2000) i;
alter table document drop column gone;
alter table document add column added int not null default 42, add column remark text default 'old', add column blank date;
insert into document (id, body, added, remark) select i, 'new', i % 3, null from generate_series(2001, 2100) i;
delete from document where id % 11 = 0;
update document set size = size + 1 where id % 13 = 0;
begin;
update document set size = -1 where id % 17 = 0;
rollback;

select * from document;
select d from document d where id % 100 < 3;
select count(*) from document;
select added, remark, count(*), sum(size), count(blank), max(span) from document group by 1, 2;
select id from document where added = 42 and size = 1;
select md5(body), count(*) from document group by body;
select a.id, b.id from document a join document b using (body) where a.id < 60 and a.id % 50 < 3;
select id from document where body like 'compressible 2%' or body = repeat('compressible 0', 500);
select id, length(body) from document order by body, id limit 300;
select token, md5(max(body)) from document group by 1;

-- A transaction sees its own changes.
begin;
delete from document where id < 500;
insert into document (id) values (0);
select count(*), min(id) from document;
rollback;

create temporary table draft as select id, size from document;
select count(*), sum(t.size) from draft t join document d using (id);
