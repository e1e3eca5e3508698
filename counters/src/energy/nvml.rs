//! NVIDIA GPUs, through the driver's management library where it is installed.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    sync::OnceLock,
};

use libloading::Library;

type Device = *mut c_void;
type Query<T> = unsafe extern "C" fn(Device, *mut T) -> c_int;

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
    device: Device,
    energy: Query<u64>,
    power: Query<c_uint>,
}

// SAFETY: NVML is thread-safe, and a device's handle is valid until a shutdown that never comes.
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

    fn ask<T: Default>(&self, query: Query<T>) -> Result<T, NvmlError> {
        let mut value = T::default();
        // SAFETY: the handle is NVML's own, and `value` has the type that the query writes.
        check(unsafe { query(self.device, &raw mut value) }).map(|()| value)
    }
}

/// The machine's GPUs. The first call loads the library, which then stays.
pub fn gpus() -> Result<&'static [Gpu], NvmlError> {
    static GPUS: OnceLock<Result<Vec<Gpu>, NvmlError>> = OnceLock::new();
    GPUS.get_or_init(load).as_deref().map_err(|error| *error)
}

fn load() -> Result<Vec<Gpu>, NvmlError> {
    // SAFETY: the driver's library is made to be loaded this way.
    let library = unsafe { Library::new("libnvidia-ml.so.1") }.or(Err(NvmlError::NotInstalled))?;
    let library: &Library = Box::leak(Box::new(library));
    macro_rules! function {
        ($name:literal as $type:ty) => {
            *library
                .get::<$type>($name.to_bytes_with_nul())
                .or(Err(NvmlError::TooOld($name)))?
        };
    }
    // SAFETY: each function is given its type in nvml.h, the library is never unloaded, and every
    // pointer is to a local of the size that the call expects.
    unsafe {
        let init = function!(c"nvmlInit_v2" as unsafe extern "C" fn() -> c_int);
        let count =
            function!(c"nvmlDeviceGetCount_v2" as unsafe extern "C" fn(*mut c_uint) -> c_int);
        let by_index = function!(
            c"nvmlDeviceGetHandleByIndex_v2" as unsafe extern "C" fn(c_uint, *mut Device) -> c_int
        );
        let name_of = function!(
            c"nvmlDeviceGetName" as unsafe extern "C" fn(Device, *mut c_char, c_uint) -> c_int
        );
        let energy = function!(c"nvmlDeviceGetTotalEnergyConsumption" as Query<u64>);
        let power = function!(c"nvmlDeviceGetPowerUsage" as Query<c_uint>);

        check(init())?;
        let mut devices = 0;
        check(count(&raw mut devices))?;
        // One GPU that is lost or forbidden does not hide the others.
        let gpu = |index| {
            let (mut device, mut name) = (std::ptr::null_mut(), [0_u8; 96]);
            check(by_index(index, &raw mut device)).ok()?;
            check(name_of(device, name.as_mut_ptr().cast(), 96)).ok()?;
            let name = CStr::from_bytes_until_nul(&name)
                .ok()?
                .to_string_lossy()
                .into();
            Some(Gpu {
                index,
                name,
                device,
                energy,
                power,
            })
        };
        Ok((0..devices).filter_map(gpu).collect())
    }
}

fn check(status: c_int) -> Result<(), NvmlError> {
    if status == 0 {
        Ok(())
    } else {
        Err(NvmlError::Failed(status))
    }
}
