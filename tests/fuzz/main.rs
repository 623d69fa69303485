//! Fuzzes the crates' public readers. Targets for private parsers are in the parsers' own crates.

mod logs;
mod parsers;
