//! Redirecting the calls that a program and its libraries make into libc, by rewriting their
//! global offset tables. Until that is asked for, the library interposes nothing.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::{self, with_exposed_provenance};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use rustix::mm::{MprotectFlags, mprotect};

use crate::{Error, ErrorKind, Result};

/// The tags of the dynamic section: two tables of relocations with their sizes, symbols, names.
const RELOCATIONS: [(usize, usize); 2] = [(23, 2), (7, 8)];
const DT_SYMTAB: usize = 6;
const DT_STRTAB: usize = 5;
/// `GLOB_DAT` and `JUMP_SLOT`, the relocations that fill the global offset table.
#[cfg(target_arch = "x86_64")]
const SLOT_TYPES: [usize; 2] = [6, 7];
#[cfg(target_arch = "aarch64")]
const SLOT_TYPES: [usize; 2] = [1025, 1026];
const RTLD_DL_SYMENT: c_int = 1;

pub struct Redirection {
    pub name: &'static CStr,
    pub wrapper: usize,
    /// Receives the function that the calls went to.
    pub original: &'static AtomicUsize,
}

/// Redirects the calls of every object that is loaded now, except libpapi's own.
///
/// # Safety
///
/// Each wrapper must be able to stand in for its function until the process ends.
pub unsafe fn redirect(redirections: &[Redirection]) -> Result<()> {
    /// How many objects had ever been loaded when this last succeeded.
    static DONE: AtomicU64 = AtomicU64::new(0);
    let (mut names, mut loads) = (Vec::new(), 0);
    each_object(&mut |object, name| {
        loads = object.dlpi_adds;
        if loads != DONE.load(SeqCst) && !name.to_string_lossy().contains("libpapi.so") {
            names.push(CString::from(name));
        }
    });
    if names.is_empty() {
        return Ok(());
    }
    for own in redirections {
        let cause = "the calls of a statically linked program cannot be counted";
        let original = definition(own.name).ok_or(Error::new(ErrorKind::Unavailable, cause))?;
        own.original.store(original, SeqCst);
    }
    // This waits for another thread's `dlopen`, which would still be writing to the tables.
    let held: Vec<_> = names.iter().map(|name| (name, reopen(name))).collect();
    let mut outcome = Ok(());
    // The loader's lock keeps two threads from changing a page's protection at once.
    each_object(&mut |object, name| {
        if (held.iter()).any(|(own, handle)| ***own == *name && !handle.is_null()) {
            // SAFETY: the object is relocated and stays loaded, and the caller vouches for the rest.
            outcome = outcome.and(unsafe { rewrite(object, redirections) });
        }
    });
    for (_, handle) in held.into_iter().filter(|own| !own.1.is_null()) {
        // SAFETY: it balances `reopen`.
        unsafe { libc::dlclose(handle) };
    }
    outcome.map_err(|error| Error::system("redirect the program's calls of libc", error))?;
    DONE.store(loads, SeqCst);
    Ok(())
}

fn reopen(name: &CStr) -> *mut c_void {
    // SAFETY: with RTLD_NOLOAD, no code is run.
    unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
}

/// The function that the loader binds `name` to, which may be another tool's wrapper.
fn definition(name: &CStr) -> Option<usize> {
    let mut symbol: *const Elf64_Sym = ptr::null();
    // SAFETY: the name ends in a NUL, and `dladdr1` writes to locals.
    let found = unsafe {
        let (first, mut info) = (
            libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()),
            std::mem::zeroed(),
        );
        libc::dladdr1(
            first,
            &raw mut info,
            (&raw mut symbol).cast(),
            RTLD_DL_SYMENT,
        );
        // A program that is not position-independent lends its stub to a function whose address
        // it takes. That stub will lead to the wrapper.
        match symbol.as_ref() {
            Some(symbol) if symbol.st_shndx == 0 => {
                libc::dlsym(reopen(c"libc.so.6"), name.as_ptr())
            }
            _ => first,
        }
    };
    (!found.is_null()).then(|| found.expose_provenance())
}

fn each_object(mut visit: &mut dyn FnMut(&dl_phdr_info, &CStr)) {
    unsafe extern "C" fn call(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object with a name, and `visit` is the one below.
        unsafe {
            let visit = &mut *visit.cast::<&mut dyn FnMut(&dl_phdr_info, &CStr)>();
            visit(&*object, CStr::from_ptr((*object).dlpi_name));
        }
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// # Safety
///
/// The object must be relocated, and no other thread may change its pages' protection.
#[allow(clippy::cast_possible_truncation)]
unsafe fn rewrite(object: &dl_phdr_info, redirections: &[Redirection]) -> rustix::io::Result<()> {
    let (base, page) = (object.dlpi_addr as usize, rustix::param::page_size());
    // SAFETY: the loader has mapped the object's headers and all that they point to.
    unsafe {
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let segment = |kind| headers.iter().find(|own| own.p_type == kind);
        let start = |header: &Elf64_Phdr| base + header.p_vaddr as usize;
        let Some(dynamic) = segment(libc::PT_DYNAMIC) else {
            return Ok(());
        };
        let entries = with_exposed_provenance::<[usize; 2]>(start(dynamic));
        let value = |tag| {
            let all = (0..).map(|index| *entries.add(index));
            let found = all.take_while(|own| own[0] != 0).find(|own| own[0] == tag);
            found.map_or(0, |own| own[1])
        };
        // glibc adds the base to these, unless the section is read-only.
        let address = |tag| value(tag) + if value(tag) < base { base } else { 0 };
        let read_only = segment(libc::PT_GNU_RELRO).map_or(0..0, |own| {
            start(own) / page * page..(start(own) + own.p_memsz as usize) / page * page
        });
        let (symbols, names) = (address(DT_SYMTAB), address(DT_STRTAB));
        for (table, size) in RELOCATIONS {
            let table = with_exposed_provenance::<[usize; 3]>(address(table));
            for [offset, info, _] in (0..value(size) / 24).map(|index| *table.add(index)) {
                if !SLOT_TYPES.contains(&(info & 0xffff_ffff)) {
                    continue;
                }
                let symbol = &*with_exposed_provenance::<Elf64_Sym>(symbols).add(info >> 32);
                let name = CStr::from_ptr(with_exposed_provenance(names + symbol.st_name as usize));
                let is_imported = |own: &&Redirection| symbol.st_shndx == 0 && own.name == name;
                if let Some(own) = redirections.iter().find(is_imported) {
                    store(
                        base + offset,
                        own.wrapper,
                        read_only.contains(&(base + offset)),
                    )?;
                }
            }
        }
    }
    Ok(())
}

/// # Safety
///
/// `slot` must be in a global offset table, and `function` must suit it.
unsafe fn store(slot: usize, function: usize, is_read_only: bool) -> rustix::io::Result<()> {
    let size = rustix::param::page_size();
    let page = ptr::with_exposed_provenance_mut(slot / size * size);
    // SAFETY: by this function's contract. Other threads may be calling through the slot.
    unsafe {
        let protect = |flags| match is_read_only {
            true => mprotect(page, size, flags),
            false => Ok(()),
        };
        protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
        AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(slot)).store(function, SeqCst);
        protect(MprotectFlags::READ)
    }
}
