-- Where a grouping key is mentioned. Only 18's parser marks those places; before it, the binder finds them.
\i library

select age / 10 * 10, age / 10, count(*) from member group by rollup (age / 10) having age / 10 > 2 or age / 10 is null;
select age + 1, sum(age + 1), grouping(age + 1) from member group by cube (age + 1, branch_id);
select branch_id, percentile_disc(coalesce(branch_id, 0) / 10.0) within group (order by branch_id) from member group by rollup (1);
select branch_id, rank() over (order by branch_id), sum(count(branch_id)) over () from member group by rollup (branch_id);

-- In subqueries, as an outer column and in an aggregate of the outer query.
select (select city from branch where id = m.branch_id), count(*) from member m group by rollup (m.branch_id);
select (with c as (select m.branch_id b) select b from c), (select max(m.branch_id)) from member m group by rollup (m.branch_id);
select (select sum(b.id + m.branch_id) from branch b) from member m group by rollup (m.branch_id);
select (select count(*) from (select m.branch_id + id from branch group by rollup (m.branch_id + id)) s) from member m group by m.branch_id;
select (select city from branch where id = m.branch_id), count(*) from member m group by rollup (1);

-- Through a join in one place, and through its tables in another.
select id, count(*) from branch b full join member m using (id) group by rollup (coalesce(b.id, m.id));
select coalesce(b.id, m.id) + 1, (select id) from branch b full join member m using (id) group by id, b.id, m.id;
select b.id, count(*) from branch b left join book k using (id) group by rollup (b.id), id;

-- Whole rows, constants, and columns that a key determines.
select b, count(*) from branch b join member m on m.branch_id = b.id group by rollup (b);
select 1 as one, count(*) + 1 from member group by rollup (one);
select 1 as one, 1 as again, (select 1), count(*) from member group by rollup (one) having count(*) > 1;
select current_date as today, current_date is null from member group by rollup (today);
select b.id, b.city || b.id, count(*) from branch b join member m on m.branch_id = b.id group by b.id;
