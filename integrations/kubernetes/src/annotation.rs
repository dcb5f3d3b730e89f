//! The stored format: what the Binding writes on a pod about the GPUs that it was given.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use slotwise::{Grant, Holding, Total};

use crate::GPU;
use crate::quantity::Thousandths;

/// The most GPUs on a node.
pub const MAX_GPUS: u32 = 1024;

/// The indexes. Each GPU is held whole, except that the last holds the fraction, if the pod asks
/// for one: `3,0` for 1,500 thousandths is all of GPU 3 and half of GPU 0.
pub const GPUS: &str = "slotwise/gpus";
/// The same GPUs, by the names that NVIDIA's runtime takes in its CDI modes.
pub const DEVICES: &str = "slotwise/devices";
/// How many GPUs the node had, since its indexes change when that does.
pub const NODE_GPUS: &str = "slotwise/node-gpus";

/// NVIDIA's runtime looks a device of this kind up by index when the container starts. To a bare
/// index, the GPU Operator has it add a kind whose only device is `all`.
const DEVICE_KIND: &str = "runtime.nvidia.com/gpu";
/// The version of [`NODE_GPUS`], which comes before the count.
const NODE_GPUS_VERSION: &str = "v1:";

/// A pod's values of the keys above. One that version 0.1.0 bound has only the first.
#[derive(Clone, Debug, Default)]
pub struct Annotations {
    gpus: Option<String>,
    devices: Option<String>,
    node_gpus: Option<String>,
}

/// What valid annotations say.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub holding: Holding,
    /// How many GPUs the node had at the bind, if that was recorded.
    pub node_gpus: Option<u32>,
}

impl Annotations {
    pub fn of(grant: Grant<'_>, node_gpus: u32) -> Self {
        let mut shares: Vec<_> = grant.shares(GPU).collect();
        shares.sort_by_key(|&(_, share)| Reverse(share));
        let gpus = shares.iter().map(|&(address, _)| address).collect::<Vec<_>>().join(",");
        Self {
            devices: Some(device_names(&gpus)),
            gpus: Some(gpus),
            node_gpus: Some(format!("{NODE_GPUS_VERSION}{node_gpus}")),
        }
    }

    /// Takes ours out of all of a pod's annotations.
    pub fn among(mut all: BTreeMap<String, String>) -> Self {
        let [gpus, devices, node_gpus] = [GPUS, DEVICES, NODE_GPUS].map(|key| all.remove(key));
        Self { gpus, devices, node_gpus }
    }

    /// Has every key, so that the Binding overwrites any value that the pod was made with.
    pub fn to_map(&self) -> BTreeMap<String, String> {
        let values = [(GPUS, &self.gpus), (DEVICES, &self.devices), (NODE_GPUS, &self.node_gpus)];
        values.map(|(key, value)| (key.to_owned(), value.clone().unwrap_or_default())).into()
    }

    /// Fails with the key whose value is missing or wrong.
    pub fn read(&self, ask: Thousandths) -> Result<Record, &'static str> {
        let gpus = self.gpus.as_deref().ok_or(GPUS)?;
        let holding = read_gpus(gpus, ask).ok_or(GPUS)?;
        // The containers see these, so they must be the GPUs that the pod is charged for.
        if self.devices.as_ref().is_some_and(|devices| *devices != device_names(gpus)) {
            return Err(DEVICES);
        }
        let node_gpus = self.node_gpus.as_deref().map(|it| read_node_gpus(it).ok_or(NODE_GPUS));
        Ok(Record { holding, node_gpus: node_gpus.transpose()? })
    }
}

fn device_names(gpus: &str) -> String {
    gpus.split(',').map(|index| format!("{DEVICE_KIND}={index}")).collect::<Vec<_>>().join(",")
}

fn read_node_gpus(value: &str) -> Option<u32> {
    value.strip_prefix(NODE_GPUS_VERSION)?.parse().ok()
}

/// `None` unless the value lists as many different GPUs as the ask needs.
fn read_gpus(value: &str, Thousandths(mut left): Thousandths) -> Option<Holding> {
    let (mut holding, mut seen) = (Holding::new(), BTreeSet::new());
    for address in value.split(',') {
        let index = address.parse().ok().filter(|&index: &u32| index < MAX_GPUS)?;
        let share = left.min(Thousandths::PER_GPU);
        if share == 0 || !seen.insert(index) {
            return None;
        }
        left -= share;
        let share = Total::ratio(share, Thousandths::PER_GPU).ok()?;
        holding = holding.with_share(GPU, index.to_string(), share);
    }
    (left == 0).then_some(holding)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slotwise::{Allocator, Pool};

    use super::*;

    #[test]
    fn the_fraction_comes_last_whatever_its_index() {
        let mut host = Allocator::builder().pool(GPU, Pool::numbered(3)).build().unwrap();
        host.acquire(&Thousandths(250).request().unwrap()).unwrap();
        let id = host.acquire(&Thousandths(2500).request().unwrap()).unwrap();
        let written = json!(Annotations::of(host.grant(id).unwrap(), 3).to_map());
        let devices = "runtime.nvidia.com/gpu=1,runtime.nvidia.com/gpu=2,runtime.nvidia.com/gpu=0";
        assert_eq!(written, json!({GPUS: "1,2,0", DEVICES: devices, NODE_GPUS: "v1:3"}));

        let stored = Annotations::among(serde_json::from_value(written).unwrap());
        let Record { holding, node_gpus } = stored.read(Thousandths(2500)).unwrap();
        assert_eq!(node_gpus, Some(3));
        let shares: Vec<_> =
            holding.shares(GPU).map(|(at, share)| format!("{at}={share}")).collect();
        assert_eq!(shares, ["1=1", "2=1", "0=0.5"]);
    }

    #[test]
    fn refuses_what_does_not_match_the_ask() {
        assert!(read_gpus("0,1023", Thousandths(2000)).is_some());
        for value in ["", "0", "0,0", "0,00", "0,1,2", "0,1024", "0,", "all", "0, 1", "0,-1"] {
            assert_eq!(read_gpus(value, Thousandths(2000)), None, "{value:?}");
        }
    }

    #[test]
    fn the_indexes_are_enough_but_the_rest_must_agree() {
        let read = |values| {
            let stored = Annotations::among(serde_json::from_value(values).unwrap());
            stored.read(Thousandths(250)).map(|record| record.node_gpus)
        };
        assert_eq!(read(json!({GPUS: "1"})), Ok(None));
        assert_eq!(read(json!({DEVICES: "runtime.nvidia.com/gpu=1"})), Err(GPUS));
        assert_eq!(read(json!({GPUS: "1", DEVICES: "runtime.nvidia.com/gpu=0"})), Err(DEVICES));
        assert_eq!(read(json!({GPUS: "1", NODE_GPUS: "v2:8"})), Err(NODE_GPUS));
    }
}
