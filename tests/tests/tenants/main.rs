//! The tenant's side: measuring and comparing commands, MPI, Python, and installing.

mod ab;
mod causes;
mod code;
mod commands;
mod findings;
mod inexact;
mod inputs;
mod install;
mod jobs;
mod lab;
mod ledger;
mod mpi;
mod nodes;
mod packages;
mod page;
mod probe;
mod python;
mod real_time;
mod running;
mod stock;
mod support;
mod survival;
mod unchanged;
mod walkthroughs;
