\i library

select id from branch union all select age from member;
select branch_id from member union select mentor_id from member;
select branch_id from member intersect select mentor_id from member;
select branch_id from member intersect all select mentor_id from member;
select mentor_id from member except select branch_id from member;
select mentor_id from member except all select branch_id from member;
select id from branch except select id from nothing;
--! empty
select id from nothing intersect select id from branch;
select from branch union select from member;
select from member except all select from branch;

-- Branches of different types, and literals without one.
select id, city from branch union select price, null from book union all select 1.5, 'x';
select region from branch union select name from member where id < 3 order by 1;
select tags from book union select array[9];
select 1::money union select 2::money union select 1::money;

-- Nesting, ordering and limits.
(select id from book order by price desc, id limit 3) union all (select id from member order by age, id limit 3) order by 1;
(select age from member union all select days from loan) except (select id from branch union select 20) order by 1 desc limit 7 offset 1;
select id from book union all select id from member order by 1 limit 10;

-- A literal with COLLATE gets its type late.
select city from branch union select 'Atlantis' collate "C" order by 1;
select null collate "C" union all select city::varchar from branch;
select city from branch except select 'Atlantis' collate "C";

-- Filters, joins and aggregates above.
select * from (select id, 'branch' kind from branch union all select id, 'book' from book) u where kind = 'branch' and id > 2;
select * from (select mentor_id from member except all select branch_id from member) u where mentor_id < 8;
select b.city, u.n from branch b join (select branch_id, 1 n from member union all select days, 2 from loan where id < 50) u on u.branch_id = b.id;
select count(*) from (select branch_id, mentor_id from member union select id, id from branch) u;
select kind, sum(v) from (select 1 kind, fee v from loan union all select 2, price from book union all select 3, id from nothing) u group by 1;

set enable_hashagg = off;
select branch_id from member union select mentor_id from member;
select mentor_id, branch_id from member except all select branch_id, branch_id from member;
select mentor_id from member intersect select id from branch order by 1 desc;
