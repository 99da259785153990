-- A user's hashable equality may return NULL, which is no match, even for a value and itself.
create table visit as
  select i as id, point(i % 7, i % 3 - 1) as place, (array['ann', 'bob', 'unknown', null])[1 + i % 4] as guest, array[i % 5] as rooms
  from generate_series(1, 120) i;
analyze visit;
create function same_place(a point, b point) returns bool language plpgsql immutable strict
  as 'begin return case when a[1] >= 0 and b[1] >= 0 then a ~= b end; end';
create function place_hash(a point) returns int language plpgsql immutable strict as 'begin return a[0]; end';
create operator = (leftarg = point, rightarg = point, function = same_place, commutator = =, hashes);
create operator class place_ops default for type point using hash as operator 1 =, function 1 place_hash(point);
create function same_name(a text, b text) returns bool language plpgsql immutable strict
  as $$begin return nullif(a, 'unknown') = b; end$$;
create operator === (leftarg = text, rightarg = text, function = same_name, commutator = ===, hashes);
create operator class name_ops for type text using hash as operator 1 ===, function 1 hashtext(text);
set enable_nestloop = off;

--! batch BatchHashJoin
select a.id, count(*) from visit a join visit b on a.place = b.place group by 1;
--! batch BatchHashJoin
select a.id, count(b.id) from visit a left join visit b on a.guest === b.guest group by 1;
--! batch BatchHashJoin
select id from visit a where not exists (select from visit b where a.place = b.place);
select id from visit a where exists (select from visit b where a.guest === b.guest);
--! batch BatchAggregate
select min(id), count(*) from visit group by place;

-- A polymorphic one needs to be told its types.
create function same_list(a anyarray, b anyarray) returns bool language plpgsql immutable strict
  as 'begin return a = b; end';
create operator === (leftarg = anyarray, rightarg = anyarray, function = same_list, commutator = ===, hashes);
create operator class list_ops for type anyarray using hash as operator 1 ===, function 1 hash_array(anyarray);
--! batch BatchHashJoin
select a.id, count(*) from visit a join visit b on a.rooms === b.rooms group by 1;
