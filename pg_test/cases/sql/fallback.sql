\i library

--! fallback locks rows
select m.id from member m join branch b on b.id = m.branch_id for update of m;
--! fallback locks rows
select * from (select id from member for share) m join branch using (id);
--! fallback previous round
with recursive n (i) as (select 1 union (with m as (table n) select a.i + b.i from m a, m b where a.i < 50)) table n;
--! fallback volatile
select (with r as (select b.id + random() as r) select x.r = y.r from r x, r y) from branch b;
--! fallback TABLESAMPLE
select id, (select count(*) from member tablesample bernoulli (b.id * 10) repeatable (1)) from branch b;
