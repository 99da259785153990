-- `call loopback.shard(n)` makes foreign tables of most leaves in `public`. They reach their rows in this same database.
create schema loopback;
create extension postgres_fdw schema loopback;
do $$ begin
  execute format('create server loopback foreign data wrapper postgres_fdw options (host %L, port %L, dbname %L, '
                 'options ''-c pg_cascades.enable=off'', fetch_size ''30'')',
                 coalesce(host(inet_server_addr()), current_setting('unix_socket_directories')),
                 current_setting('port'), current_database());
  execute format('create user mapping for public server loopback options (user %L, password_required ''false'')', current_user);
end $$;

create procedure loopback.shard(seed int) language plpgsql as $$
declare leaf record;
begin
  -- A table with a unique index cannot have a foreign partition.
  for leaf in
    select relname, inhparent::regclass as parent, pg_get_expr(relpartbound, oid) as bound, hashtext(relname) # seed as luck
    from pg_class join pg_inherits on inhrelid = oid
    where relispartition and relkind = 'r' and not exists (select from pg_index where indrelid = inhparent and indisunique)
    order by relname
  loop
    continue when leaf.luck % 4 = 0;
    execute format('alter table %s detach partition %I', leaf.parent, leaf.relname);
    execute format('create foreign table %I partition of %s %s server loopback options (table_name %L, async_capable %L)',
                   leaf.relname || '_shard', leaf.parent, leaf.bound, leaf.relname, (leaf.luck % 3 <> 0)::text);
    -- The other connection must not wait for this one's locks.
    commit;
    if seed % 2 = 0 then
      execute format('analyze %I', leaf.relname || '_shard');
    end if;
  end loop;
end $$;
