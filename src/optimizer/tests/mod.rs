//! The optimizer against a made-up catalog: trees in, trees out, and no server.

mod rules;
mod search;
mod shards;
mod world;
