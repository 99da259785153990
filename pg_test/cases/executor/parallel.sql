\i library

-- With no worker to be had, the leader runs each parallel plan alone.
set max_parallel_workers = 0;
select month, count(*), sum(fee) from loan join calendar using (day) where quarter = 2 group by 1;
select a.member_id, count(distinct b.book_id) from loan a join loan b using (id) group by 1;

-- With one, the second that was planned never starts.
set max_parallel_workers = 1;
select month, count(*), sum(fee) from loan join calendar using (day) where quarter = 2 group by 1;
select a.member_id, count(distinct b.book_id) from loan a join loan b using (id) group by 1;

reset max_parallel_workers;
set parallel_leader_participation = off;
select month, count(*), sum(fee) from loan join calendar using (day) where quarter = 2 group by 1;
select count(*) from loan a join loan b using (day) where b.id % 1000 = 0;
select count(*) from (select a.id from loan a join loan b using (book_id) limit 10) l;
reset parallel_leader_participation;

-- A parallel plan that runs several times, and one that takes a parameter from the leader.
set enable_material = off;
select b.id, s.* from branch b left join (select month, count(*) from loan join calendar using (day) where quarter = 1 group by 1) s on s.month < b.id;
select count(*) from loan where fee > (select avg(fee) from loan);

-- What may not run in a worker stays in the leader.
create function in_leader(int) returns int parallel restricted stable language plpgsql as $$
begin return $1 + (select count(*) from pg_temp.private); end $$;
create temporary table private as select 1 as id;
select sum(in_leader(days)) from loan where in_leader(id) % 2 = 0;
select count(*) from loan l join private p on p.id = l.days;
select count(*), sum(grouped) from (select grouping(days) as grouped from loan group by days) l;

create table arrival (id int);
create table tally (loans bigint);
create function matching() returns trigger language plpgsql as $$
declare loans bigint;
begin
  execute 'select count(*) from loan l join arrived a on a.id = l.days' into loans;
  insert into tally values (loans);
  return null;
end $$;
create trigger matching after insert on arrival referencing new table as arrived execute function matching();
create function arrive() returns bigint language plpgsql as $$
begin truncate tally; insert into arrival values (3); return (table tally); end $$;
select arrive();

-- Workers read a CTE that the leader has computed: divided among them, whole, from a file, and for a second time.
with busy as materialized (select member_id, count(*) as loans, max(day)::timestamp as last from loan group by 1)
select count(*), sum(a.loans), max(b.last) from loan l join busy a using (member_id) join busy b on b.member_id = l.days;
set work_mem = '64kB';
with wide as materialized (select id, book_id, fee from loan)
select b.id, s.* from branch b left join (select book_id % 5 as shelf, sum(fee) from wide group by 1) s on s.shelf < b.id;
reset work_mem;

-- Rows that hardly repeat are grouped only after they have changed hands.
create table reading as select i - i / 50000 * (i % 2) as meter, i % 10 as value, nullif(i % 3, 0) as kind from generate_series(1, 120000) i;
analyze reading;
select count(*), sum(n * n), sum(total), sum(kinds), sum(bits) from (
  select count(*) as n, sum(value) filter (where kind = 1) as total, count(distinct kind) as kinds, bit_or(value) as bits from reading group by meter
) meters;
