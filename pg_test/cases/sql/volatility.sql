-- Each query reports how often a volatile function was called.
\i library
create sequence counter;
create function tick() returns int volatile language plpgsql as $$ begin return nextval('counter'); end $$;
create function ticks(query text) returns bigint language plpgsql as $$
begin
  perform setval('counter', 1);
  execute query;
  return currval('counter') - 1;
end $$;

select ticks('select tick(), tick() from branch');
select ticks('select id from (select id, tick() from branch) b');
select ticks('select count(*) from (select tick() from branch) b');
select ticks('select t, t from (select tick() t from branch) b where t > 0');
select ticks('select tick() from book order by price limit 3');
select ticks('select tick() from book order by price limit 3 offset 2');
select ticks('select tick() from book order by 1 limit 3');
select ticks('select distinct on (genre) tick() from book order by genre');
select ticks('select sum(tick()), sum(tick()) from branch');
select ticks('select genre, tick() from book group by genre');
select ticks('select genre from book group by genre having tick() > 0');
select ticks('select count(*) from (select genre, sum(tick()) from book group by genre) k');
select ticks('select tick(), count(*) from branch group by 1');
select ticks('select sum(tick()) over (order by id) from branch');
select ticks('select (select tick()) from branch');
select ticks('select (select tick() + b.id) from branch b');
select ticks('select (select tick() + b.branch_id) from member b');
select ticks('select * from branch, tick()');
select ticks('select * from branch where id = tick()');
select ticks('select * from branch where tick() > 0');
select ticks('select * from branch where exists (select tick() from member)');
select ticks('select * from branch where id + 0 * tick() in (select branch_id from member)');
select ticks('select * from branch where tick() not in (select id from nothing)');
select ticks('select case tick() when 1 then 1 when 2 then 2 end, nullif(tick(), 0) from branch');
select ticks('select * from member m left join (select id, tick() from branch) b on b.id = m.branch_id');
select ticks('select * from member m join (select id, tick() from branch) b on b.id = m.branch_id');
select ticks('with t as (select tick() from branch) select * from t a, t b');
select ticks('with t as (select tick() from book) select * from t limit 2');
select ticks('select * from (values (tick()), (tick())) v, branch');
select ticks('select tick() from branch union all select tick() from branch limit 10');
select ticks('select * from loan l join book k on k.id = l.book_id where k.id + 0 * tick() = 5');

-- A condition on one side of a join is tested before the join. No index leads to the rows of `member` here.
select ticks('select * from member m join loan l on l.days = m.age where m.id + 0 * tick() < 30');
select ticks('select * from loan l join member m on l.days = m.age and m.id + 0 * tick() < 30');
select ticks('select * from member m left join loan l on l.days = m.age where m.id + 0 * tick() < 30');
select ticks('select * from loan l left join member m on l.days = m.age and m.id + 0 * tick() < 30');
select ticks('select * from member m join loan l on l.days = m.age join book k on k.id = l.book_id where m.id > 0 * tick()');
select ticks('select * from member m where m.id > 0 * tick() and exists (select from loan l where l.days = m.age)');
-- It sees the NULLs of an outer join.
select ticks('select * from member m left join loan l on l.days = m.age where coalesce(l.id, 0) >= 0 * tick()');
select count(*) from member m left join loan l on l.days = m.age where l.id + 0 * tick() is null;
select count(*), count(l.id) from member m left join loan l on l.days = m.age and m.id + 0 * tick() < 30;
select count(*) from member m full join loan l on l.days = m.age where coalesce(m.id, 0) + 0 * tick() < 30;

-- Repeated rows count for a volatile argument, and a CTE that nobody reads draws nothing.
select ticks('select max((select tick() + m.id)) from member m join loan l on l.member_id = m.id');
select ticks('with t as (select id, tick() from book)
              select case when id < 0 then (select sum(tick) from t where t.id = m.id) end from member m');
