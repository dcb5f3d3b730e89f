//! Amounts, requests and the allocator of one host.

mod amounts;
mod basics;
mod changes;
mod choosing;
mod devices;
mod groups;
mod heap;
mod limits;
mod model;
mod properties;
mod reports;
#[cfg(feature = "serde")]
mod stored;
mod text;

use slotwise::{Allocator, Amount, GrantId, Pool, Reason, Request, Total};

fn amount(text: &str) -> Amount {
    text.parse().unwrap()
}

fn total(text: &str) -> Total {
    text.parse().unwrap()
}

fn gpu(text: &str) -> Request {
    Request::new().with("gpu", amount(text))
}

fn host_of(pool: Pool) -> Allocator {
    Allocator::builder().pool("gpu", pool).build().unwrap()
}

fn gpus(count: u32) -> Allocator {
    host_of(Pool::numbered(count))
}

/// A grant's addresses in one pool, joined by commas.
fn held(host: &Allocator, id: GrantId, resource: &str) -> String {
    host.grant(id).unwrap().addresses(resource).collect::<Vec<_>>().join(",")
}

/// Acquires GPUs and says which.
fn take(host: &mut Allocator, text: &str) -> String {
    let id = host.acquire(&gpu(text)).unwrap();
    held(host, id, "gpu")
}

fn reason(host: &Allocator, request: &Request) -> Reason {
    host.check(request).unwrap_err().reason()
}
