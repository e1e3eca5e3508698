//! The structures of `papi_types.h` and `papi_virt.h`. An address that we only hand on is a `usize`.
#![allow(non_snake_case)]

use std::ffi::{c_int, c_uint, c_ulong};

use super::Text;
use super::macros::structures;

/// The most native events that an [`EventInfo`] can name.
pub const MAX_INFO_TERMS: usize = 12;

pub type ComponentInfo6_0 = ComponentInfo<128, 0, 0, 0, 40>;
pub type ComponentInfo7_0 = ComponentInfo<1024, 0, 0, 1, 80>;
pub type ComponentInfo7_2 = ComponentInfo<1024, 1024, 1, 1, 80>;

/// The bit fields that end a [`ComponentInfo`].
pub mod feature {
    pub const HARDWARE_INTR: u32 = 1;
    pub const KERNEL_MULTIPLEX: u32 = 1 << 4;
    pub const FAST_COUNTER_READ: u32 = 1 << 5;
    pub const FAST_REAL_TIMER: u32 = 1 << 6;
    pub const ATTACH: u32 = 1 << 8;
    pub const ATTACH_MUST_PTRACE: u32 = 1 << 9;
    pub const CNTR_UMASKS: u32 = 1 << 10;
    pub const CPU: u32 = 1 << 11;
    pub const INHERIT: u32 = 1 << 12;
}

structures! {
    /// `PAPI_event_info_t` up to 7.1.
    struct EventInfo {
        event_code: c_int,
        symbol: Text<1024>,
        short_descr: Text<64>,
        long_descr: Text<1024>,
        component_index: c_int,
        units: Text<64>,
        location: c_int,
        data_type: c_int,
        value_type: c_int,
        timescope: c_int,
        update_type: c_int,
        update_freq: c_int,
        count: c_int,
        event_type: c_int,
        derived: Text<64>,
        postfix: Text<256>,
        code: [c_int; MAX_INFO_TERMS],
        name: [Text<256>; MAX_INFO_TERMS],
        note: Text<1024>,
    }

    /// `PAPI_event_info_t` from 7.2.
    struct EventInfo7_2 {
        common: EventInfo,
        num_quals: c_int,
        quals: [Text<1024>; 8],
        quals_descrs: [Text<1024>; 8],
    }

    /// `PAPI_component_info_t`. A field that a version lacks has length 0 there.
    struct ComponentInfo<const REASON, const PARTIAL_REASON, const PARTIAL, const INIT, const PMUS> {
        name: Text<128>,
        short_name: Text<64>,
        description: Text<128>,
        version: Text<64>,
        support_version: Text<64>,
        kernel_version: Text<64>,
        disabled_reason: Text<REASON>,
        disabled: c_int,
        partially_disabled_reason: Text<PARTIAL_REASON>,
        partially_disabled: [c_int; PARTIAL],
        initialized: [c_int; INIT],
        CmpIdx: c_int,
        num_cntrs: c_int,
        num_mpx_cntrs: c_int,
        num_preset_events: c_int,
        num_native_events: c_int,
        default_domain: c_int,
        available_domains: c_int,
        default_granularity: c_int,
        available_granularities: c_int,
        hardware_intr_sig: c_int,
        component_type: c_int,
        pmu_names: [usize; PMUS],
        reserved: [c_int; 8],
        features: u32,
    }

    struct TlbInfo { r#type: c_int, num_entries: c_int, page_size: c_int, associativity: c_int }
    struct CacheInfo {
        r#type: c_int,
        size: c_int,
        line_size: c_int,
        num_lines: c_int,
        associativity: c_int,
    }
    struct MemoryLevel { tlb: [TlbInfo; 6], cache: [CacheInfo; 6] }
    struct MemoryHierarchy { levels: c_int, level: [MemoryLevel; 4] }

    struct HardwareInfo {
        ncpu: c_int,
        threads: c_int,
        cores: c_int,
        sockets: c_int,
        nnodes: c_int,
        totalcpus: c_int,
        vendor: c_int,
        vendor_string: Text<128>,
        model: c_int,
        model_string: Text<128>,
        revision: f32,
        cpuid_family: c_int,
        cpuid_model: c_int,
        cpuid_stepping: c_int,
        cpu_max_mhz: c_int,
        cpu_min_mhz: c_int,
        mem_hierarchy: MemoryHierarchy,
        virtualized: c_int,
        virtual_vendor_string: Text<128>,
        virtual_vendor_version: Text<128>,
        mhz: f32,
        clock_mhz: c_int,
        reserved: [c_int; 8],
    }

    struct AddressMap {
        name: Text<1024>,
        text_start: usize,
        text_end: usize,
        data_start: usize,
        data_end: usize,
        bss_start: usize,
        bss_end: usize,
    }
    struct ExecutableInfo { fullname: Text<1024>, address_info: AddressMap }
    struct LibraryList { map: usize, count: c_int }

    struct MemoryUse {
        peak: i64,
        size: i64,
        resident: i64,
        high_water_mark: i64,
        shared: i64,
        text: i64,
        library: i64,
        heap: i64,
        locked: i64,
        stack: i64,
        pagesize: i64,
        pte: i64,
    }

    struct AllThreads { num: c_int, id: usize, data: usize }

    struct PreloadOption {
        lib_preload_env: Text<128>,
        lib_preload_sep: u8,
        lib_dir_env: Text<128>,
        lib_dir_sep: u8,
    }
    struct DebugOption { level: c_int, handler: usize }
    struct InheritOption { eventset: c_int, inherit: c_int }
    struct DomainOption { def_cidx: c_int, eventset: c_int, domain: c_int }
    struct GranularityOption { def_cidx: c_int, eventset: c_int, granularity: c_int }
    struct AttachOption { eventset: c_int, tid: c_ulong }
    struct CpuOption { eventset: c_int, cpu_num: c_uint }
    struct MultiplexOption { eventset: c_int, ns: c_int, flags: c_int }
    struct ProfileRange { pr_base: usize, pr_size: c_uint, pr_off: usize, pr_scale: c_uint }
    struct SampleOptions {
        size: c_uint,
        flags: c_uint,
        period: i64,
        frequency: i64,
        buffer_bytes: i64,
        source: c_int,
        file: usize,
        handler: usize,
        data: usize,
    }
    struct Sample {
        address: usize,
        time: i64,
        period: i64,
        process: c_int,
        thread: c_int,
        cpu: c_int,
        flags: c_uint,
        callers: usize,
        depth: c_int,
        level: c_int,
        data_address: usize,
        latency: i64,
    }
    struct SampleSummary {
        size: c_uint,
        source: c_int,
        samples: i64,
        lost: i64,
        doubtful: i64,
        flaws: c_uint,
    }

    struct TimerOption { itimer_num: c_int, itimer_sig: c_int, ns: c_int, flags: c_int }

    /// `PAPIX_reading_t`.
    struct Reading {
        size: c_uint,
        source: c_int,
        value: i64,
        low: i64,
        high: i64,
        share: f64,
        flags: c_uint,
        gap: c_int,
    }
}
