\i library

-- Inner joins, with keys of different types and conditions that are no equality.
select m.name, b.city from member m join branch b on b.id = m.branch_id;
select m.id, k.id from member m join book k on k.id = m.age;
select m.id, k.id from member m join book k on k.price = m.age + 0.99;
select a.id, b.id from branch a join branch b on a.budget < b.budget;
select a.id, b.id from branch a cross join branch b;
select a.id, b.id from branch a join branch b on a.region is not distinct from b.region;
select m.id, b.id from member m join branch b on b.id = m.branch_id or b.id = m.mentor_id;
select m.id, b.id from member m, branch b where (m.branch_id = b.id and m.age < 20) or (m.branch_id = b.id and b.region = 'east');
select * from member join branch using (id);
select b.city, k.genre, count(*), sum(l.fee)
from loan l join member m on m.id = l.member_id join branch b on b.id = m.branch_id join book k on k.id = l.book_id
group by 1, 2;

-- Outer joins: a condition in ON decides matches, and one in WHERE decides rows.
select m.id, b.id from member m left join branch b on b.id = m.branch_id and b.region = 'east';
select m.id, b.id from member m left join branch b on b.id = m.branch_id and m.age > 40;
select m.id, b.id from member m left join branch b on b.id = m.branch_id where b.region = 'east';
select m.id, b.id from member m left join branch b on b.id = m.branch_id where b.region is null;
select m.id, b.id from member m left join branch b on b.id = m.branch_id where coalesce(b.budget, 0) < 2000;
select m.id, b.id from member m right join branch b on b.id = m.branch_id;
select m.id, b.id from member m left join branch b on false;
select m.id, n.note from member m left join nothing n on n.id = m.id;
select b.id from branch b left join member m on m.branch_id = b.id where m.id is null;

-- A value computed on the nullable side becomes NULL with its row.
select m.id, s.one, s.region from member m
left join (select id, 1 as one, coalesce(region, 'none') as region from branch) s on s.id = m.branch_id;
select m.id from member m left join (select id, true as found from branch) s on s.id = m.branch_id where s.found is null;

-- Full joins.
select m.id, b.id from member m full join branch b on b.id = m.branch_id;
select m.id, b.id from member m full join branch b on b.id = m.branch_id and m.age > 30;
select m.id, b.id from member m full join branch b on b.id = m.branch_id where m.age > 30;
select id, name, title from member full join book using (id) where id % 7 = 0;
select id from branch full join nothing using (id) full join (values (3), (99)) v (id) using (id);
select a.id, b.id from branch a full join branch b on false;
select a.id, n.id from branch a full join nothing n on true;

-- Orders of outer joins that may not be exchanged.
select b.id, m.id, t.id from branch b left join (member m join member t on t.id = m.mentor_id and t.age > 50) on m.branch_id = b.id;
select b.id, m.id, t.id from branch b left join member m on m.branch_id = b.id and m.age > 60 left join member t on t.id = coalesce(m.mentor_id, 1);
select b.id, m.id, t.id from branch b left join (member m left join member t on t.id = m.mentor_id) on coalesce(t.branch_id, 8) = b.id;
select b.id, m.id, k.id from branch b left join member m on m.branch_id = b.id full join book k on k.id = m.age;

-- A join may go only if it can change no row count.
--! no-plan branch
select m.name from member m left join branch b on b.id = m.branch_id;
select b.id from branch b left join member m on m.branch_id = b.id;
select m.id from member m join branch b on b.id = m.branch_id;

-- Each method alone.
set enable_hashjoin = off;
set enable_nestloop = off;
--! plan Merge Join
select m.id, l.id from member m join loan l on l.member_id = m.id and l.days = m.age;
--! plan Merge
select m.id, k.id from member m full join book k on k.id = m.age;
select m.id from member m where not exists (select from member t where t.mentor_id = m.id);
select a.id, b.id from member a join member b on a.branch_id = b.branch_id order by a.branch_id desc, 1, 2;
reset enable_nestloop;
set enable_mergejoin = off;
--! plan Nested Loop
select m.id, k.title from member m left join book k on k.id = m.age;
select b.id from branch b where exists (select from member m where m.branch_id = b.id and m.age > 60);
reset enable_hashjoin;
set enable_nestloop = off;
--! plan Hash
--! batch BatchHashJoin
select l.id, k.title from loan l join book k on k.id = l.book_id and k.price > l.days;
select k.id from book k where not exists (select from loan l where l.book_id = k.id and l.days > k.price);

-- A NULL that is passed to a JSON path does not make the result NULL, so the join stays an outer join.
--! since 17
select a, b from generate_series(1, 2) a left join generate_series(1, 1) b on a = b
where json_exists('{"k": 1}', '$.k' passing b as v);
