\i library

-- Uncorrelated.
select id from book where price > (select avg(price) from book);
select id, (select max(id) from nothing) from branch;
select id from book where id in (select book_id from loan where days = 3);
select id from branch where exists (select from member) and not exists (select from nothing);
select array(select id from branch order by id desc), (select count(*) from loan);
select id from member where (branch_id, age) = (select 2, 24::smallint);
select id from branch order by id limit (select count(*) / 2 from branch) offset (select 1);

-- NOT IN and ALL: a NULL on either side makes the answer unknown, and an empty set makes it true.
--! empty
select id from branch where id not in (select branch_id from member);
select id from branch where id not in (select branch_id from member where branch_id is not null);
select id from member where age not in (select id from nothing);
select id from member where age not in (select id from book where id > 30);
select id, age in (select age from member where id < 10), age not in (select id from book where id < 30) from member;
select id, (branch_id, age) in (select branch_id, age from member where id < 15) from member;
select id from member m where age not in (select age from member t where t.mentor_id = m.id);
select id, age > all (select age from member t where t.branch_id = m.id) from member m;
select id, age < any (select age from member t where t.mentor_id = m.id) from member m;

-- An aggregate over no rows still gives a row.
select id, (select count(*) from member m where m.branch_id = b.id) from branch b;
select id from branch b where (select count(age) from member m where m.branch_id = b.id) = 0;
select id, (select coalesce(sum(age), -1) + b.id from member m where m.branch_id = b.id) from branch b;
select id, (select count(*) from member m where m.branch_id = b.id group by m.branch_id) from branch b;
select id, (select count(*) from member m where m.branch_id = b.id having count(*) < 9) from branch b;
select id, (select count(*) from member m where m.age > b.id * 10) from branch b;
select id, (select count(*) from member t where t.age is not distinct from m.age) from member m;
select id from branch b where exists (select max(age) from member m where m.branch_id = b.id);
select id from book k where price > (select avg(price) from book o where o.genre = k.genre);

-- More than one row is an error, but only for a row that asks.
--! error 21000
select (select name from member m where m.branch_id = b.id) from branch b;
--! error 21000
select (select id from member);
select case when id > 6 then (select name from member m where m.branch_id = b.id) end from branch b;
select (select name from member m where m.branch_id = b.id) from branch b where id > 6;
select case when id > 1 then (select sum(100 / (m.branch_id - 1)) from member m where m.branch_id = b.id) end from branch b;
select coalesce(id, (select id from member)) from branch;

-- In every clause, and under OR.
select id from member m where age < 15 or exists (select from member t where t.mentor_id = m.id and t.age > 50);
select id from member m where not (age > 50 and id in (select mentor_id from member t where t.branch_id = m.branch_id));
select b.id, m.id from branch b left join member m on m.branch_id = b.id and m.age = (select max(age) from member t where t.branch_id = b.id);
select branch_id, count(*) from member m group by 1 having count(*) > (select b.id + 5 from branch b where b.id = m.branch_id);
select (select city from branch b where b.id = m.branch_id), count(*) from member m group by 1;
select sum((select budget from branch b where b.id = m.branch_id)) from member m;
select id from member m order by (select count(*) from member t where t.mentor_id = m.id), id;
select id, rank() over (order by (select budget from branch b where b.id = m.branch_id)) from member m;
select branch_id, (select max(m.age) + b.id from branch b where b.id = 1) from member m group by 1;

-- Correlation that skips a level, or passes an operator that cannot be reordered.
select id from branch b where exists (
  select from member m where m.branch_id = b.id and exists (select from loan l where l.member_id = m.id and l.days = b.id and l.fee > 9));
select id, (select count(*) from member m where m.age > (select avg(age) from member t where t.branch_id = b.id and t.id < m.id)) from branch b;
select id, (select name from member m where m.branch_id = b.id order by age desc, id limit 1 offset 1) from branch b;
select id, (select count(*) from (select age from member where branch_id = b.id union select b.id) u) from branch b;
select id, (select max(r) from (select rank() over (order by age) r from member where branch_id = b.id) w) from branch b;
select id, (select count(t.id) from member m left join member t on t.mentor_id = m.id and t.branch_id = b.id) from branch b;
select id, array(select m.id from member m where m.branch_id = b.id order by m.age, m.id) from branch b;

