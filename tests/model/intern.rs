//! Values that are stored once and then compared by address, which makes a state a few words.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::ops::Deref;

pub type Map<K, V> = HashMap<K, V, BuildHasherDefault<Quick>>;

pub struct Ref<T: 'static>(&'static T);

impl<T> Ref<T> {
    /// Equal only to its own copies. The value lives until the tests end.
    pub fn new(value: T) -> Self {
        Self(Box::leak(Box::new(value)))
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> PartialEq for Ref<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Ref<T> {}

impl<T> Hash for Ref<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(std::ptr::from_ref(self.0).addr());
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Ref<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Interner<T: 'static>(Map<&'static T, Ref<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: T) -> Ref<T> {
        self.0.get(&value).copied().unwrap_or_else(|| {
            let new = Ref::new(value);
            self.0.insert(new.0, new);
            new
        })
    }
}

/// Unoptimised, the standard hasher would take most of the time.
#[derive(Default)]
pub struct Quick(u64);

impl Hasher for Quick {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_u8(*byte));
    }

    fn write_u8(&mut self, value: u8) {
        self.write_usize(value as usize);
    }

    fn write_u16(&mut self, value: u16) {
        self.write_usize(value as usize);
    }

    fn write_usize(&mut self, value: usize) {
        let product = (self.0 ^ value as u64 ^ 1) as u128 * 0x9e37_79b9_7f4a_7c15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
