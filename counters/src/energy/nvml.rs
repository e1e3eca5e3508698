//! NVIDIA GPUs, through the driver's management library where it is installed.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::{LazyLock, OnceLock},
};

use libloading::Library;

type Device = *mut c_void;
type Query<T> = unsafe extern "C" fn(Device, *mut T) -> c_int;
type KindQuery = unsafe extern "C" fn(Device, c_uint, *mut c_uint) -> c_int;
type TextQuery = unsafe extern "C" fn(Device, *mut c_char, c_uint) -> c_int;

/// Why NVML gives no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NvmlError {
    /// There is no library to load.
    #[error("libnvidia-ml.so.1, which comes with NVIDIA's driver, is not installed")]
    NotInstalled,
    /// The library lacks a function.
    #[error("NVIDIA's library is too old to have {0:?}")]
    TooOld(&'static CStr),
    /// A call returned this `nvmlReturn_t`.
    #[error("NVIDIA's library reports error {0}")]
    Failed(c_int),
}

/// One GPU.
#[derive(Debug)]
pub struct Gpu {
    /// NVML's number for it.
    pub index: u32,
    /// Its model.
    pub name: String,
    /// What it is known by when other GPUs come and go.
    pub uuid: String,
    device: Device,
    energy: Query<u64>,
    power: Query<c_uint>,
    utilization: Query<[c_uint; 2]>,
    memory: Query<[u64; 3]>,
    clock: KindQuery,
    max_clock: KindQuery,
    temperature: KindQuery,
}

/// One of a GPU's clocks, as NVML numbers them.
#[derive(Clone, Copy, Debug)]
pub enum GpuClock {
    /// The graphics engine's.
    Graphics = 0,
    /// The streaming multiprocessors'.
    Sm = 1,
    /// The memory's.
    Memory = 2,
}

// SAFETY: NVML is thread-safe, and a device's handle is valid while the `Nvml` that lends it is.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Millijoules since the driver was loaded. Models before Volta do not count them.
    pub fn energy_mj(&self) -> Result<u64, NvmlError> {
        self.ask(self.energy)
    }

    /// Milliwatts as of now.
    pub fn power_mw(&self) -> Result<u64, NvmlError> {
        self.ask(self.power).map(u64::from)
    }

    /// The percentages of a recent period in which a kernel ran, and in which memory was in use.
    pub fn utilization(&self) -> Result<[u64; 2], NvmlError> {
        Ok(self.ask(self.utilization)?.map(u64::from))
    }

    /// Bytes of memory: in all, free, and allocated or reserved by the driver.
    pub fn memory(&self) -> Result<[u64; 3], NvmlError> {
        self.ask(self.memory)
    }

    /// A clock's rate as of now.
    pub fn clock_mhz(&self, clock: GpuClock) -> Result<u64, NvmlError> {
        self.ask_about(self.clock, clock as c_uint)
    }

    /// A clock's highest rate.
    pub fn max_clock_mhz(&self, clock: GpuClock) -> Result<u64, NvmlError> {
        self.ask_about(self.max_clock, clock as c_uint)
    }

    /// The die's temperature in degrees Celsius.
    pub fn temperature(&self) -> Result<u64, NvmlError> {
        self.ask_about(self.temperature, 0)
    }

    fn ask_about(&self, query: KindQuery, kind: c_uint) -> Result<u64, NvmlError> {
        let mut value = 0;
        // SAFETY: the handle is NVML's own, and the query writes one number.
        check(unsafe { query(self.device, kind, &raw mut value) }).map(|()| value.into())
    }

    fn ask<T: Default>(&self, query: Query<T>) -> Result<T, NvmlError> {
        let mut value = T::default();
        // SAFETY: the handle is NVML's own, and `value` has the type that the query writes.
        check(unsafe { query(self.device, &raw mut value) }).map(|()| value)
    }
}

/// An open session with NVML. While it lasts, no GPU can be unbound from its driver, so a VM that
/// is to be given one hangs at its start.
#[derive(Debug)]
pub struct Nvml {
    gpus: Vec<Gpu>,
    shutdown: unsafe extern "C" fn() -> c_int,
}

