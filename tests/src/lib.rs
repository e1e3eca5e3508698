//! End-to-end tests of vpapi.
