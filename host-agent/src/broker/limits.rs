//! What one guest can make the broker do. `docs/protocol.md` lists these beside the wire's own.

use std::time::Duration;

/// Connections of one VM. Each thread that counts has two or three.
pub const CONNECTIONS_PER_VM: usize = 2048;
/// Connections of all VMs.
pub const CONNECTIONS: usize = 16_384;
/// Connections that are being refused. Past this, one is closed without an answer.
pub const REFUSING: usize = 256;
/// A VM's lasting rate of requests. Past it, its requests wait.
pub const REQUESTS_PER_SECOND: u32 = 100_000;
/// How many requests a VM may be ahead of that rate.
pub const REQUEST_BURST: u32 = 50_000;
/// What a request that opens perf events or reads `/proc` counts as.
pub const SLOW_REQUEST: u32 = 20;
/// Timeline records of one VM that the agent reads in a second, between requests.
pub const SAMPLES_PER_SECOND: u64 = 2_000_000;
/// How long a guest may take over its handshake, the rest of a frame, or taking a reply.
pub const PATIENCE: Duration = Duration::from_secs(30);
