//! A message's long lists.

use std::fmt;
use std::ops::{Deref, DerefMut};

use arrayvec::ArrayVec;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// At most `MOST` items. It allocates once, and on the heap, since decoding moves a message a
/// dozen times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct List<T, const MOST: usize>(Box<ArrayVec<T, MOST>>);

impl<T, const MOST: usize> Default for List<T, MOST> {
    fn default() -> Self {
        Self(Box::default())
    }
}

impl<T, const MOST: usize> Deref for List<T, MOST> {
    type Target = ArrayVec<T, MOST>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, const MOST: usize> DerefMut for List<T, MOST> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a, T, const MOST: usize> IntoIterator for &'a List<T, MOST> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Panics past `MOST` items.
impl<T, const MOST: usize> FromIterator<T> for List<T, MOST> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(Box::new(items.into_iter().collect()))
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for List<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Filler(Self::default()))
    }
}

struct Filler<T, const MOST: usize>(List<T, MOST>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for Filler<T, MOST> {
    type Value = List<T, MOST>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "at most {MOST} items")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self::Value, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.try_push(item).is_err() {
                return Err(A::Error::invalid_length(MOST + 1, &self));
            }
        }
        Ok(self.0)
    }
}