/// The machine's GPUs, in a session that stays open.
pub fn gpus() -> Result<&'static [Gpu], NvmlError> {
    static SESSION: OnceLock<Result<Nvml, NvmlError>> = OnceLock::new();
    let session = SESSION.get_or_init(Nvml::open).as_ref();
    session.map(Nvml::gpus).map_err(|error| *error)
}

impl Nvml {
    /// Opens a session. The first call loads the library, which then stays.
    pub fn open() -> Result<Self, NvmlError> {
        // SAFETY: the driver's library is made to be loaded this way.
        static LIBRARY: LazyLock<Option<Library>> =
            LazyLock::new(|| unsafe { Library::new("libnvidia-ml.so.1") }.ok());
        let library = LIBRARY.as_ref().ok_or(NvmlError::NotInstalled)?;
        macro_rules! function {
            ($name:literal as $type:ty) => {
                *library
                    .get::<$type>($name.to_bytes_with_nul())
                    .or(Err(NvmlError::TooOld($name)))?
            };
        }
        // SAFETY: each function is given its type in nvml.h, the library is never unloaded, and
        // every pointer is to a local of the size that the call expects.
        unsafe {
            let init = function!(c"nvmlInit_v2" as unsafe extern "C" fn() -> c_int);
            let shutdown = function!(c"nvmlShutdown" as unsafe extern "C" fn() -> c_int);
            let count =
                function!(c"nvmlDeviceGetCount_v2" as unsafe extern "C" fn(*mut c_uint) -> c_int);
            let by_index = function!(
                c"nvmlDeviceGetHandleByIndex_v2"
                    as unsafe extern "C" fn(c_uint, *mut Device) -> c_int
            );
            let name_of = function!(c"nvmlDeviceGetName" as TextQuery);
            let uuid_of = function!(c"nvmlDeviceGetUUID" as TextQuery);
            let energy = function!(c"nvmlDeviceGetTotalEnergyConsumption" as Query<u64>);
            let power = function!(c"nvmlDeviceGetPowerUsage" as Query<c_uint>);
            let utilization = function!(c"nvmlDeviceGetUtilizationRates" as Query<[c_uint; 2]>);
            let memory = function!(c"nvmlDeviceGetMemoryInfo" as Query<[u64; 3]>);
            let clock = function!(c"nvmlDeviceGetClockInfo" as KindQuery);
            let max_clock = function!(c"nvmlDeviceGetMaxClockInfo" as KindQuery);
            let temperature = function!(c"nvmlDeviceGetTemperature" as KindQuery);

            check(init())?;
            let gpus = Vec::new();
            let mut session = Self { gpus, shutdown };
            let mut devices = 0;
            check(count(&raw mut devices))?;
            // One GPU that is lost or forbidden does not hide the others.
            let gpu = |index| {
                let mut device = std::ptr::null_mut();
                check(by_index(index, &raw mut device)).ok()?;
                let text = |query: TextQuery| {
                    let mut text = [0_u8; 96];
                    check(query(device, text.as_mut_ptr().cast(), 96)).ok()?;
                    Some(
                        CStr::from_bytes_until_nul(&text)
                            .ok()?
                            .to_string_lossy()
                            .into(),
                    )
                };
                Some(Gpu {
                    index,
                    name: text(name_of)?,
                    uuid: text(uuid_of)?,
                    device,
                    energy,
                    power,
                    utilization,
                    memory,
                    clock,
                    max_clock,
                    temperature,
                })
            };
            session.gpus.extend((0..devices).filter_map(gpu));
            Ok(session)
        }
    }

    /// The GPUs that NVIDIA's driver had when the session was opened.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // SAFETY: it balances this session's `nvmlInit_v2`, and no GPU is borrowed any more.
        unsafe { (self.shutdown)() };
    }
}

fn check(status: c_int) -> Result<(), NvmlError> {
    if status == 0 {
        Ok(())
    } else {
        Err(NvmlError::Failed(status))
    }
}
