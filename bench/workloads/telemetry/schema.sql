-- Two years of readings from a fleet of electricity meters, in weekly, monthly and hash partitions.
-- At scale 1 there are 6 million readings, 1 million invoice lines and 600,000 alarms.

create table calendar (day date primary key, month date not null, weekday int not null, event text);
insert into calendar
select day, date_trunc('month', day), extract(isodow from day),
       case when day between '2024-07-15' and '2024-07-21' then 'heat wave'
            when day between '2025-01-08' and '2025-01-10' then 'storm'
            when extract(month from day) = 12 and extract(day from day) = 25 then 'Christmas' end
from generate_series(timestamp '2015-01-01', '2034-12-31', '1 day') day;

create table site (id int primary key, name text not null, region text not null, kind text not null);
insert into site
select n, 'site ' || n, (array['north', 'east', 'south', 'west', 'islands'])[1 + n % 5],
       case when n % 100 = 0 then 'hospital' when n % 10 = 0 then 'factory' else 'housing' end
from generate_series(1, 500) n;

create table meter (id int primary key, site int not null references site, model text not null, serial text not null);
insert into meter
select n, 1 + n % 500, 'M' || 1 + n % 7, upper(left(md5(n::text), 10)) from generate_series(1, 20000) n;
create index on meter (serial);

create table outage (id int primary key, site int not null, first_day date not null, last_day date not null, cause text);
insert into outage
select n, 1 + n * 37 % 500, date '2024-01-01' + n * 18, date '2024-01-01' + n * 18 + n % 3,
       case when n % 13 = 0 then 'flood' else 'maintenance' end
from generate_series(1, 40) n;

create table reading (day date not null, meter int not null, kwh numeric(9, 3) not null, volts real, quality text)
partition by range (day);
create table invoice_line (month date not null, meter int not null, tariff text not null, amount numeric(10, 2) not null)
partition by list (month);
create table alarm (meter int not null, raised timestamptz not null, severity int not null, message text)
partition by hash (meter);

do $$ declare start date; begin
  for start in select generate_series(timestamp '2024-01-01', '2025-12-31', '7 days') loop
    execute format('create table %I partition of reading for values from (%L) to (%L)',
                   'reading_' || to_char(start, 'YYYYMMDD'), start, start + 7);
  end loop;
  for start in select generate_series(timestamp '2024-01-01', '2025-12-01', '1 month') loop
    execute format('create table %I partition of invoice_line for values in (%L)',
                   'invoice_line_' || to_char(start, 'YYYYMM'), start);
  end loop;
  for part in 0..31 loop
    execute format('create table alarm_%s partition of alarm for values with (modulus 32, remainder %1$s)', part);
  end loop;
end $$;

select setseed(0.5);

insert into reading
select date '2024-01-01' + (n * 730 / total)::int, 1 + floor(20000 * random() ^ 2), floor(random() * 40000)::int * 0.001,
       220 + random() * 20, case when n % 50 = 0 then 'estimated' else 'measured' end
from cast(6000000 * :scale as bigint) total, lateral (select generate_series(0, total - 1)) numbers (n);

insert into invoice_line
select date '2024-01-01' + (n * 24 / total) * interval '1 month', 1 + n % 20000,
       (array['day', 'night', 'peak'])[1 + n % 3], floor(random() * 30000)::int * 0.01
from cast(1000000 * :scale as bigint) total, lateral (select generate_series(0, total - 1)) numbers (n);

insert into alarm
select 1 + floor(20000 * random()), timestamptz '2024-01-01' + n * interval '730 days' / total, 1 + floor(5 * random() ^ 3),
       (array['voltage sag', 'cover opened', 'no signal', 'clock drift'])[1 + n % 4]
from cast(600000 * :scale as bigint) total, lateral (select generate_series(0, total - 1)) numbers (n);

vacuum (freeze, analyze);
