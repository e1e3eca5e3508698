//! What one thread is doing, with its registers and the top of its stack.

use crate::profile::state::State;
use crate::profile::unwind::UserRegisters;

#[derive(Default)]
pub struct Capture {
    /// `None` in user mode, and where `kernel` tells more.
    pub state: Option<State>,
    /// The kernel's call chain, from the innermost.
    pub kernel: Vec<u64>,
    pub registers: Option<UserRegisters>,
    pub stack: Vec<u8>,
}

impl From<State> for Capture {
    fn from(state: State) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }
}
