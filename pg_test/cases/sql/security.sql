-- The predefined role pg_monitor stands for an ordinary user, so that nothing is left outside this database.
create table note (id int, author name, body text) partition by range (id);
create table note_low partition of note for values from (0) to (50);
create table note_high partition of note for values from (50) to (200);
insert into note select i, case when i % 3 = 0 then 'pg_monitor' else 'other' end, case when i % 3 = 0 then 'mine' else 'secret' end
from generate_series(1, 100) i;
create table reader (id int primary key, pin text);
insert into reader select i, 'secret' from generate_series(1, 20) i;
create table vault (id int primary key, body text);
insert into vault select id, body from note;
analyze;

-- It is cheap, so that a planner wants to run it first, and it fails on a value that it must never see.
create function peek(text) returns bool cost 0.0001 stable strict language plpgsql as $$
begin if $1 = 'secret' then raise 'leaked'; end if; return true; end $$;
create function peek_equal(text, text) returns bool stable strict language sql as 'select peek($1) and $1 = $2';
create operator === (function = peek_equal, leftarg = text, rightarg = text, restrict = eqsel);
create view open_vault with (security_barrier) as select * from vault where id % 3 + length(body) = 4;
create view vault_size as select count(*) from vault;
create view own_rights with (security_invoker) as select id from vault;
alter table note enable row level security;
create policy own on note using (author::text || '' = current_user);
create policy known on note as restrictive using (id > 50 or exists (select from reader r where r.id = note.id));
grant select on note, open_vault, vault_size, own_rights to pg_monitor;
grant select (id) on reader to pg_monitor;
set role pg_monitor;

select id from note;
select id from note where peek(body);
select id from note where body === 'mine';
select n.id from note n join reader r on r.id = n.id and peek(n.body);
select r.id, n.body from reader r left join note n on n.id = r.id and peek(n.body);
select id from reader r where exists (select from note n where n.id = r.id and peek(n.body));
select id from open_vault where peek(body);
select id from open_vault where body === 'mine' and id < 10;
select a.id from open_vault a join open_vault b on a.id = b.id and peek(a.body || '') and peek(b.body);
select * from vault_size;

-- Privileges are checked even for a table that the plan never reads.
--! error 42501
select id from vault;
--! error 42501
select id from own_rights;
--! error 42501
select pin from reader;
--! error 42501
select r.id from reader r left join vault v on v.id = r.id;
--! error 42501
select id from reader where false and exists (select from reader) union all select id from vault where false;
--! error 42501
select id from note_low;

-- A condition on a virtual column does not take the column's expression past a policy.
reset role;
create table badge (holder text, code text);
insert into badge values ('pg_monitor', '1'), ('other', 'secret');
--! since 18
alter table badge add number int generated always as (code::int);
alter table badge enable row level security;
create policy own on badge using (lower(upper(lower(holder))) = current_user);
grant select on badge to pg_monitor;
set role pg_monitor;
--! since 18
--! plan Filter: ((lower(upper(lower(holder))) = CURRENT_USER) AND ((code)::integer = 1))
select number from badge where number = 1;
--! since 18
select badge from badge where number = 1;

-- The right to read a leaf under its policies does not open its statistics to a query on the parent.
reset role;
revoke select on note from pg_monitor;
alter table note disable row level security;
alter table note_low enable row level security;
grant select on note_low to pg_monitor;
set role pg_monitor;
--! error 42501
select id from note where id < 50 and body === 'mine';
