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
