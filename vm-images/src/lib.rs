//! An emulated KVM host with a PMU, and its guests, on any Linux machine.
