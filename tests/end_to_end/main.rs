//! StableHLO in, results out: every back end against the reference interpreter.

mod attention;
mod back_ends;
mod collectives;
mod deterministic;
mod dynamic;
mod epilogues;
mod failures;
mod filetests;
mod fixtures;
mod gemms;
mod generated;
mod incremental;
mod kernels;
mod long_sums;
mod loops;
mod nvidia;
mod operations;
mod passes;
mod polymorphic;
mod processors;
mod prologues;
mod statistics;
mod support;
mod tuning;
