-- Lending libraries. `loan` has a partition for each month of 2024, and a default one for NULL and later days.
create table branch (id int primary key, city text not null, region char(5), budget numeric(12, 2));
insert into branch
select i, 'city ' || i % 5, (array['north', 'east', 'west', null])[1 + i % 4], nullif(i % 7, 0) * 1000.25
from generate_series(1, 8) i;

create table member (id int primary key, branch_id int references branch, name varchar(20) not null, age smallint, mentor_id int);
insert into member
select i, nullif(i % 7, 0), 'member ' || i, case when i % 9 > 0 then 10 + i * 7 % 60 end, nullif(i / 3, 0)
from generate_series(1, 60) i;

create table book (id bigint primary key, title text not null, genre text, price numeric(8, 2), weight float8, tags int[]);
insert into book
select i, 'title ' || i * 37 % 101, (array['crime', 'poetry', 'travel', 'science', null])[1 + i % 5],
       case when i % 11 > 0 then i * 13 % 50 + 0.99 end, i % 16 / 4.0, array[i % 3, i % 5]
from generate_series(1, 120) i;

create table calendar (day date primary key, month int not null, quarter int not null, holiday text);
insert into calendar
select d, extract(month from d), extract(quarter from d),
       case d::date when '2024-03-29' then 'spring' when '2024-04-01' then 'spring' when '2024-12-25' then 'winter' end
from generate_series(timestamp '2024-01-01', '2024-12-31', '1 day') d;

create table loan (id int not null, day date, member_id int, book_id bigint not null references book, days int, fee numeric(8, 2))
partition by range (day);
do $$ begin
  for m in 1..12 loop
    execute format('create table loan_%s partition of loan for values from (%L) to (%L)',
                   m, make_date(2024, m, 1), make_date(2024, m, 1) + interval '1 month');
  end loop;
end $$;
create table loan_other partition of loan default;
insert into loan
select i, case when i % 97 > 0 then date '2024-01-01' + i * 7 % 380 end, nullif(i * 11 % 53, 0), 1 + i * 17 % 100,
       nullif(i % 30, 29), case when i % 4 > 0 then i % 41 * 0.25 end
from generate_series(1, 6000) i;

create table nothing (id int, note text);
vacuum analyze;
