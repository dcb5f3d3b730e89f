//! A gang's members, with identical ones counted.

use std::cmp::Reverse;
use std::collections::HashMap;

use smallvec::SmallVec;

use crate::request::Request;

/// Comparing a request with this many kinds takes less than hashing it.
const FEW: usize = 8;

/// How many members of each kind.
pub(crate) type Load = SmallVec<[usize; 12]>;

/// Requests, each with its number of copies, which is not zero.
pub(crate) type Wanted<'a> = [(&'a Request, usize)];

/// Members that differ only in their tags are of one kind. The hardest kind to place comes first.
#[derive(Debug)]
pub(crate) struct Kinds(Vec<MemberKind>);

#[derive(Debug)]
struct MemberKind {
    request: Request,
    /// Positions in the order given.
    members: SmallVec<[usize; 4]>,
}

impl Kinds {
    pub(crate) fn of<'a, K: Ord>(
        members: impl IntoIterator<Item = &'a Request>,
        difficulty: impl Fn(&Request) -> K,
    ) -> Self {
        let (mut kinds, mut beyond_few) = (Vec::<MemberKind>::new(), HashMap::new());
        let mut previous = None;
        for (member, request) in members.into_iter().enumerate() {
            let kind = match previous {
                Some((same, kind)) if same == request => kind,
                _ => {
                    let (request, new) = (request.untagged(), kinds.len());
                    let kind = match kinds.iter().take(FEW).position(|it| it.request == request) {
                        Some(kind) => kind,
                        None if new < FEW => new,
                        None => *beyond_few.entry(request.clone()).or_insert(new),
                    };
                    if kind == new {
                        kinds.push(MemberKind { request, members: SmallVec::new() });
                    }
                    kind
                }
            };
            kinds[kind].members.push(member);
            previous = Some((request, kind));
        }
        kinds.sort_by_cached_key(|kind| Reverse(difficulty(&kind.request)));
        Self(kinds)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn request(&self, kind: usize) -> &Request {
        &self.0[kind].request
    }

    /// Each kind with its number of members.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Request, usize)> {
        self.0.iter().map(|kind| (&kind.request, kind.members.len()))
    }

    /// Each member's kind, and its position in the order given.
    pub(crate) fn members(&self) -> impl Iterator<Item = (usize, usize)> {
        let of_kind = self.0.iter().enumerate();
        of_kind.flat_map(|(at, kind)| kind.members.iter().map(move |&member| (at, member)))
    }

    /// The load of the whole gang.
    pub(crate) fn all(&self) -> Load {
        self.iter().map(|(_, members)| members).collect()
    }

    pub(crate) fn none(&self) -> Load {
        Load::from_elem(0, self.len())
    }

    pub(crate) fn wanted(&self, load: &[usize]) -> SmallVec<[(&Request, usize); 12]> {
        let requests = self.0.iter().map(|kind| &kind.request);
        requests.zip(load.iter().copied()).filter(|&(_, copies)| copies > 0).collect()
    }

    /// Reorders one answer for each member, from kind by kind to the order given.
    pub(crate) fn in_given_order<T>(&self, answers: impl IntoIterator<Item = T>) -> Vec<T> {
        let members = self.0.iter().flat_map(|kind| &kind.members);
        if members.clone().is_sorted() {
            return answers.into_iter().collect();
        }
        let mut answers: Vec<_> = members.zip(answers).collect();
        answers.sort_by_key(|&(&member, _)| member);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}
