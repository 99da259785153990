-- Where a column lies depends on the NULLs, widths and padding of those before it.
create table mixed ();
do $$
declare
  types text[] := '{bool,int8,int2,text,int4,int4,"numeric(9,2)",macaddr,macaddr,float8,"char(3)",bytea,timetz,int2,name,"numeric(18,5)",interval}';
  makers text[] := array['i % 2 = 0', '-i * 9999999999', 'i', 'repeat(''t'', i % 5 * 40)', '-i', 'i * 3', '(i - 300) * 1234.5',
    '''08:00:2b:01:02:03''', '''08:00:2b:01:02:04''', 'i / 8.0', 'i % 100', 'repeat(''b'', i % 3)::bytea', '''04:05+02''', '-i',
    '''n'' || i', 'i::numeric ^ 4 / 7', 'i * interval ''1 hour'''];
  row_of text := '';
begin
  for c in 0 .. 139 loop
    execute format('alter table mixed add column c%s %s', c, types[c % 17 + 1]);
    -- The first rows have no NULL, and some columns never have one.
    row_of := row_of || format(', case when i < 200 or %1$s %% 5 = 0 or hashint4(i * 140 + %1$s) %% 3 <> 0 then (%2$s)::%3$s end',
                               c, makers[c % 17 + 1], types[c % 17 + 1]);
    if c in (5, 63, 64, 139) then
      execute format('insert into mixed select %s from generate_series(1, 600) i', substr(row_of, 2));
    end if;
  end loop;
end $$;

select * from mixed;
select c139, c128, c127, c65, c64, c63, c9, c1 from mixed;
select c2, c63, c70 from mixed where c132 < -5 and c4 < -100 and c64 is not null and c3 <> '';
select c6, sum(c15), sum(c66), sum(c125), count(c129) from mixed group by 1;
select ctid, xmax, tableoid::regclass, c19 from mixed where c2 % 7 = 0 and c121 > 100;
select m, m.c2, m from mixed m where c2 = 333;

-- A declared scale gives scaled integers, unless one value of a run has no such form.
create table price (id int, cents numeric(10,2), whole numeric(18), tiny numeric(3,7), rounded numeric(4,-2), plain numeric(8,3));
alter table price alter plain set storage plain;
insert into price
select i, case when i = 2500 then 'NaN' else (i - 1500) * 10.0 ^ (i % 6 - 2) end, (i - 1500) * 10::numeric ^ (i % 15), i % 999 / 1e7, i * 100, i / 8.0
from generate_series(1, 3000) i;
alter table price add column fee numeric(6,2) default 1.5;
insert into price (id, fee) values (0, null), (-1, 2.25);

select id % 700, sum(cents), sum(whole), sum(tiny), sum(rounded), sum(plain), sum(fee) from price group by 1;
select id from price where cents > 999.99 and whole < 1e12 and fee = 1.5;

-- Leading integers, behind NULLs of their own width and of others, and in rows that are older than the column.
create table lead_in as
  select nullif(i % 7, 0) as a, nullif(i % 5, 0) as b, i % 3 as c, nullif(i, 4000)::int8 as d, (i % 4)::int2 as e, nullif(i % 9, 1)::int8 as f
  from generate_series(1, 6000) i;
alter table lead_in add g int default 5, add h int;
insert into lead_in select null, null, null, null, null, null, nullif(i % 6, 0), i from generate_series(1, 2000) i;
vacuum analyze lead_in;
select a, count(*) from lead_in where c = 1 group by 1;
select b, count(*) from lead_in where a is null group by 1;
select count(*), sum(d) from lead_in where f > 4;
select count(*), count(h) from lead_in where g = 5;
select count(*), sum(f) from lead_in where a > 0 and b > 0 and d > 3000;
