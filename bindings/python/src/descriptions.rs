//! Dictionaries, and the dataclasses of `_descriptions.py`, as the library's pools, requests and gangs.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyString, PyType};
use slotwise::devices::{Links, Partitions, Profile};
use slotwise::{Allocator, Gang, Pool, Request, Strategy, Total};

use crate::arguments::{
    Object, address, amount, integer, is_mapping, items, list, number, pairs, text, type_error,
    value_error,
};

/// No host has more, and the time to build a request grows with the square of their number.
const MAX_RESOURCES: usize = 256;
/// Rows, columns, profiles and starts are read this far, which is past the library's own limits.
const MAX_TABLE: usize = 128;

/// One of the dataclasses, imported when it is first needed.
struct Class(&'static str, PyOnceLock<Py<PyType>>);

static POOL: Class = Class("Pool", PyOnceLock::new());
static PARTITIONS: Class = Class("Partitions", PyOnceLock::new());
static PROFILE: Class = Class("Profile", PyOnceLock::new());
static REQUEST: Class = Class("Request", PyOnceLock::new());
static GANG: Class = Class("Gang", PyOnceLock::new());

impl Class {
    fn has(&self, object: &Object) -> PyResult<bool> {
        object.is_instance(self.1.import(object.py(), "slotwise._descriptions", self.0)?)
    }

    fn require(&self, object: &Object, what: &str, expected: &str) -> PyResult<()> {
        if self.has(object)? { Ok(()) } else { Err(type_error(what, expected, object)) }
    }
}

/// A dataclass's field, unless it is `None`.
macro_rules! given {
    ($object:ident . $field:ident) => {
        Some($object.getattr(intern!($object.py(), stringify!($field)))?).filter(|it| !it.is_none())
    };
}

fn flag(object: &Object, field: &str) -> PyResult<bool> {
    let value = object.getattr(field)?;
    Ok(value.cast::<PyBool>().map_err(|_| type_error(field, "True or False", &value))?.is_true())
}

/// The option of that name. Letter case plays no part, and `_` may stand for `-`.
pub(crate) fn named<T: Copy>(name: &str, what: &str, options: &[(&str, T)]) -> PyResult<T> {
    let wanted = name.to_ascii_lowercase().replace('_', "-");
    let found = options.iter().find(|(known, _)| *known == wanted);
    found.map(|&(_, option)| option).ok_or_else(|| {
        let known: Vec<_> = options.iter().map(|&(known, _)| known).collect();
        value_error(format!("there is no {what} {name:?}; give one of {}", known.join(", ")))
    })
}

pub(crate) fn host(resources: &Object) -> PyResult<Allocator> {
    let mut host = Allocator::builder();
    // One past the limit is enough for the library to refuse them.
    for (name, value) in pairs(resources, "the resources")?.iter().take(MAX_RESOURCES + 1) {
        let name = text(name, "a resource's name")?;
        host = match POOL.has(value)? {
            true => host.pool(name, pool(value)?),
            false if names_gpus(name) => host.pool(name, counted_gpus(name, value)?),
            false => host.quantity(name, number::<Total>(value, name, "a Pool or a number")?),
        };
    }
    host.build().map_err(value_error)
}

/// Such as `gpu`, Dask's `GPU` or `nvidia.com/gpu`. As a quantity, two would fit three shares of 0.6.
pub(crate) fn names_gpus(resource: &str) -> bool {
    let last = resource.rsplit('/').next().unwrap_or_default();
    last.eq_ignore_ascii_case("gpu") || last.eq_ignore_ascii_case("gpus")
}

fn counted_gpus(name: &str, count: &Object) -> PyResult<Pool> {
    let count: Total = number(count, name, "a Pool or a number")?;
    let whole = u32::try_from(count.floor()).ok().filter(|&it| Total::from(u64::from(it)) == count);
    whole.map(Pool::numbered).ok_or_else(|| {
        value_error(format!("resource {name:?} cannot be {count} devices; give a whole number"))
    })
}

pub(crate) fn pool(given: &Object) -> PyResult<Pool> {
    POOL.require(given, "the addresses", "a Pool")?;
    let mut pool = addresses(&given.getattr("addresses")?)?;
    if let Some(groups) = given!(given.groups) {
        pool = pool.groups(list(&groups, "groups", |it| integer(it, "a group's number"))?);
    }
    if let Some(slots) = given!(given.slots) {
        pool = pool.slots_per_address(integer(&slots, "slots")?);
    }
    if let Some(strategy) = given!(given.strategy) {
        let strategies = [
            ("pack", Strategy::Pack),
            ("spread", Strategy::Spread),
            ("first-fit", Strategy::FirstFit),
        ];
        pool = pool.strategy(named(text(&strategy, "strategy")?, "strategy", &strategies)?);
    }
    if let Some(capacities) = given!(given.capacities) {
        for (name, sizes) in pairs(&capacities, "capacities")?.iter().take(MAX_RESOURCES) {
            let size = |size: &Object| integer(size, "a capacity's size");
            let is_list = items(sizes, "sizes").is_ok();
            let sizes = if is_list { list(sizes, "sizes", size)? } else { vec![size(sizes)?] };
            pool = pool.capacity(text(name, "a capacity's name")?, sizes);
        }
    }
    if let Some(table) = given!(given.partitions) {
        pool = pool.partitions(partitions(&table)?);
    }
    if let Some(scores) = given!(given.links) {
        pool = pool.links(links(&scores)?);
    }
    for (key, values) in label_values(given!(given.labels))? {
        pool = pool.label(key, values);
    }
    if let Some(cores) = given!(given.cores) {
        pool = pool.cores(list(&cores, "cores", |it| integer(it, "a core's number"))?);
    }
    Ok(if flag(given, "keep_groups_whole")? { pool.keep_groups_whole() } else { pool })
}

fn addresses(given: &Object) -> PyResult<Pool> {
    // One past the limit is enough for the library to refuse them.
    let enough = Pool::MAX_ADDRESSES as usize + 1;
    if is_mapping(given) {
        let sized =
            |(name, size): &(Object, Object)| Ok((address(name)?, integer(size, "a size")?));
        let sized = pairs(given, "addresses")?.iter().map(sized).collect::<PyResult<Vec<_>>>()?;
        Ok(Pool::sized(sized))
    } else if given.try_iter().is_ok() {
        let names = items(given, "a pool's addresses")?.take(enough).map(|name| address(&name?));
        Ok(Pool::new(names.collect::<PyResult<Vec<_>>>()?))
    } else {
        Ok(Pool::numbered(integer(given, "the number of addresses")?))
    }
}

fn table<T>(given: &Object, what: &str, read: impl Fn(&Object) -> PyResult<T>) -> PyResult<Vec<T>> {
    items(given, what)?.take(MAX_TABLE).map(|item| read(&item?)).collect()
}

fn partitions(given: &Object) -> PyResult<Partitions> {
    if let Ok(card) = given.cast::<PyString>() {
        let cards: [(_, fn() -> Partitions); _] = [
            ("a30", Partitions::a30),
            ("a100-40gb", Partitions::a100_40gb),
            ("a100-80gb", Partitions::a100_80gb),
            ("h100", Partitions::h100),
            ("h200", Partitions::h200),
            ("b200", Partitions::b200),
        ];
        return Ok(named(card.to_str()?, "table of partitions for", &cards)?());
    }
    PARTITIONS.require(given, "partitions", "a card's name or a Partitions")?;
    let slices = integer(&given.getattr("slices")?, "slices")?;
    Ok(Partitions::new(slices, table(&given.getattr("profiles")?, "profiles", profile)?))
}

fn profile(given: &Object) -> PyResult<Profile> {
    PROFILE.require(given, "a profile", "a Profile")?;
    let name = given.getattr("name")?;
    let name = text(&name, "a profile's name")?;
    let starts = table(&given.getattr("starts")?, "starts", |it| integer(it, "a start"))?;
    let mut profile = Profile::new(name, starts, integer(&given.getattr("slices")?, "slices")?);
    if let Some(share) = given!(given.covers) {
        profile = profile.covers(number(&share, "covers", "a number")?);
    }
    if let Some(units) = given!(given.units) {
        profile = profile.units(integer(&units, "units")?);
    }
    Ok(if flag(given, "exclusive")? { profile.exclusive() } else { profile })
}

fn links(given: &Object) -> PyResult<Links> {
    if let Ok(topology) = given.cast::<PyString>() {
        return Ok(Links::from_nvidia_smi(topology.to_str()?));
    }
    let row = |row: &Object| table(row, "a row of links", |it| integer(it, "a link's score"));
    Ok(Links::scores(table(given, "links", row)?))
}

pub(crate) fn request(given: &Object) -> PyResult<Request> {
    if given.is_exact_instance_of::<PyDict>() || !REQUEST.has(given)? {
        return amounts(given);
    }
    let mut request = amounts(&given.getattr(intern!(given.py(), "amounts"))?)?;
    if let Some(tag) = given!(given.tag) {
        request = request.tagged(text(&tag, "tag")?);
    }
    if let Some(count) = given!(given.max_groups) {
        request = request.within_groups(integer(&count, "max_groups")?);
    }
    if let Some(node) = given!(given.node) {
        request = request.on_node(text(&node, "node")?);
    }
    if let Some(nodes) = given!(given.avoiding_nodes) {
        request = request.avoiding_nodes(list(&nodes, "avoiding_nodes", name)?);
    }
    for (key, values) in label_values(given!(given.labels))? {
        request = request.on_label(key, values);
    }
    for (key, values) in label_values(given!(given.avoiding_labels))? {
        request = request.avoiding_label(key, values);
    }
    for (pool, addresses) in pools_addresses(given!(given.addresses))? {
        request = request.on_addresses(pool, addresses);
    }
    for (pool, addresses) in pools_addresses(given!(given.avoiding_addresses))? {
        request = request.avoiding_addresses(pool, addresses);
    }
    Ok(request)
}

fn name(given: &Object) -> PyResult<String> {
    text(given, "a name or a label").map(str::to_owned)
}

/// Each key with its list of values. One value alone counts as a list of it.
fn label_values(given: Option<Object>) -> PyResult<Vec<(String, Vec<String>)>> {
    let values = |given: &Object| match items(given, "values") {
        Ok(_) => list(given, "a label's values", name),
        Err(_) => Ok(vec![name(given)?]),
    };
    let labels = given.map_or(Ok(Vec::new()), |given| pairs(&given, "labels"))?;
    labels.iter().map(|(key, given)| Ok((name(key)?, values(given)?))).collect()
}

fn pools_addresses(given: Option<Object>) -> PyResult<Vec<(String, Vec<String>)>> {
    let pools = given.map_or(Ok(Vec::new()), |given| pairs(&given, "addresses"))?;
    pools
        .iter()
        .map(|(pool, it)| Ok((name(pool)?, list(it, "a pool's addresses", address)?)))
        .collect()
}

fn amounts(given: &Object) -> PyResult<Request> {
    let mut request = Request::new();
    for (name, value) in pairs(given, "a request")? {
        let name = text(&name, "a resource's name")?;
        request = request.with(name, amount(&value, name)?);
        if request.amounts().len() > MAX_RESOURCES {
            return Err(value_error(format!(
                "the request is over the limit of {MAX_RESOURCES} resources on a host; name fewer"
            )));
        }
    }
    Ok(request)
}

pub(crate) fn requests(given: &Object) -> PyResult<Vec<Request>> {
    list(given, "a gang's requests", request)
}

/// A `Gang`, a list of requests, or one request as a gang of one.
pub(crate) fn gang(given: &Object) -> PyResult<Gang> {
    if is_mapping(given) || REQUEST.has(given)? {
        return Ok(request(given)?.into());
    }
    if !GANG.has(given)? {
        return Ok(Gang::new(requests(given)?));
    }
    let mut gang = Gang::new(requests(&given.getattr("members")?)?);
    if flag(given, "different_nodes")? {
        gang = gang.on_different_nodes();
    }
    if let Some(label) = given!(given.within) {
        gang = gang.within(text(&label, "within")?);
    }
    if let Some(label) = given!(given.preferably_within) {
        gang = gang.preferably_within(text(&label, "preferably_within")?);
    }
    gang = match (given!(given.spread_over), given!(given.at_most)) {
        (None, None) => gang,
        (Some(label), None) => gang.spread_over(text(&label, "spread_over")?),
        (Some(label), Some(most)) => {
            gang.at_most_per(text(&label, "spread_over")?, integer(&most, "at_most")?)
        }
        (None, Some(_)) => return Err(value_error("at_most needs a label; give spread_over too")),
    };
    Ok(match given!(given.budget) {
        Some(steps) => gang.budget(integer(&steps, "budget")?),
        None => gang,
    })
}

/// A node's labels.
pub(crate) fn labels(given: &Object) -> PyResult<Vec<(String, String)>> {
    let label = |(key, value): &(Object, Object)| {
        Ok((text(key, "a label's key")?.to_owned(), text(value, "a label's value")?.to_owned()))
    };
    pairs(given, "labels")?.iter().map(label).collect()
}
