//! A map that is kept as sorted pages.
//!
//! A queue is mostly added to at its back, taken from near its front, and read in long runs. Unlike a
//! `BTreeMap`, pages let a walk read those runs as slices, and go on from where it stopped without a search.

use std::fmt;

use smallvec::SmallVec;

const PAGE: usize = 64;
/// A page is searched in strides of this length, and then one by one. Unlike those of a bisection,
/// nearly all of these comparisons come out the same way.
const STRIDE: usize = 8;

#[derive(Clone)]
pub(super) struct Sorted<K, V = ()> {
    /// A page is empty only if it is the only one.
    pages: SmallVec<[Vec<(K, V)>; 1]>,
    len: usize,
    /// Where the last search ended. The next often begins there.
    finger: (usize, usize),
}

impl<K, V> Default for Sorted<K, V> {
    fn default() -> Self {
        Self { pages: [Vec::new()].into(), len: 0, finger: (0, 0) }
    }
}

impl<K: Ord + Copy, V> Sorted<K, V> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn first(&self) -> Option<&(K, V)> {
        self.pages[0].first()
    }

    /// The page of the last key that is not after this one, and the position that follows it there.
    #[inline]
    fn locate(&self, key: K) -> (usize, usize) {
        let (page, at) = self.finger;
        if self.pages.get(page).and_then(|it| it.get(at)).is_some_and(|it| it.0 == key) {
            return (page, at + 1);
        }
        let page = self.pages[1..].partition_point(|page| page[0].0 <= key);
        let at = match &self.pages[page][..] {
            all @ [.., last] if last.0 <= key => all.len(),
            all => {
                let strides = all.chunks_exact(STRIDE).take_while(|it| it[STRIDE - 1].0 <= key);
                let passed = STRIDE * strides.count();
                passed + all[passed..].iter().take_while(|it| it.0 <= key).count()
            }
        };
        (page, at)
    }

    /// The key must be new.
    #[inline]
    pub(super) fn insert(&mut self, key: K, value: V) {
        let (page, at) = self.locate(key);
        self.len += 1;
        let entries = &mut self.pages[page];
        entries.insert(at, (key, value));
        if entries.len() == PAGE {
            // Pages that are filled from the back stay full.
            let rest = entries.split_off(at.max(PAGE / 2));
            self.pages.insert(page + 1, rest);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        let (page, after) = self.locate(key);
        let (is_only, entries) = (self.pages.len() == 1, &mut self.pages[page]);
        let at = after.checked_sub(1).filter(|&at| entries[at].0 == key)?;
        let (_, value) = entries.remove(at);
        self.len -= 1;
        if is_only {
            return Some(value);
        }
        if entries.is_empty() {
            self.pages.remove(page);
        } else if 4 * entries.len() < entries.capacity() {
            entries.shrink_to(2 * entries.len());
        }
        Some(value)
    }

    /// The entries after a key, or all of them, page by page.
    #[inline]
    pub(super) fn pages_after(&self, key: Option<K>) -> impl Iterator<Item = &[(K, V)]> {
        let (page, at) = key.map_or((0, 0), |key| self.locate(key));
        let later = self.pages[page + 1..].iter().map(Vec::as_slice);
        std::iter::once(&self.pages[page][at..]).chain(later)
    }

    /// The first entry after a key that passes a test. Once it has passed over `patience` entries, or
    /// somewhat more, it gives up with the key of the last.
    #[inline]
    pub(super) fn find_after(
        &mut self,
        key: Option<K>,
        mut patience: usize,
        test: impl Fn(&(K, V)) -> bool,
    ) -> Result<Option<&(K, V)>, K> {
        let (first, mut from) = key.map_or((0, 0), |key| self.locate(key));
        for (page, entries) in self.pages.iter().enumerate().skip(first) {
            if let Some(at) = entries[from..].iter().position(&test) {
                self.finger = (page, from + at);
                return Ok(entries.get(from + at));
            }
            patience = patience.saturating_sub(entries.len() - std::mem::take(&mut from));
            if let Some(last) = entries.last().filter(|_| patience == 0) {
                return Err(last.0);
            }
        }
        Ok(None)
    }

    #[inline]
    pub(super) fn first_after(&self, key: Option<K>) -> Option<&(K, V)> {
        self.pages_after(key).find_map(<[_]>::first)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.pages.iter().flatten()
    }
}

impl<K: Ord + Copy, V: PartialEq> PartialEq for Sorted<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Ord + Copy + fmt::Debug, V: fmt::Debug> fmt::Debug for Sorted<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::Sorted;

    #[test]
    fn it_holds_what_a_btree_map_would_as_it_fills_and_drains() {
        let (mut ours, mut theirs) = (Sorted::default(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..40_000u32 {
            let key = if step % 20_000 < 1000 { step % 20_000 } else { random.u32(..2000) };
            if step % 20_000 >= 4000 || theirs.contains_key(&key) {
                assert_eq!(ours.remove(key), theirs.remove(&key));
            } else {
                ours.insert(key, step);
                theirs.insert(key, step);
            }
            let copied = |(key, value): (&u32, &u32)| (*key, *value);
            assert_eq!(ours.first().copied(), theirs.first_key_value().map(copied));
            assert_eq!(
                ours.first_after(Some(key)).copied(),
                theirs.range(key + 1..).next().map(copied)
            );
            assert_eq!(ours.len(), theirs.len());
            assert!(step % 500 != 0 || ours.iter().copied().eq(theirs.iter().map(copied)));
        }
    }
}
