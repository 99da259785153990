-- by_public_id
SELECT * FROM ticket WHERE public_id = md5('t4711')::uuid;
-- sign_in
SELECT p.*, t.tier FROM person p JOIN tenant t ON t.slug = p.tenant WHERE lower(p.email) = 'person900@example.com' AND p.deleted_at IS NULL LIMIT 1;
-- first_page
SELECT * FROM ticket WHERE tenant = 'tenant-7' ORDER BY opened DESC LIMIT 25;
-- keyset_page
SELECT id, subject, opened FROM ticket WHERE (opened, id) < (timestamptz '2025-03-01', 200000) ORDER BY opened DESC, id DESC LIMIT 50;
-- offset_page
SELECT t.id, t.subject, p.name FROM ticket t JOIN person p ON p.id = t.requester ORDER BY t.opened DESC LIMIT 25 OFFSET 5000;
-- page_with_relations
SELECT t.id, t.subject, r.name, a.name, n.name FROM ticket t JOIN person r ON r.id = t.requester LEFT JOIN person a ON a.id = t.assignee JOIN tenant n ON n.slug = t.tenant WHERE t.status = 'open' AND t.priority = 3 ORDER BY t.opened LIMIT 20;
-- page_with_counts
SELECT t.id, (SELECT count(*) FROM reply r WHERE r.ticket = t.id), (SELECT max(sent) FROM reply r WHERE r.ticket = t.id) FROM ticket t WHERE t.tenant = 'tenant-30' ORDER BY t.opened DESC LIMIT 30;
-- page_as_json
SELECT t.id, labels.list, replies.list FROM (SELECT id FROM ticket WHERE tenant = 'tenant-2' ORDER BY opened DESC LIMIT 20) t LEFT JOIN LATERAL (SELECT json_agg(l.name ORDER BY l.name) list FROM ticket_label tl JOIN label l ON l.id = tl.label WHERE tl.ticket = t.id) labels ON true LEFT JOIN LATERAL (SELECT json_agg(json_build_object('by', p.name, 'at', r.sent) ORDER BY r.sent) list FROM reply r JOIN person p ON p.id = r.author WHERE r.ticket = t.id) replies ON true ORDER BY t.id;
-- preload_replies
SELECT * FROM reply WHERE ticket IN (11, 502, 9003, 70004, 120005, 180006, 250007, 299008) ORDER BY ticket, sent;
-- thread
SELECT r.sent, r.body, p.name, n.name FROM reply r JOIN person p ON p.id = r.author JOIN ticket t ON t.id = r.ticket JOIN tenant n ON n.slug = t.tenant WHERE t.public_id = md5('t1205')::uuid ORDER BY r.sent;
-- page_total
SELECT count(*) FROM ticket WHERE tenant = 'tenant-90' AND status <> 'closed';
-- large_tenant_total
SELECT count(*) FROM ticket WHERE tenant = 'tenant-1' AND status = 'closed';
-- any_open
SELECT EXISTS (SELECT FROM ticket t JOIN person p ON p.id = t.requester WHERE t.status = 'open' AND p.role = 'agent');
-- by_label
SELECT DISTINCT t.id, t.subject, t.opened FROM ticket t JOIN ticket_label tl ON tl.ticket = t.id JOIN label l ON l.id = tl.label WHERE l.name IN ('label-150', 'label-151') ORDER BY t.opened DESC LIMIT 40;
-- two_labels
SELECT count(*) FROM ticket t WHERE EXISTS (SELECT FROM ticket_label a WHERE a.ticket = t.id AND a.label = 3) AND EXISTS (SELECT FROM ticket_label b WHERE b.ticket = t.id AND b.label = 40);
-- search_subject
SELECT id, subject FROM ticket WHERE subject ILIKE '%outage #1234%' ORDER BY opened DESC LIMIT 20;
-- search_people
SELECT id, name, email FROM person WHERE name ILIKE '%abc%' OR email LIKE '%777%' ORDER BY name, id LIMIT 25;
-- json_contains
SELECT t.id, p.email FROM ticket t JOIN person p ON p.id = t.requester WHERE t.fields @> '{"vip": true}' ORDER BY t.id;
-- json_breakdown
SELECT fields ->> 'channel', count(*), sum((fields ->> 'seats')::int) FROM ticket GROUP BY 1 ORDER BY 1;
-- json_join
SELECT n.settings ->> 'region', p.profile ->> 'lang', count(*) FROM person p JOIN tenant n ON n.slug = p.tenant WHERE p.deleted_at IS NULL GROUP BY 1, 2 ORDER BY 1, 2;
-- status_board
SELECT status, priority, count(*) FROM ticket GROUP BY 1, 2 ORDER BY 1, 2;
-- last_week
SELECT date_trunc('day', opened), count(*), avg(satisfaction) FROM ticket WHERE opened >= '2025-09-01' AND opened < '2025-09-08' GROUP BY 1 ORDER BY 1;
-- filled_calendar
SELECT day::date, count(t.id) FROM generate_series(timestamptz '2025-06-01', '2025-06-30', '1 day') day LEFT JOIN ticket t ON t.opened >= day AND t.opened < day + interval '1 day' GROUP BY 1 ORDER BY 1;
-- monthly_by_tier
SELECT to_char(t.opened, 'YYYY-MM'), n.tier, count(*), count(DISTINCT t.requester) FROM ticket t JOIN tenant n ON n.slug = t.tenant GROUP BY 1, 2 ORDER BY 1, 2;
-- time_to_close
SELECT priority, percentile_disc(0.9) WITHIN GROUP (ORDER BY closed - opened), max(closed - opened) FROM ticket WHERE closed IS NOT NULL GROUP BY 1 ORDER BY 1;
-- leaderboard
SELECT p.id, p.name, count(*), sum(r.minutes) FROM reply r JOIN person p ON p.id = r.author WHERE p.role = 'agent' GROUP BY p.id ORDER BY 4 DESC, 1 LIMIT 10;
-- first_response
SELECT t.priority, avg(extract(epoch FROM f.sent - t.opened)) FROM ticket t JOIN (SELECT ticket, min(sent) sent FROM reply WHERE is_public GROUP BY 1) f ON f.ticket = t.id WHERE t.tenant = 'tenant-12' GROUP BY 1 ORDER BY 1;
-- latest_reply
SELECT DISTINCT ON (r.ticket) r.ticket, r.sent, r.body FROM reply r JOIN ticket t ON t.id = r.ticket WHERE t.status = 'pending' ORDER BY r.ticket, r.sent DESC;
-- latest_per_tenant
SELECT n.slug, t.id FROM tenant n, LATERAL (SELECT id FROM ticket WHERE tenant = n.slug ORDER BY opened DESC LIMIT 3) t ORDER BY 1, 2;
-- ranked_invoices
SELECT * FROM (SELECT tenant, number, amount, row_number() OVER (PARTITION BY tenant ORDER BY amount DESC, number) place FROM invoice) ranked WHERE place <= 2 ORDER BY tenant, place;
-- running_balance
SELECT number, sum(amount) OVER (ORDER BY issued, number) FROM invoice WHERE tenant = 'tenant-44' ORDER BY issued, number;
-- revenue
SELECT date_trunc('quarter', issued), currency, sum(amount), sum(amount) FILTER (WHERE paid IS NULL), avg(amount) FROM invoice GROUP BY ROLLUP (1, 2) ORDER BY 1, 2;
-- never_wrote
SELECT count(*) FROM person p WHERE NOT EXISTS (SELECT FROM ticket t WHERE t.requester = p.id);
-- unlabelled_page
SELECT t.id FROM ticket t LEFT JOIN ticket_label tl ON tl.ticket = t.id WHERE tl.ticket IS NULL ORDER BY t.id DESC LIMIT 100;
-- tenant_overview
SELECT n.slug, (SELECT count(*) FROM person WHERE tenant = n.slug), (SELECT sum(amount) FROM invoice WHERE tenant = n.slug AND paid IS NULL), (SELECT max(opened) FROM ticket WHERE tenant = n.slug) FROM tenant n WHERE n.tier = 'enterprise' ORDER BY 1;
-- mine_or_assigned
SELECT id, subject FROM ticket WHERE requester = md5('p4000')::uuid OR assignee = md5('p4000')::uuid ORDER BY opened DESC;
-- activity_feed
SELECT * FROM (SELECT opened, subject FROM ticket WHERE requester = md5('p620')::uuid UNION ALL SELECT sent, body FROM reply WHERE author = md5('p620')::uuid) feed ORDER BY 1 DESC, 2 LIMIT 20;
-- cohorts
WITH firsts AS (SELECT requester, date_trunc('month', min(opened)) cohort FROM ticket GROUP BY 1) SELECT f.cohort, date_trunc('month', t.opened), count(DISTINCT t.requester) FROM firsts f JOIN ticket t USING (requester) GROUP BY 1, 2 ORDER BY 1, 2;
-- label_list
SELECT t.id, string_agg(l.name, ', ' ORDER BY l.name) FROM ticket t JOIN ticket_label tl ON tl.ticket = t.id JOIN label l ON l.id = tl.label WHERE t.opened >= '2025-08-01' GROUP BY t.id ORDER BY t.id;
-- export
SELECT t.*, p.email FROM ticket t JOIN person p ON p.id = t.requester WHERE t.tenant = 'tenant-3' ORDER BY t.id;
