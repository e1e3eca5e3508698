//! libpapi in the place of PAPI's own.

mod abi;
mod conda;
mod lab;
mod leaks;
mod presets;
mod regions;
mod tools;
