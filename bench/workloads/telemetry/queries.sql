-- In the first nine, a join decides which partitions matter. The others give pruning by joins nothing to do.

-- heat_wave
select c.day, sum(r.kwh), avg(r.volts)
from reading r join calendar c using (day)
where c.event = 'heat wave'
group by c.day order by c.day;

-- storm_by_region
select s.region, count(*), sum(r.kwh)
from reading r join calendar c using (day) join meter m on m.id = r.meter join site s on s.id = m.site
where c.event = 'storm'
group by s.region order by s.region;

-- two_christmases
select day, sum(kwh), rank() over (order by sum(kwh) desc)
from reading
where day in (select day from calendar where event = 'Christmas')
group by day order by day;

-- during_floods
select o.id, count(*), sum(r.kwh)
from outage o join meter m on m.site = o.site join reading r on r.meter = m.id and r.day between o.first_day and o.last_day
where o.cause = 'flood'
group by o.id order by o.id;

-- silent_in_storm
select count(*)
from meter m
where not exists (select from reading r join calendar c using (day) where r.meter = m.id and c.event = 'storm');

-- quarter_rollup
select c.month, s.kind, sum(r.kwh)
from reading r join calendar c using (day) join meter m on m.id = r.meter join site s on s.id = m.site
where c.month between '2025-04-01' and '2025-06-01'
group by rollup (c.month, s.kind) order by 1, 2;

-- billed_against_used
with used as (
  select c.month, r.meter, sum(r.kwh) as kwh
  from reading r join calendar c using (day) where c.event = 'heat wave' group by 1, 2
)
select i.tariff, sum(i.amount), sum(used.kwh)
from invoice_line i join used using (month, meter)
group by i.tariff order by i.tariff;

-- invoices_of_event_months
select month, tariff, sum(amount)
from invoice_line
where month in (select month from calendar where event = 'storm')
group by month, tariff order by month, tariff;

-- alarms_of_one_meter
select a.raised, a.severity, a.message
from alarm a join meter m on m.id = a.meter
where m.serial = upper(left(md5('4242'), 10))
order by a.raised;

-- one_week
select quality, count(*), sum(kwh) from reading where day between '2025-03-03' and '2025-03-09' group by quality order by quality;

-- every_sunday
select c.month, sum(r.kwh)
from reading r join calendar c using (day)
where c.weekday = 7
group by c.month order by c.month;

-- top_meters
select m.serial, sum(r.kwh) as kwh
from reading r join meter m on m.id = r.meter
group by m.serial order by kwh desc, m.serial limit 10;

-- hospitals
select s.name, count(*) filter (where r.quality = 'estimated'), max(r.kwh)
from reading r join meter m on m.id = r.meter join site s on s.id = m.site
where s.kind = 'hospital'
group by s.name order by s.name;

-- alarms_by_model
select m.model, a.severity, count(*), count(distinct a.meter)
from alarm a join meter m on m.id = a.meter
group by m.model, a.severity order by m.model, a.severity;
