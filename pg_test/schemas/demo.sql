create table calendar (day date primary key, campaign text);
insert into calendar
select day, case when day between '2024-11-23' and '2024-11-29' then 'Black Friday week' end
from generate_series(timestamp '2022-01-01', '2024-12-31', '1 day') day;

create table sale (day date not null, product int not null, amount numeric(10, 2) not null) partition by range (day);
do $$ declare month date; begin
  for month in select generate_series(timestamp '2022-01-01', '2024-12-01', '1 month') loop
    execute format('create unlogged table %I partition of sale for values from (%L) to (%L)',
                   'sale_' || to_char(month, 'YYYY_MM'), month, month + interval '1 month');
  end loop;
end $$;
insert into sale select date '2022-01-01' + i / 2738, i % 5000, i % 9973 * 0.01 from generate_series(1, 3000000) i;
vacuum analyze calendar, sale;
