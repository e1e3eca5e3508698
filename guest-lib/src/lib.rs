//! Performance counters and timers that tell the truth inside virtual machines.
