//! Energy meters: powercap (RAPL), hwmon and NVIDIA's library.
//!
//! ```
//! use vpapi_counters::energy::WrappingCounter;
//!
//! let mut energy = WrappingCounter::new(990, Some(1000));
//! assert_eq!(energy.advance(5), 15);
//! ```

mod hwmon;
mod nvml;
mod powercap;
mod value_file;
mod wrapping_counter;

pub use hwmon::{Quantity, Sensor, sensors};
pub use nvml::{Gpu, GpuClock, Nvml, NvmlError, gpus};
pub use powercap::{Zone, zones};
pub use value_file::ValueFile;
pub use wrapping_counter::WrappingCounter;
