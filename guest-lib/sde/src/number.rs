//! A counter's value, which is an integer or a floating-point number.

use std::ffi::c_int;

use crate::status::{Outcome, invalid};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i64),
    Real(f64),
}

/// The C type of a program's counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    LongLong,
    Int,
    Double,
    Float,
}

/// How a group combines its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Sum,
    Max,
    Min,
}

impl Type {
    pub fn from_code(code: c_int) -> Outcome<Self> {
        let all = [Self::LongLong, Self::Int, Self::Double, Self::Float];
        let known = all.get(code.cast_unsigned() as usize).copied();
        known.ok_or(invalid(
            "the type is none of PAPI_SDE_long_long and its kin",
        ))
    }

    /// The number in the first bytes of `bits`.
    pub fn decode(self, bits: i64) -> Number {
        let [a, b, c, d, ..] = bits.to_ne_bytes();
        match self {
            Self::LongLong => Number::Integer(bits),
            Self::Int => Number::Integer(i32::from_ne_bytes([a, b, c, d]).into()),
            Self::Double => Number::Real(f64::from_bits(bits.cast_unsigned())),
            Self::Float => Number::Real(f32::from_ne_bytes([a, b, c, d]).into()),
        }
    }

    /// How far a counter has moved. An `int` may have wrapped on the way.
    #[allow(clippy::cast_possible_truncation)]
    pub fn difference(self, now: Number, base: Number) -> Number {
        match (now, base) {
            (Number::Integer(now), Number::Integer(base)) if self == Self::Int => {
                Number::Integer((now as i32).wrapping_sub(base as i32).into())
            }
            (Number::Integer(now), Number::Integer(base)) => {
                Number::Integer(now.wrapping_sub(base))
            }
            _ => Number::Real(now.real() - base.real()),
        }
    }
}

impl Number {
    /// As `PAPI_read` gives it: a real number is the bits of a `double`.
    pub fn bits(self) -> i64 {
        match self {
            Self::Integer(value) => value,
            Self::Real(value) => value.to_bits().cast_signed(),
        }
    }

    fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }
}

impl Operation {
    pub fn from_code(code: u32) -> Outcome<Self> {
        let known = [Self::Sum, Self::Max, Self::Min].get(code as usize);
        (known.copied()).ok_or(invalid("the flags are not PAPI_SDE_SUM, _MAX or _MIN"))
    }

    /// The result is real if either number is.
    pub fn apply(self, a: Number, b: Number) -> Number {
        match (a, b) {
            (Number::Integer(a), Number::Integer(b)) => Number::Integer(match self {
                Self::Sum => a.wrapping_add(b),
                Self::Max => a.max(b),
                Self::Min => a.min(b),
            }),
            _ => Number::Real(match self {
                Self::Sum => a.real() + b.real(),
                Self::Max => a.real().max(b.real()),
                Self::Min => a.real().min(b.real()),
            }),
        }
    }
}
