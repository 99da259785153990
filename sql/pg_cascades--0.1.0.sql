\echo Use "CREATE EXTENSION pg_cascades" to load this file. \quit

-- The library refuses to load unless it was preloaded, and its hint says what to set.
LOAD 'MODULE_PATHNAME';
