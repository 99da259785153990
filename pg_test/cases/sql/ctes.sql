\i library

with young as (select * from member where age < 30) select name from young where branch_id = 2;
with unused as (select 1 / 0 from book) select id from branch;
with total as (select book_id, sum(fee) fee, count(*) n from loan group by 1)
select a.book_id, b.book_id from total a join total b on b.book_id = a.book_id + 1 where a.fee > b.fee;

-- Readers that want different rows and columns of one result.
with total as (select member_id, extract(month from day) as month, sum(fee) fee, max(days) days from loan group by 1, 2)
select a.member_id, a.fee, b.days from total a join total b using (member_id) where a.month = 1 and b.month = 2;
with m as materialized (select * from member)
select (select count(*) from m where age > 50), (select max(name) from m), count(*) from m where branch_id = 1;
with m as not materialized (select * from member) select a.id, b.id from m a join m b on b.mentor_id = a.id;
with a as (select id from branch), b as (select x.id from a x, a y where x.id = y.id + 1) select * from b join a using (id) join b c using (id);
with m as (select * from member) select * from (with m as (select id from m where id < 5) select * from m) s join m using (id);

-- A volatile result is computed once.
with r as (select id, random() as r from book) select count(*) from r a join r b on a.id = b.id and a.r = b.r;

-- A CTE inside a correlated subquery is computed again for each outer row.
select id, (with m as materialized (select age from member where branch_id = b.id) select count(*) from m x, m y where x.age < y.age) from branch b;
with m as materialized (select * from member) select id, (select count(*) from m where m.branch_id = b.id) from branch b;

-- Recursion.
with recursive n (i) as (select 1 union all select i + 1 from n where i < 50) select sum(i) from n;
with recursive n (i) as (select 1 union select (i * 3) % 7 from n) select * from n;
with recursive n (i) as (select 1 union all select i + 1 from n) select * from n limit 5;
with recursive chain as (
  select id, 0 as depth from member where mentor_id is null
  union all select m.id, depth + 1 from chain c join member m on m.mentor_id = c.id)
select depth, count(*) from chain where depth > 0 group by 1;
with recursive chain as (
  select id from member where id = 1 union all select m.id from chain c join member m on m.mentor_id = c.id)
search depth first by id set path cycle id set looped using trail
select id, looped from chain order by path;
select id, (with recursive up as (select m.mentor_id as id union all select t.mentor_id from up join member t using (id)) select count(*) from up) from member m;

create table log (id int);
--! fallback changes data
with added as (insert into log values (1) returning id) select * from added join branch using (id);
--! error 0A000
with recursive n (bits) as (select varbit '1' union select bits from n) table n;

-- Fields of anonymous records, which EXPLAIN must be able to name.
with r as materialized (select b from (select id, city from branch) b) select (b).city from r;

-- A CTE with two readers has dropped its rows before a join condition divides by them.
with known as (select m.id, m.id - 7 as offset_id from member m join branch b on b.id = m.branch_id)
select count(*) from known a join known b on b.id = 60 / a.offset_id where b.id < 3;
with known as (select m.id, m.id - 7 as offset_id from member m join branch b on b.id = m.branch_id)
select count(*) from known a join branch b on b.id = 60 / a.offset_id where a.id < 9 union all select count(*) from known where id = 1;

-- Copies are cheaper here, but two of them could number ties, or add floats, in different orders.
--! no-plan CTE Scan
with c as (select id, day, sum(fee) as value from loan group by 1, 2)
select a.value, b.value from c a, c b where a.id = 1 and b.day = '2024-01-08';
--! plan CTE Scan
with c as (select id, day, row_number() over (partition by id, day) as value from loan)
select a.value, b.value from c a, c b where a.id = 1 and b.day = '2024-01-08';
--! plan CTE Scan
with c as (select id, day, sum(fee::float8) as value from loan group by 1, 2)
select a.value, b.value from c a, c b where a.id = 1 and b.day = '2024-01-08';
