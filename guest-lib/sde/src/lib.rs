//! libsde: the counters that a program defines, and the functions through which libpapi reads them.
//!
//! It does not depend on libpapi, and its interface to that is PAPI's. So either library works
//! with PAPI's build of the other.

mod boundary;
mod counting_set;
mod exports;
mod number;
mod program;
mod recorder;
mod registry;
mod status;
mod tool_interface;
