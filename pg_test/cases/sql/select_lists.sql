\i library

-- Set-returning functions in the select list.
select id, generate_series(1, id % 3) from branch;
select id, unnest(tags), generate_series(1, 3) from book where id < 9;
select generate_series(1, generate_series(1, id)) + 1 from branch;
select id, generate_series(1, 2) g from branch order by g desc, id limit 10;
select id, generate_series(1, id) from branch order by id, 2 limit 4;
select genre, generate_series(1, count(*) / 10) from book group by genre;
select unnest(tags) t, count(*) from book group by t;
select generate_series(1, 3), count(*) over (partition by generate_series(1, 2)) from branch;
select distinct unnest(tags) from book;
select count(*) from (select id, unnest(tags) from book) k;
select * from (select id, unnest(tags) t from book) k where t = 4 and id < 50;

-- Functions and VALUES in FROM.
select * from generate_series(1, 10, 3) with ordinality g (v, n) join branch b on b.id = g.n;
select * from rows from (generate_series(1, 2), unnest(array['a', 'b', 'c']));
select k.id, t from book k left join unnest(k.tags) t on t > 3;
select k.id, g from book k, generate_series(k.id, (select max(id) from branch where id > k.id)) g;
select * from jsonb_to_recordset('[{"id": 1, "x": "a"}, {"id": 2}]') r (id int, x text) join branch using (id);
--! since 17
select * from json_table('[1, 2]', '$[*]' columns (id int path '$')) j join branch using (id);
select * from (values (1, 'a'), (null, 'b'), ((select max(id) from branch), 'c')) v (id, x) left join branch using (id);
create function members_of(branch int) returns setof member stable language sql as 'select * from member where branch_id = branch';
select b.id, m.name from branch b, members_of(b.id) m;

-- System columns and whole rows.
select tableoid::regclass, count(*) from loan group by 1;
select l.ctid, l.tableoid::regclass, l.xmin = b.xmin from loan l join book b on b.id = l.book_id where l.id < 20;
select id from book where ctid = '(0,3)' or ctid = '(0,5)';
select l, to_jsonb(b) from loan l join book b on b.id = l.book_id where l.id < 20;
select b.id, m, m is null from branch b left join member m on m.branch_id = b.id and m.age > 60;
select s, row_to_json(s) from (select id, city as town from branch) s;
select j from (branch b left join nothing n using (id)) j;
select count(m), count(distinct b) from branch b left join member m on m.branch_id = b.id;

-- ORDER BY and LIMIT.
select id, fee from loan order by fee desc nulls last, day nulls first, id limit 20 offset 5;
select age from member order by age fetch first 3 rows with ties;
select id from branch order by id using > limit null offset null;
--! empty
select id from branch limit 0;
--! error 2201W
select id from branch limit -1;
select * from (select id from book order by id limit 10) k where id > 5;

-- A volatile expression is evaluated once for each row.
select count(*) from (select random() r from book) k where r = r;
select count(distinct r) from (select random() r from branch) b;
select count(distinct r) from (select random() r from branch) b, member;

--! since 18
create table parcel (width int, height int, area int generated always as (coalesce(width * height, 0)) virtual);
--! since 18
insert into parcel values (1, 2), (2, 3), (4, null);
--! since 18
select b.id, p.area, p from branch b left join parcel p on p.width = b.id;
--! since 18
select sum(area) from parcel where area > 2;

-- Whole rows that are folded into one column, or have none.
create function age_of(m member) returns int immutable language sql return m.age;
select (m.*).name, age_of(m) from branch b left join member m on m.id = b.id;
create table blank ();
insert into blank default values;
select 1 from blank b, lateral (values (b.*), (b.*)) v;
select id, array(select t + 1 from unnest(k.tags) t) from book k;
create domain known_branch as branch check ((value).id > 0);
create function first_branch() returns known_branch language plpgsql as $$ begin return (1, 'x', null, null)::branch; end $$;
select f, pg_typeof(f), f is null from first_branch() f;

-- Of several functions in one item, only those whose arguments change are called again.
create function draw() returns setof float8 language plpgsql as $$ begin return next random(); end $$;
select count(distinct r) from branch b, rows from (draw(), generate_series(b.id, b.id)) f (r, g);
