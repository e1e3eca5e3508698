//! The few things that need `unsafe`: forks, threads and marks.
#![allow(unsafe_code)]

pub mod fork;
pub mod lock;
pub mod mark;
pub mod thread;
