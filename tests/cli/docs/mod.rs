//! The commands in the manual work, and its links lead somewhere.

mod commands;
mod links;
mod page;
