//! Components.

use std::ffi::{c_int, c_void};

use super::options::PAPI_get_cmp_opt;
use crate::abi::*;
use crate::boundary::{Pointer, Str, guard};
use crate::events::Event;
use crate::{components, sets};

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_components() -> c_int {
    guard(|| Ok(int(components::count())))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_hwctrs() -> c_int {
    PAPI_num_cmp_hwctrs(0)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_cmp_hwctrs(component: c_int) -> c_int {
    PAPI_get_cmp_opt(PAPI_MAX_HWCTRS, Pointer::NULL, component)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_component_index(name: Str) -> c_int {
    guard(|| components::from_name(&name.text()?).map(int))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_event_component(code: c_int) -> c_int {
    guard(|| Ok(int(Event::from_code(code)?.component())))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_eventset_component(handle: c_int) -> c_int {
    guard(|| sets::with(handle, |set| set.component().map(int)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_component_info(component: c_int) -> *const c_void {
    guard(|| components::from_number(component).map(components::info))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_assign_eventset_component(handle: c_int, component: c_int) -> c_int {
    guard(|| {
        sets::with(handle, |set| {
            set.assign(components::from_number(component)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_disable_component(component: c_int) -> c_int {
    guard(|| components::disable(components::from_number(component)))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_disable_component_by_name(name: Str) -> c_int {
    guard(|| components::disable(components::from_name(&name.text()?)))
}
