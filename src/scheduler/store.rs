//! The keys of the scheduler's records, and the containers that hold them.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use crate::support::arena::{Arena, Key, key};
use crate::support::digest::Seeded;

key! { pub(super) struct TaskKey; }
key! { pub(super) struct JobKey; }
key! { pub(super) struct RunKey; }
key! { pub(super) struct AccountKey; }
key! { pub(super) struct ShapeKey; }
key! { pub(super) struct FamilyKey; }
key! {
    /// A resource in the counts.
    pub(super) struct ColumnKey;
}
key! {
    /// The jobs that are under the same named limits.
    pub(super) struct GroupKey;
}

/// Lets a struct be indexed as its field `records` is, by a key or by what a method makes of that.
macro_rules! index_records {
    ($table:ident[$key:ident $(.$to_key:ident())?] -> $record:ty) => {
        impl std::ops::Index<$key> for $table {
            type Output = $record;

            #[inline]
            fn index(&self, key: $key) -> &$record {
                &self.records[key$(.$to_key())?]
            }
        }

        impl std::ops::IndexMut<$key> for $table {
            #[inline]
            fn index_mut(&mut self, key: $key) -> &mut $record {
                &mut self.records[key$(.$to_key())?]
            }
        }
    };
}
pub(super) use index_records;

/// A value for each key. Writing to a key gives it the default value first if it had none.
#[derive(Clone)]
pub(super) struct Table<K, T> {
    values: Vec<T>,
    key: PhantomData<K>,
}

impl<K, T> Default for Table<K, T> {
    fn default() -> Self {
        Self { values: Vec::new(), key: PhantomData }
    }
}

impl<K: Key, T> Table<K, T> {
    #[inline]
    pub(super) fn get(&self, key: K) -> Option<&T> {
        self.values.get(key.index())
    }
}

impl<K: Key, T> Index<K> for Table<K, T> {
    type Output = T;

    #[inline]
    fn index(&self, key: K) -> &T {
        &self.values[key.index()]
    }
}

impl<K: Key, T: Default> IndexMut<K> for Table<K, T> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut T {
        if key.index() >= self.values.len() {
            self.values.resize_with(key.index() + 1, T::default);
        }
        &mut self.values[key.index()]
    }
}

/// Something that only spares work, so that a clone can start without it.
#[derive(Default)]
pub(super) struct Scratch<T>(pub(super) T);

impl<T: Default> Clone for Scratch<T> {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// One record for each name, which lives as long as it has users.
#[derive(Clone)]
pub(super) struct Registry<K, N, V> {
    records: Arena<K, Registered<N, V>>,
    keys: HashMap<N, K, Seeded>,
}

#[derive(Clone)]
struct Registered<N, V> {
    name: N,
    value: V,
    users: u32,
}

impl<K, N, V> Default for Registry<K, N, V> {
    fn default() -> Self {
        Self { records: Arena::default(), keys: HashMap::default() }
    }
}

impl<K: Key, N: Clone + Eq + Hash, V> Registry<K, N, V> {
    /// Adds a user to the name's record, if there is one.
    pub(super) fn join<Q: Eq + Hash + ?Sized>(&mut self, name: &Q) -> Option<K>
    where
        N: Borrow<Q>,
    {
        self.keys.get(name).copied().inspect(|&key| self.records[key].users += 1)
    }

    /// Makes the record of a new name, with one user.
    pub(super) fn create(&mut self, name: N, value: V) -> K {
        let key = self.records.insert(Registered { name: name.clone(), value, users: 1 });
        self.keys.insert(name, key);
        key
    }

    /// Takes a user away, and returns the record if that was its last.
    #[inline]
    pub(super) fn leave(&mut self, key: K) -> Option<(N, V)> {
        let users = &mut self.records[key].users;
        *users -= 1;
        (*users == 0).then(|| self.remove(key))
    }

    #[cold]
    fn remove(&mut self, key: K) -> (N, V) {
        let Registered { name, value, .. } = self.records.remove(key);
        self.keys.remove(&name);
        (name, value)
    }

    #[inline]
    pub(super) fn get(&self, key: K) -> Option<&V> {
        self.records.get(key).map(|it| &it.value)
    }

    #[inline]
    pub(super) fn users(&self, key: K) -> usize {
        self.records[key].users as usize
    }

    #[inline]
    pub(super) fn name(&self, key: K) -> &N {
        &self.records[key].name
    }

    /// In key order, which hashing plays no part in.
    pub(super) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.records.iter().map(|(key, record)| (key, &record.value))
    }
}

impl<K: Key, N, V> Index<K> for Registry<K, N, V> {
    type Output = V;

    #[inline]
    fn index(&self, key: K) -> &V {
        &self.records[key].value
    }
}

impl<K: Key, N, V> IndexMut<K> for Registry<K, N, V> {
    #[inline]
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.records[key].value
    }
}
