//! Fortran's strings: a fixed length, padded with blanks.
//!
//! Compilers pass the length as an `int` or a `size_t`, whose low half is in the same place.

use std::ffi::{CString, c_int};

use crate::boundary::{Outcome, Pointer};

pub type Chars<'a> = Pointer<'a, u8>;

fn bytes(chars: Chars<'_>, length: c_int) -> Outcome<&mut [u8]> {
    chars.slice(length.try_into().unwrap_or(0))
}

pub fn import(chars: Chars, length: c_int) -> Outcome<CString> {
    let text = bytes(chars, length)?
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    Ok(CString::new(text.trim_ascii_end()).unwrap_or_default())
}

pub fn export(text: &str, chars: Chars, length: c_int) -> Outcome {
    let padded = text.bytes().chain(std::iter::repeat(b' '));
    bytes(chars, length)?
        .iter_mut()
        .zip(padded)
        .for_each(|(place, byte)| *place = byte);
    Ok(())
}
