//! `PAPI_dmem_info_t`: the process's use of memory.

use super::files::{Root, kibibytes};
use crate::abi::{MemoryUse, PAPI_ESYS, int};
use crate::boundary::{Outcome, fail};

pub fn memory_use() -> Outcome<MemoryUse> {
    let status = Root::system().text("proc/self/status");
    if status.is_empty() {
        return fail(PAPI_ESYS, "cannot read /proc/self/status");
    }
    let get = |key| kibibytes(&status, key).unwrap_or(0);
    Ok(MemoryUse {
        peak: get("VmPeak"),
        size: get("VmSize"),
        resident: get("VmRSS"),
        high_water_mark: get("VmHWM"),
        shared: get("RssFile") + get("RssShmem"),
        text: get("VmExe"),
        library: get("VmLib"),
        heap: get("VmData"),
        locked: get("VmLck"),
        stack: get("VmStk"),
        pagesize: int(rustix::param::page_size()).into(),
        pte: get("VmPTE"),
    })
}
