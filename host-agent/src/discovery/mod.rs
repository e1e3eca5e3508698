//! Which processes are VMs, and what they are made of.
//!
//! Any local user can forge a command line or a thread's name. So those are trusted only in a
//! process that runs a VMM's program, as an allowed user, and holds a KVM VM.

mod arguments;
mod command;
mod descriptors;
mod disks;
mod ended;
mod libvirt;
mod options;
mod process;
mod qemu;
mod registry;
mod storage;
mod threads;
mod unknown_vmms;
mod vsock;

pub use arguments::parse_arguments;
pub use command::{Command, Vmm};
pub use descriptors::{Descriptors, Passthrough, Tap};
pub use disks::storage_of;
pub use libvirt::Domain;
pub use process::Process;
pub use registry::{Changes, Registry, Rejection, Scan, scan_proc};
pub use storage::Storage;
pub use threads::{unplugged_vcpus, vcpu_threads};
pub use unknown_vmms::UnknownVmms;
pub use vsock::{holds_vsock, shares_cids};
