//! The calls that stand for a C structure, or for a member of `PAPI_option_t`.

use std::ffi::c_int;

use super::strings::{Chars, export};
use super::{Int, answer};
use crate::abi::*;
use crate::boundary::{Outcome, Pointer, fail, guard};
use crate::components::CPU;
use crate::events::{self, Event};
use crate::machine::{self, Attribute};
use crate::{library, options};

#[unsafe(no_mangle)]
pub extern "C" fn papif_event_code_to_name_(code: Int, name: Chars, result: Int, length: c_int) {
    answer(result, || {
        export(Event::from_code(code.read()?)?.name(), name, length)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_event_info_(
    code: Int,
    symbol: Chars,
    long: Chars,
    short: Chars,
    count: Int,
    note: Chars,
    _flags: Int,
    result: Int,
    symbol_length: c_int,
    long_length: c_int,
    short_length: c_int,
    note_length: c_int,
) {
    answer(result, || {
        let info = events::describe(code.read()?)?;
        export(info.symbol.as_str(), symbol, symbol_length)?;
        export(info.long_descr.as_str(), long, long_length)?;
        export(info.short_descr.as_str(), short, short_length)?;
        export(info.note.as_str(), note, note_length)?;
        count.write(info.count)
    });
}

type Address<'a> = Pointer<'a, usize>;

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_exe_info_(
    path: Chars,
    name: Chars,
    text_start: Address,
    text_end: Address,
    data_start: Address,
    data_end: Address,
    bss_start: Address,
    bss_end: Address,
    result: Int,
    path_length: c_int,
    name_length: c_int,
) {
    answer(result, || {
        library::require_init()?;
        let ExecutableInfo {
            fullname,
            address_info: map,
        } = machine::executable()?;
        export(fullname.as_str(), path, path_length)?;
        export(map.name.as_str(), name, name_length)?;
        text_start.write(map.text_start)?;
        text_end.write(map.text_end)?;
        data_start.write(map.data_start)?;
        data_end.write(map.data_end)?;
        bss_start.write(map.bss_start)?;
        bss_end.write(map.bss_end)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_hardware_info_(
    cpus_per_node: Int,
    nodes: Int,
    cpus: Int,
    vendor: Int,
    vendor_name: Chars,
    model: Int,
    model_name: Chars,
    revision: Pointer<f32>,
    mhz: Pointer<f32>,
    vendor_length: c_int,
    model_length: c_int,
) {
    guard(|| {
        let info = machine::hardware();
        cpus_per_node.write(info.ncpu)?;
        nodes.write(info.nnodes)?;
        cpus.write(info.totalcpus)?;
        vendor.write(info.vendor)?;
        export(info.vendor_string.as_str(), vendor_name, vendor_length)?;
        model.write(info.model)?;
        export(info.model_string.as_str(), model_name, model_length)?;
        revision.write(info.revision)?;
        mhz.write(info.mhz)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_clockrate_(mhz: Int) {
    answer(mhz, || options::get(PAPI_CLOCKRATE, Pointer::NULL));
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_preload_(variable: Chars, result: Int, length: c_int) {
    answer(result, || {
        let mut preload = PreloadOption::default();
        options::get(PAPI_PRELOAD, Pointer::from(&mut preload).cast())?;
        export(preload.lib_preload_env.as_str(), variable, length)
    });
}

/// The default or the set's own value, as `mode` says. Domains and granularities share a layout.
fn default_or_own(set: Int, value: Int, mode: Int, [default, own]: [c_int; 2]) -> Outcome {
    match mode.read()? {
        mode if mode == default => value.write(options::get(default, Pointer::NULL)?),
        mode if mode == own => {
            let mut option = DomainOption {
                eventset: set.read()?,
                ..DomainOption::default()
            };
            options::get(own, Pointer::from(&mut option).cast())?;
            value.write(option.domain)
        }
        mode => fail(PAPI_EINVAL, format!("{mode} is no mode of this call")),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_domain_(set: Int, domain: Int, mode: Int, result: Int) {
    answer(result, || {
        default_or_own(set, domain, mode, [PAPI_DEFDOM, PAPI_DOMAIN])
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_granularity_(set: Int, granularity: Int, mode: Int, result: Int) {
    answer(result, || {
        default_or_own(set, granularity, mode, [PAPI_DEFGRN, PAPI_GRANUL])
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_set_event_domain_(set: Int, domain: Int, result: Int) {
    answer(result, || {
        let mut option = DomainOption {
            def_cidx: 0,
            eventset: set.read()?,
            domain: domain.read()?,
        };
        options::set(PAPI_DOMAIN, Pointer::from(&mut option).cast())
    });
}

/// The call names no event set, so it sets the default for later ones.
#[unsafe(no_mangle)]
pub extern "C" fn papif_set_inherit_(inherit: Int, result: Int) {
    answer(result, || {
        library::require_init()?;
        let inherit = inherit.read()?;
        options::change_defaults(CPU, |defaults| defaults.inherit = inherit);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_enum_dev_type_(modifier: Int, kind: Int, result: Int) {
    answer(result, || {
        kind.write(int(machine::next_device_type(modifier.read()?)?))
    });
}

fn store(attribute: Attribute, number: Int, text: Chars, length: c_int) -> Outcome {
    match attribute {
        Attribute::Number(value) => number.write(value),
        Attribute::Text(value) => export(&value.to_string_lossy(), text, length),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_dev_type_attr_(
    kind: Int,
    attribute: Int,
    number: Int,
    text: Chars,
    result: Int,
    length: c_int,
) {
    answer(result, || {
        let kind = kind.read()?.try_into().unwrap_or(0);
        store(
            machine::device_type_attribute(kind, attribute.read()?)?,
            number,
            text,
            length,
        )
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn papif_get_dev_attr_(
    kind: Int,
    id: Int,
    attribute: Int,
    number: Int,
    text: Chars,
    result: Int,
    length: c_int,
) {
    answer(result, || {
        let kind = kind.read()?.try_into().unwrap_or(0);
        store(
            machine::device_attribute(kind, id.read()?, attribute.read()?)?,
            number,
            text,
            length,
        )
    });
}
