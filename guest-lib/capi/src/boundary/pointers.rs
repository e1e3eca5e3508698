//! The pointers that callers pass. Only this module follows them.
//!
//! They arrive as arguments of exported functions. We check for null. For the rest, the caller
//! promises what `papi.h` asks: the right type, and room for as many elements as the call names.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;

use vpapi::EventSet;

use super::{Outcome, fail};
use crate::abi::PAPI_EINVAL;

fn null<T>() -> Outcome<T> {
    fail(PAPI_EINVAL, "a pointer that the call needs is null")
}

/// A `T *`.
#[repr(transparent)]
pub struct Pointer<'a, T>(*mut T, PhantomData<&'a mut T>);

impl<T> Clone for Pointer<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Pointer<'_, T> {}

impl<'a, T> From<&'a mut T> for Pointer<'a, T> {
    fn from(target: &'a mut T) -> Self {
        Self(target, PhantomData)
    }
}

impl<'a, T> Pointer<'a, T> {
    pub const NULL: Self = Self(std::ptr::null_mut(), PhantomData);

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails now, for a call that must not take effect if it cannot store its result.
    pub fn required(self) -> Outcome<Self> {
        if self.is_null() { null() } else { Ok(self) }
    }

    /// The type that the call's other arguments select, for a union or a `void *`.
    pub fn cast<U>(self) -> Pointer<'a, U> {
        Pointer(self.0.cast(), PhantomData)
    }

    /// A pointer that the caller stored in a structure.
    ///
    /// # Safety
    ///
    /// `address` must be 0, or point to a `T` that can be read and written for `'a`.
    pub unsafe fn from_address(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(address), PhantomData)
    }

    pub fn read(self) -> Outcome<T>
    where
        T: Copy,
    {
        // SAFETY: it is not null, and the caller promises that it points to a `T`.
        Ok(unsafe { self.required()?.0.read_unaligned() })
    }

    pub fn write(self, value: T) -> Outcome {
        // SAFETY: it is not null, and the caller promises room for a `T`.
        unsafe { self.required()?.0.write_unaligned(value) };
        Ok(())
    }

    /// Reads the target, passes it to `change`, and writes it back if that succeeds.
    pub fn update<R>(self, change: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R>
    where
        T: Copy,
    {
        let mut value = self.read()?;
        let result = change(&mut value)?;
        self.write(value)?;
        Ok(result)
    }

    /// The array of `length` elements that starts here.
    ///
    /// # Safety
    ///
    /// Unless it is null, it must point to that many elements, which nothing else uses meanwhile.
    #[inline(always)]
    pub unsafe fn slice(self, length: usize) -> Outcome<&'a mut [T]> {
        // SAFETY: it is not null, and the caller promises the rest.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.required()?.0, length) })
    }
}

/// The `long long *values` of a call on an event set: null, or an element for each of its events.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Values<'a>(Pointer<'a, i64>);

impl<'a> Values<'a> {
    /// An array of ours, for a call that C can make too.
    ///
    /// # Safety
    ///
    /// It must have an element for each event of the set that it is used with.
    pub unsafe fn new(elements: &'a mut [i64]) -> Self {
        Self(Pointer(elements.as_mut_ptr(), PhantomData))
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Like [`of`](Self::of), with no failure to describe.
    #[inline(always)]
    pub fn of_unless_null(self, set: &EventSet) -> Option<&'a mut [i64]> {
        // SAFETY: it is not null, and has an element for each event.
        (!self.is_null()).then(|| unsafe { std::slice::from_raw_parts_mut(self.0.0, set.len()) })
    }

    /// The elements for `set`, which is the one that the call names.
    #[inline(always)]
    pub fn of(self, set: &EventSet) -> Outcome<&'a mut [i64]> {
        // SAFETY: `papi.h` and `Self::new` both ask for an element for each event.
        unsafe { self.0.slice(set.len()) }
    }
}

/// A `const char *` that ends in a zero.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Str<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> From<&'a CStr> for Str<'a> {
    fn from(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

impl<'a> Str<'a> {
    /// A string that the caller stored in a structure.
    ///
    /// # Safety
    ///
    /// `address` must be 0, or point to a string that ends in a zero and lasts for `'a`.
    pub unsafe fn from_address(address: usize) -> Self {
        Self(std::ptr::with_exposed_provenance(address), PhantomData)
    }

    pub fn bytes(self) -> Outcome<&'a [u8]> {
        if self.0.is_null() {
            return null();
        }
        // SAFETY: it is not null, and the caller promises a string that outlasts the call.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// The text, with a replacement character for bytes that are not UTF-8.
    pub fn text(self) -> Outcome<Cow<'a, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}
