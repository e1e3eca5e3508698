//! libpapi in the place of PAPI's own.

mod abi;
mod lab;
mod leaks;
mod presets;
mod regions;
mod tools;
