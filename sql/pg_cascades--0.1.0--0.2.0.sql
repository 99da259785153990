\echo Use "ALTER EXTENSION pg_cascades UPDATE" to load this file. \quit

-- Names that start with pg_ are reserved for PostgreSQL's own schemas.
CREATE SCHEMA cascades;
COMMENT ON SCHEMA cascades IS 'tools of pg_cascades';
GRANT USAGE ON SCHEMA cascades TO PUBLIC;

CREATE FUNCTION cascades.read_statistics()
RETURNS TABLE (
    outcome text,
    reason text,
    statements bigint,
    planning_ms double precision,
    partitions_read bigint,
    partitions_skipped bigint,
    since timestamptz
)
LANGUAGE c PARALLEL SAFE ROWS 10
AS 'MODULE_PATHNAME', 'cascades_read_statistics';

CREATE VIEW cascades.statistics AS SELECT * FROM cascades.read_statistics();
COMMENT ON VIEW cascades.statistics IS 'what pg_cascades has done with the statements of this database';
GRANT SELECT ON cascades.statistics TO PUBLIC;

CREATE FUNCTION cascades.reset_statistics()
RETURNS void
LANGUAGE c PARALLEL SAFE
AS 'MODULE_PATHNAME', 'cascades_reset_statistics';
COMMENT ON FUNCTION cascades.reset_statistics IS 'sets cascades.statistics to zero';
REVOKE ALL ON FUNCTION cascades.reset_statistics FROM PUBLIC;

CREATE FUNCTION cascades.compare(query text)
RETURNS TABLE (
    answers_agree boolean,
    row_count bigint,
    postgres_ms double precision,
    cascades_ms double precision,
    postgres_partitions bigint,
    cascades_partitions bigint,
    passed_on_because text
)
LANGUAGE c STRICT ROWS 1
AS 'MODULE_PATHNAME', 'cascades_compare';
COMMENT ON FUNCTION cascades.compare IS 'runs a query with pg_cascades off and on';

CREATE FUNCTION cascades.memo(query text, format text DEFAULT 'text')
RETURNS SETOF text
LANGUAGE c STRICT
AS 'MODULE_PATHNAME', 'cascades_memo';
COMMENT ON FUNCTION cascades.memo IS 'the alternatives that pg_cascades weighs for a query, as text or graphviz';