-- LATERAL.
select b.id, s.* from branch b, lateral (select count(*), max(age) from member where branch_id = b.id) s;
select b.id, s.* from branch b left join lateral (select id, b.city from member where branch_id = b.id order by age, id limit 2) s on true;
select b.id, s.* from branch b, lateral (select distinct age / 20 from member where branch_id < b.id) s;
select b.id, v.* from branch b, lateral (values (b.id + 1), (b.budget)) v;
select b.id, s.id from branch b, lateral (select id from member order by id limit b.id % 3) s;
select b.id, s.* from branch b, lateral (select age / 30, count(*) from member where branch_id = b.id group by rollup (1)) s;

-- Equal outer values that print differently must not share a result.
select v, (select v::text from branch where id = 1) from (values (1.0), (1.00), (1)) t (v);

-- An unnested subquery also has a row for account 5000, whose balance is 0. No condition may divide by it.
create table entry as select i as account, i - 5000 as amount from generate_series(1, 9000) i;
create table account as select i as id from generate_series(1, 100) i;
analyze entry, account;
--! no-plan SubPlan
select count(*) from account a where 1 / (select sum(amount) from entry where account = a.id) < 1;
select count(*) from account a where id > 1 / (select sum(amount) from entry where account = a.id);
select count(*) from account a, lateral (select sum(amount) from entry where account = a.id) e where 1 / e.sum < 1;
select count(*) from account a, lateral (select amount from entry where account = a.id limit 1) e where 1 / e.amount < 1;
select count(e.amount) from account a left join lateral (select amount from entry where account = a.id limit 1) e on 1 / e.amount < 1;
select count(*) from (select 1 / (select sum(amount) from entry where account = a.id) as share from account a) s where share < 1;
select count(*) from (select (select sum(amount) from entry where account = a.id) from account a) s join branch b on b.id - 1 = 1 / s.sum;
with s as (select (select sum(amount) from entry where account = a.id) from account a)
select count(*) from (table s union all select 1) u where 1 / sum < 1;

-- NOT IN on columns that may be NULL, with more rows than a hashed subquery could hold.
set work_mem = '64kB';
create table sought as select nullif(i * 61, 610) as account from generate_series(1, 200) i;
analyze sought;
--! no-plan SubPlan
select count(*), count(account) from sought where account not in (select account from entry);
--! no-plan SubPlan
select count(*) from sought where account not in (select nullif(account, 77) from entry);
select count(*), count(account) from sought where account not in (select account from entry where amount + 0.5 > 9999);
select count(*) from sought where account not in (select account from entry order by account limit 5000);
reset work_mem;

-- A total has a row even where the outer value is NULL, which then compares as unknown.
select id from member m where branch_id not in (select count(*) from branch b where b.id = m.branch_id);
select id from member m where age > all (select count(*) from branch b where b.id < m.age);

-- A costly subquery that stays one runs once for each outer value. Equal values that print differently count as two.
create table reading as select i as id, i % 7 as meter, i % 5 as divisor from generate_series(1, 3000) i;
create table probe as select i % 9 as meter, round(i % 2, i % 3) as level from generate_series(1, 90) i;
analyze reading, probe;
--! plan Memoize
select meter, level::text,
       case when meter < 8 then (select level::text || 10 / r.divisor from reading r
                                 where r.meter = p.meter and r.divisor > 0 order by r.id % 1000, r.id limit 1) end
from probe p;
--! plan Memoize
select meter, case when level > 0 then exists (select from reading r where 10 / (r.id + p.meter) + r.id = 2995 + p.meter) end
from probe p;
--! plan Memoize
select meter, (select count(*) from probe q where q.meter <= p.meter and
  case when q.level > 0 then 2 in (select 10 / (1 + max(r.divisor)) from reading r where r.id < 3 * p.meter + q.level group by r.meter) end)
from probe p;
--! no-plan Memoize
select meter, (select max(id) from reading r where r.meter = p.meter and random() < 2) from probe p;
