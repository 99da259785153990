-- A function may return a negative integer whose datum is not sign-extended. So may a cast from oid.
create table item as select id, id::text as name, hashint4(id) as hash from generate_series(1, 3000) id;
create function add_hash(int, int) returns int language sql immutable strict return hashint4($1 # $2);
create aggregate last_hash(int) (sfunc = add_hash, stype = int, initcond = 0, finalfunc = hashint4);
analyze;

select count(*) from item where hashint4(id) < 0;
select sum(hashtext(name)), min(hashtext(name)), max(hashtext(name)), avg(hashtext(name)) from item;
select hashtext(name) % 4, abs(hashtext(name)) % 3, count(*) from item group by 1, 2;
select id, hashtext(name)::bigint, hashtext(name)::numeric, hashtext(name)::float8 from item order by hashtext(name) limit 5;
select count(*) from item a join item b on a.hash = hashint4(b.id);
select count(*) from item where (id + 2147482000::bigint)::oid::int < 0;
select count(*) from item where ('x' || left(md5(name), 8))::bit(32)::int < 0;

-- As a constant, as a parameter, in a row of one of PostgreSQL's nodes, and as the result of an aggregate.
select id from item where hash = hashint4(1);
select id, hash / hashint4(1), hash::bigint + hashint4(1) from item where id < 4;
select id from item where hash = (select hashint4(min(id)) from item);
select count(*) from item join (select hashint4(g) as hash from generate_series(1, 50) g offset 0) given using (hash);
select count(*) from (select last_hash(id) as hash from item group by id) hashed where hash < 0;
