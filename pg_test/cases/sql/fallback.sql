\i library

--! fallback
select m.id from member m join branch b on b.id = m.branch_id for update of m;
--! fallback
select * from (select id from member for share) m join branch using (id);
