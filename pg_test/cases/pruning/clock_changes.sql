-- Hourly partitions around the days on which a zone's midnight came twice, never, or was stepped back over.
create table reading (at timestamptz) partition by range (at);
create table reading_rest partition of reading default;
create table change (day date);
insert into change values ('2006-10-29'), ('2018-11-04'), ('2011-12-30');
do $$ declare hour timestamptz; begin
  for hour in select generate_series(day - interval '24 hours', day + interval '42 hours', '3 hours') from change loop
    execute format('create table %I partition of reading for values from (%L) to (%L)',
                   'reading_' || to_char(hour, 'YYYYMMDDHH24'), hour, hour + interval '3 hours');
  end loop;
end $$;
insert into reading select generate_series(day - interval '3 days', day + interval '3 days', '1 minute') from change;
insert into reading values ('infinity'), ('-infinity'), (null);
create table wanted (label text, day date);
insert into wanted select 'on', day from change union all select 'before', day - 1 from change union all select 'after', day + 1 from change;
insert into wanted values ('endless', 'infinity'), ('last', '5874897-12-31'), ('first', '4714-11-24 BC');
analyze;

--! reads reading 60
select day, count(*) from reading join wanted on at::date = day where label = 'on' group by 1;
select day, count(*) from reading join wanted on at::date = day where label in ('endless', 'last', 'first') group by 1;

set timezone = 'America/St_Johns';
select day, count(*) from reading join wanted on at::date = day where label = 'on' group by 1;
select day, count(*) from reading join wanted on at::date = day where label = 'before' group by 1;
select count(*) from reading where at::date < '2006-10-29';
set timezone = 'America/Havana';
select day, count(*) from reading join wanted on at::date = day where label = 'on' group by 1;
select day, count(*) from reading join wanted on date_trunc('day', at) = day where label = 'on' group by 1;
set timezone = 'America/Sao_Paulo';
select day, count(*) from reading join wanted on date_trunc('day', at) = day::timestamptz where label = 'on' group by 1;
select day, count(*) from reading join wanted on at >= day and at < day + 1 where label = 'before' group by 1;
set timezone = 'Pacific/Apia';
select day, count(*) from reading join wanted on at::date = day where label = 'after' group by 1;
select day, count(*) from reading join wanted on date_trunc('month', at) = date_trunc('month', day) where label = 'on' group by 1;
