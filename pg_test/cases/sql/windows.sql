\i library

select id, row_number() over (order by age, id), rank() over (order by age), dense_rank() over (partition by branch_id order by age desc) from member;
select id, count(*) over (), sum(age) over (partition by branch_id), avg(age) over (partition by mentor_id, branch_id) from member;
select id, lag(age) over w, lead(age, 2, 0::smallint) over w, ntile(4) over w, first_value(name) over w from member window w as (partition by branch_id order by id);

-- Frames.
select id, sum(price) over (order by id rows between 2 preceding and 1 following) from book;
select id, count(*) over (order by price range between 1.5 preceding and current row) from book;
select id, count(*) over (order by price desc nulls last range between current row and 3 following exclude ties) from book;
select id, max(id) over (order by weight groups between 1 preceding and 1 following exclude group) from book;
select day, count(holiday) over (order by day range between interval '3 days' preceding and current row) from calendar;
select id, sum(id) filter (where age > 30) over (order by id rows (select 3) preceding) from member;
--! error 22013
select sum(id) over (order by id rows -1 preceding) from member;

-- Above aggregates, below DISTINCT and LIMIT.
select genre, sum(price), sum(sum(price)) over (order by genre), rank() over (order by count(price)) from book group by 1;
select genre, weight, rank() over (partition by grouping(genre, weight) order by sum(id)) from book group by rollup (1, 2);
select distinct branch_id, max(age) over (partition by branch_id) from member;
select id, count(*) over () from member order by id limit 3;
select id from member order by rank() over (order by age desc), id;

-- Only a filter on every window's partition columns may go below it.
select * from (select id, branch_id, rank() over (partition by branch_id order by age) r from member) m where branch_id = 2;
select * from (select id, age, rank() over (partition by branch_id order by age) r from member) m where age > 40;
select * from (select branch_id, count(*) over (partition by branch_id) a, count(*) over () b from member) m where branch_id = 2;
select * from (select id, rank() over (partition by branch_id order by age) r from member) m where r <= 2;
select * from (select id, row_number() over (order by id) r, count(*) over () n from member) m where r = 3;
