-- What looks like a key or a constraint but must not be relied on.
create table probe (id int, name text);
insert into probe values (1, 'a'), (2, 'B'), (null, null), (1, 'a');

create table deferred (id int primary key deferrable initially deferred, note text);
insert into deferred values (1, 'first');
begin;
insert into deferred values (1, 'second');
select p.id from probe p left join deferred d using (id);
select id, note from deferred group by id, note;
rollback;

create table partial (id int not null, note text);
create unique index on partial (id) where note = 'x';
insert into partial values (1, 'x'), (1, 'y'), (1, 'y');
select p.id from probe p left join partial d using (id);
select id, note, count(*) from partial group by id, note;

create table nullable (id int unique, note text);
insert into nullable values (null, 'x'), (null, 'y'), (1, 'z');
select id, note from nullable group by id, note;
select distinct id from nullable;
select p.id from probe p left join nullable n on n.id is not distinct from p.id;
--! error 21000
select (select note from nullable n where n.id is not distinct from p.id) from probe p;

create collation any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
create table cased (name text primary key);
insert into cased values ('b'), ('B');
select p.id from probe p left join cased c on c.name = p.name collate any_case;
select count(*) from probe p where name collate any_case in (select name from cased);

-- Keys that differ as numbers may be equal as floats.
create table large (id bigint primary key);
insert into large values (9007199254740992), (9007199254740993);
select count(*) from (values (9007199254740992::float8)) v (id) left join large using (id);

-- A row of NULLs is no NULL to COALESCE, though IS NULL says so.
create type pair as (a int, b int);
create table paired (id int, value pair not null);
insert into paired values (1, (null, null)), (2, (1, null));
select p.id, value is null, value is not null from probe p left join paired using (id);
select p.id from probe p left join paired d using (id) where value is null;
select a.id, b.id from paired a join paired b using (value);

-- Values that are equal and print differently.
create table amount (value numeric, span interval, padded bpchar, zero float8);
insert into amount values (1.0, '1 day', 'a', 0), (1.00, '24 hours', 'a ', '-0');
select a.value, b.value from amount a join amount b using (value) where a.value::text = '1.0';
select a.span, b.span from amount a join amount b using (span) where extract(day from a.span) = 1;
select a.zero, b.zero from amount a join amount b using (zero) where a.zero::text = '0';
select (select a.span::text || count(*) from probe p where p.id <= a.value) from amount a;
select (select count(*) from probe p where p.id = octet_length(a.padded)) from amount a;
