//! The sum of one host's offers, and which offer each part came from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::offer::{OfferEntry, ResourceKey, ResourceValue};
use super::{Offer, OfferError};

/// One resource under one stack of reservations, measured in thousandths, ports or items.
#[derive(Clone, Debug)]
pub(super) struct Dimension {
    pub(super) key: Arc<ResourceKey>,
    pub(super) total: u128,
    /// The first dimension with this name.
    family: usize,
}

/// What one entry of an offer adds to a dimension.
#[derive(Clone, Copy, Debug)]
pub(super) struct OfferPart {
    pub(super) offer: usize,
    pub(super) dimension: usize,
    pub(super) amount: u128,
}

/// An inclusive range within a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PortRange {
    family: usize,
    pub(super) begin: u64,
    pub(super) part: usize,
    pub(super) end: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SetItem {
    family: usize,
    pub(super) name: Arc<str>,
    pub(super) part: usize,
}

#[derive(Clone, Debug)]
pub(super) struct OfferSum {
    /// Sorted by key.
    pub(super) dimensions: Vec<Dimension>,
    /// In the order of their offers.
    pub(super) parts: Vec<OfferPart>,
    /// Where each offer's parts start, and then where the last ones end.
    starts: Vec<usize>,
    /// Sorted, and disjoint within a family.
    spans: Vec<PortRange>,
    /// Sorted, and distinct within a family.
    pub(super) items: Vec<SetItem>,
    /// Two offers listed the same port or item, and only one of them is credited with it.
    pub(super) offers_overlap: bool,
}

impl OfferSum {
    pub(super) fn new(offers: &[Offer]) -> Result<Self, OfferError> {
        let mut inventory = Self {
            dimensions: dimensions_of(offers)?,
            parts: Vec::with_capacity(offers.iter().map(|offer| offer.entries().len()).sum()),
            starts: Vec::with_capacity(offers.len() + 1),
            spans: Vec::with_capacity(offers.len()),
            items: Vec::new(),
            offers_overlap: false,
        };
        inventory.starts.push(0);
        for (index, offer) in offers.iter().enumerate() {
            inventory.add(index, offer);
        }
        inventory.count_spans();
        inventory.count_items();
        for part in &inventory.parts {
            inventory.dimensions[part.dimension].total += part.amount;
        }
        Ok(inventory)
    }

    fn add(&mut self, index: usize, offer: &Offer) {
        let mut next = 0;
        for entry in offer.entries() {
            // Most offers hold every dimension, so the next one is usually right.
            let dimension = match self.dimensions.get(next) {
                Some(guess) if guess.key == entry.key => next,
                _ => self.dimensions.partition_point(|dimension| dimension.key < entry.key),
            };
            next = dimension + 1;
            let (family, part) = (self.dimensions[dimension].family, self.parts.len());
            let mut amount = 0;
            match &entry.value {
                ResourceValue::Scalar(scalar) => amount = scalar.0.into(),
                ResourceValue::Ranges(ranges) => self.spans.extend(ranges.iter().map(|range| {
                    PortRange { family, begin: *range.start(), part, end: *range.end() }
                })),
                ResourceValue::Set(items) => self.items.extend(items.iter().map(|name| SetItem {
                    family,
                    name: name.clone(),
                    part,
                })),
            }
            self.parts.push(OfferPart { offer: index, dimension, amount });
        }
        self.starts.push(self.parts.len());
    }

    /// Credits each number to the first span that holds it.
    fn count_spans(&mut self) {
        self.spans.sort_unstable();
        let mut previous: Option<PortRange> = None;
        self.spans.retain_mut(|span| {
            if let Some(last) = previous.filter(|p| p.family == span.family && p.end >= span.begin)
            {
                self.offers_overlap |= self.parts[last.part].offer != self.parts[span.part].offer;
                if last.end >= span.end {
                    return false;
                }
                span.begin = last.end + 1;
            }
            self.parts[span.part].amount += u128::from(span.end - span.begin) + 1;
            previous = Some(*span);
            true
        });
    }

    fn count_items(&mut self) {
        self.items.sort_unstable();
        self.items.dedup_by(|item, first| {
            let repeated = item.family == first.family && item.name == first.name;
            self.offers_overlap |=
                repeated && self.parts[item.part].offer != self.parts[first.part].offer;
            repeated
        });
        for item in &self.items {
            self.parts[item.part].amount += 1;
        }
    }

    pub(super) fn offer_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub(super) fn parts_of(&self, offer: usize) -> &[OfferPart] {
        &self.parts[self.starts[offer]..self.starts[offer + 1]]
    }

    /// The dimensions of one resource, in the order that tasks draw on them.
    pub(super) fn named(&self, name: &str) -> Range<usize> {
        let first = self.dimensions.partition_point(|d| d.key.name.as_str() < name);
        first..first + self.dimensions[first..].iter().take_while(|d| d.key.name == name).count()
    }

    /// The ranges of the resource that `dimension` belongs to, over all its roles, ascending.
    pub(super) fn spans_beside(&self, dimension: usize) -> &[PortRange] {
        let family = self.dimensions[dimension].family;
        let spans = &self.spans[self.spans.partition_point(|span| span.family < family)..];
        &spans[..spans.partition_point(|span| span.family == family)]
    }

    /// The part that holds `port`, given any dimension of the ports.
    pub(super) fn find_port(&self, dimension: usize, port: u64) -> Option<OfferPart> {
        let spans = self.spans_beside(dimension);
        let span = spans.get(spans.partition_point(|span| span.end < port))?;
        (span.begin <= port).then(|| self.parts[span.part])
    }

    /// The position in `items`, given any dimension of the set.
    pub(super) fn find_item(&self, dimension: usize, name: &str) -> Option<usize> {
        let wanted = (self.dimensions[dimension].family, name);
        self.items.binary_search_by(|item| (item.family, &*item.name).cmp(&wanted)).ok()
    }
}

fn dimensions_of(offers: &[Offer]) -> Result<Vec<Dimension>, OfferError> {
    let mut first_offered_in = BTreeMap::new();
    let mut previous: &[OfferEntry] = &[];
    for offer in offers {
        let entries = offer.entries();
        for (index, entry) in entries.iter().enumerate() {
            // Offers of one host mostly list the same keys, which saves the look-up.
            if previous.get(index).is_none_or(|known| known.key != entry.key) {
                first_offered_in.entry(&entry.key).or_insert(offer);
            }
        }
        previous = entries;
    }

    let mut dimensions: Vec<Dimension> = Vec::with_capacity(first_offered_in.len());
    for (key, offer) in first_offered_in {
        let mut family = dimensions.len();
        if let Some(sibling) = dimensions.last().filter(|last| last.key.name == key.name) {
            key.check_against(&sibling.key, offer.id())?;
            family = sibling.family;
        }
        dimensions.push(Dimension { key: key.clone(), total: 0, family });
    }
    Ok(dimensions)
}
