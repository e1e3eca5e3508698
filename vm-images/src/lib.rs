//! A KVM host with a PMU, and its guests, on any Linux machine.
//!
//! QEMU emulates the host in software, and a real kernel, KVM, vsock and perf run on it.
//! The outer machine's KVM and vsock are never touched. The same calls, files and seed give the
//! same results, as long as one thread makes the calls.
//!
//! ```
//! use vpapi_lab::{Cmd, GuestSpec, Host, HostSpec};
//!
//! let (host, [guest]) = Host::boot_with(HostSpec::default(), [GuestSpec::default()])?;
//! let _neighbour = host.steal()?;
//! let output = guest.run(Cmd::new("uname").arg("-m"))?;
//! assert_eq!(output.stdout, "aarch64\n");
//! # Ok::<(), vpapi_lab::Error>(())
//! ```

mod arch;
mod cache;
mod cmd;
mod cpu;
mod emulator;
mod error;
mod files;
mod guest;
mod host;
mod image;
mod job;
mod link;
mod machine;
mod process;
mod qmp;
mod recipe;
mod runner;
mod spec;
mod stage;
mod tools;
mod vmm;
mod wire;

pub use arch::Arch;
pub use cache::digest;
pub use cmd::{BROKER, Cmd, Output, STAGE_DIR, WORK_DIR, shell_status};
pub use cpu::Like;
pub use error::{Error, Result};
pub use guest::Guest;
pub use host::{AGENT_CONFIG, AGENT_CONFIG_PATH, Host};
pub use image::Kernel;
pub use job::Job;
pub use machine::Machine;
pub use rustix::process::Signal;
pub use spec::{GuestSpec, HostSpec, SEED_VARIABLE};
pub use stage::default_stage;
