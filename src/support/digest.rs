//! A quick hash. Unless it is seeded, that of `u64` words is the same in every run and on every platform.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, Hasher, RandomState};

/// Only for keys that the crate gives out, since a caller could choose ones that collide.
pub(crate) type KeySet<K> = HashSet<K, BuildHasherDefault<Digest>>;
pub(crate) type KeyMap<K, V> = HashMap<K, V, BuildHasherDefault<Digest>>;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Digest(u64);

/// Makes digests that start from a random word, for keys that callers choose.
#[derive(Debug, Clone)]
pub(crate) struct Seeded(u64);

impl Default for Seeded {
    fn default() -> Self {
        Self(RandomState::new().hash_one(0))
    }
}

impl BuildHasher for Seeded {
    type Hasher = Digest;

    #[inline]
    fn build_hasher(&self) -> Digest {
        Digest(self.0)
    }
}

impl Hasher for Digest {
    #[inline]
    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    #[inline]
    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn write_u128(&mut self, wide: u128) {
        self.write_u64(wide as u64);
        self.write_u64((wide >> 64) as u64);
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            self.write_u64(chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
