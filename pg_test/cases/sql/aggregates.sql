\i library

select count(*), count(day), min(day), max(fee), sum(days), avg(fee), avg(days), sum(book_id), bool_or(days > 27) from loan;
select count(*), sum(id), max(note), array_agg(id) from nothing;
--! empty
select id, count(*) from nothing group by id;
select 1 from nothing having true;
select 1 from branch where 1 / (id - 1) = 1 having true;
--! empty
select count(*) from member having false;
select genre, count(*), sum(weight), stddev(price), var_pop(id) from book group by genre;
select days / 10, fee is null, count(*) + 1 from loan group by 1, 2 having sum(days) > 100 and days / 10 < 2;
select tags, count(*) from book group by tags;
select m.id, m.name, count(l.id) from member m left join loan l on l.member_id = m.id group by m.id;
select 7, count(*) from member group by 1;
select branch_id from member group by branch_id, branch_id;

-- DISTINCT, FILTER and ORDER BY inside an aggregate.
select genre, count(distinct price), count(distinct weight), sum(distinct price), count(*) from book group by 1;
select count(distinct member_id), count(distinct (days, fee)) from loan;
select member_id, count(*) filter (where days > 10), sum(100 / days) filter (where days > 0) from loan group by 1;
select branch_id, string_agg(name, ',' order by age desc nulls last, id), array_agg(distinct mentor_id) from member group by 1;
select genre, percentile_cont(0.5) within group (order by weight), mode() within group (order by price), rank(20) within group (order by price) from book group by 1;
select jsonb_object_agg(id, city order by id) from branch;

-- Aggregating before a join must count each match.
select k.genre, sum(l.fee), count(*), sum(k.price), avg(l.days) from loan l join book k on k.id = l.book_id group by 1;
select k.title, count(l.id), count(*), max(l.day) from book k left join loan l on l.book_id = k.id group by 1;
select m.age, sum(l.fee) from loan l join member m on m.branch_id = l.days group by 1;
select count(*), sum(l.fee) from loan l join nothing n on n.id = l.days;
--! no-plan Group Key: (
select upper(m.name), m.id, m.age / 10, count(*) from loan l left join member m on m.id = l.member_id group by 1, 2, 3;

-- Grouping sets.
select genre, weight, count(*), grouping(genre, weight) from book group by rollup (genre, weight);
select genre, title, grouping(genre), grouping(title) from book group by rollup (genre, title);
select branch_id, age / 20, sum(id) from member group by cube (branch_id, age / 20);
select genre, count(distinct price) from book group by grouping sets ((genre), (genre), (), ());
select genre, weight, count(*) from book group by distinct rollup (genre), rollup (genre, weight);
select id as kept, id as rolled from branch group by kept, rollup (rolled);
select id, count(*) from nothing group by rollup (id);
select genre, count(*) from book group by rollup (genre) having genre is null;
select * from (select genre, weight, count(*) from book group by cube (1, 2)) g where genre = 'crime' or weight is null;
select one, coalesce(genre, 'all'), count(*) from (select 1 as one, genre from book) k group by grouping sets (one, genre);
select genre, string_agg(id::text, '' order by id) from book group by rollup (genre) order by grouping(genre), genre;

-- DISTINCT and DISTINCT ON.
select distinct days, fee is null from loan;
select distinct count(*) from loan group by member_id order by 1;
select distinct on (branch_id) branch_id, name from member order by branch_id, age desc, id;
select * from (select distinct on (genre) genre, id from book order by genre, price, id) k where id > 20;

set enable_hashagg = off;
--! no-plan HashAggregate
select member_id, days, sum(fee) from loan group by 1, 2 order by 2 desc, 1;
select genre, weight, count(*) from book group by cube (genre, weight);
select distinct genre from book;

-- One sort serves the groups and the first ordered call; the other calls still sort for themselves.
select genre, array_agg(id order by id desc), array_agg(id order by weight, id), count(*) from book group by genre;
