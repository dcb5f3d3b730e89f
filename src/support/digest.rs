//! A quick hash with no random seed. Of `u64` words it is the same on every platform.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasherDefault, Hasher};

/// Only for keys that the crate gives out, since a caller could choose ones that collide.
pub(crate) type KeySet<K> = HashSet<K, BuildHasherDefault<Digest>>;
pub(crate) type KeyMap<K, V> = HashMap<K, V, BuildHasherDefault<Digest>>;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Digest(u64);

impl Hasher for Digest {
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
