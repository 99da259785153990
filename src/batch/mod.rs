//! Vectors, decimals, hash tables, filters and kernels. Nothing here calls PostgreSQL.
