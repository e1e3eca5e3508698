//! A multiset: elements, each with the number of times that it is in the set.

use std::collections::HashMap;

use crate::program::malloc_copy;
use crate::status::Outcome;

/// An element's type, and the bytes at its start that identify it.
type Key = (u32, Box<[u8]>);

#[derive(Default)]
pub struct CountingSet(HashMap<Key, (u32, Box<[u8]>)>);

impl CountingSet {
    /// Of elements with the same `key`, the first is kept.
    pub fn insert(&mut self, type_id: u32, key: &[u8], element: &[u8]) {
        let entry = self.0.entry((type_id, key.into()));
        let (count, _) = entry.or_insert_with(|| (0, element.into()));
        *count = count.saturating_add(1);
    }

    pub fn remove(&mut self, type_id: u32, key: &[u8]) {
        let key = (type_id, key.into());
        match self.0.get_mut(&key) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(self.0.remove(&key)),
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The address of a list of `cset_list_object_t`, with copies of the elements.
    pub fn list(&self) -> Outcome<i64> {
        (self.0.iter()).try_fold(0_i64, |next, ((type_id, _), (count, element))| {
            let fields: [&[u8]; 5] = [
                &count.to_ne_bytes(),
                &type_id.to_ne_bytes(),
                &element.len().to_ne_bytes(),
                &malloc_copy(element)?.to_ne_bytes(),
                &next.to_ne_bytes(),
            ];
            malloc_copy(&fields.concat())
        })
    }
}
