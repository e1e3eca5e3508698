//! A job's processes and threads as `/proc` shows them, for `stat` and for profiles of real time.

mod budget;
mod call;
mod sleep;
mod tree;

pub use self::budget::Budget;
pub use self::call::Call;
pub use self::sleep::Sleep;
#[cfg(target_arch = "x86_64")]
pub use self::sleep::{is_fifo, socket_protocol};
pub use self::tree::{Tree, process_folder, thread_folder};
