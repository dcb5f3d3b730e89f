//! Follows the API server's pods and nodes, through dropped watches and re-lists.
//!
//! A quiet watch looks just like a dead one. So each is asked to end after a short period, and its
//! ending on time shows that it worked. kube's own watcher hides that, and after most errors it
//! retries the same version for ever.

use std::borrow::Cow;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::body::Bytes;
use axum::http::Response;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use kube::api::{ListParams, ObjectMeta, WatchEvent, WatchParams};
use kube::client::{ClientBuilder, DynBody};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use tower::util::MapResponseLayer;

use crate::ledger::STALE_AFTER;
use crate::node::NodeFacts;
use crate::pod::PodFacts;
use crate::verbs::Extender;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Two fit in [`STALE_AFTER`], so that one lost watch stops nothing.
const PERIOD: Duration = Duration::from_secs(STALE_AFTER.as_secs() * 2 / 5);
/// After so many failed watches in a row, the version that they resume from is given up.
const MAX_FAILURES: u32 = 5;
const PAGE_SIZE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

enum News<T> {
    Changed(T),
    Gone(T),
    Listed(Vec<T>),
    /// The watch works, and has nothing to tell.
    Quiet,
}

/// A client for [`follow`], which reads each byte outside ASCII as `?`.
///
/// The API server passes on a pod's `managedFields` even if they are not UTF-8, and kube rejects
/// the whole reply for that. All the text that we use is ASCII.
pub fn client(config: kube::Config) -> kube::Result<Client> {
    fn to_ascii(bytes: Bytes) -> Bytes {
        if bytes.is_ascii() {
            return bytes;
        }
        bytes.iter().map(|&byte| if byte.is_ascii() { byte } else { b'?' }).collect()
    }
    let layer = MapResponseLayer::new(|reply: Response<Box<DynBody>>| {
        reply.map(|body| body.map_frame(|frame| frame.map_data(to_ascii)))
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

pub async fn follow(client: Client, extender: &Extender) {
    // A pod that completes leaves the selection, so it is reported as gone.
    let unfinished = "status.phase!=Succeeded,status.phase!=Failed";
    let pods = report(client.clone(), unfinished, |news: News<PodFacts>| {
        let mut ledger = extender.ledger.lock();
        match news {
            News::Changed(pod) => ledger.pod_changed(pod),
            News::Gone(pod) => ledger.pod_ended(&pod.uid),
            News::Listed(pods) => ledger.pods_listed(pods),
            News::Quiet => {}
        }
        ledger.pods_heard = Some(Instant::now());
        extender.pod_news.notify_waiters();
    });
    let nodes = report(client, "", |news: News<NodeFacts>| {
        let mut ledger = extender.ledger.lock();
        match news {
            News::Changed(node) => ledger.node_changed(node),
            News::Gone(node) => ledger.node_left(&node.name),
            News::Listed(nodes) => ledger.nodes_listed(nodes),
            News::Quiet => {}
        }
        ledger.nodes_heard = Some(Instant::now());
    });
    tokio::select! { () = pods => {}, () = nodes => {} }
}

/// Lists the objects that `fields` selects, watches them for as long as that works, and starts over.
async fn report<T: Facts>(client: Client, fields: &str, mut tell: impl FnMut(News<T>)) {
    let api = Api::<Watched<T>>::all(client);
    let fail = async |error: anyhow::Error| {
        eprintln!("watching {}: {error:#}", T::PLURAL);
        sleep(RETRY_AFTER).await;
    };
    loop {
        let (objects, mut version) = match list(&api, fields).await {
            Ok(listed) => listed,
            Err(error) => {
                fail(error).await;
                continue;
            }
        };
        tell(News::Listed(objects));
        let mut failures = 0;
        while failures < MAX_FAILURES {
            let watched =
                timeout(PERIOD * 3 / 2, watch(&api, fields, &mut version, &mut tell)).await;
            match watched.context("the watch did not end on time").flatten() {
                Ok(()) => failures = 0,
                Err(error) => {
                    failures = if is_expired(&error) { MAX_FAILURES } else { failures + 1 };
                    fail(error).await;
                }
            }
        }
    }
}

/// The whole list, and its version.
async fn list<T: Facts>(api: &Api<Watched<T>>, fields: &str) -> anyhow::Result<(Vec<T>, String)> {
    let (mut objects, mut params) =
        (Vec::new(), ListParams::default().fields(fields).limit(PAGE_SIZE));
    loop {
        let page = timeout(PAGE_TIMEOUT, api.list(&params)).await.context("no list in time")??;
        objects.extend(page.items.into_iter().map(|object| object.facts));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((
                objects,
                page.metadata.resource_version.context("the list has no version")?,
            ));
        }
    }
}

/// Tells of one period's changes after `version`, and moves that on.
async fn watch<T: Facts>(
    api: &Api<Watched<T>>,
    fields: &str,
    version: &mut String,
    tell: &mut impl FnMut(News<T>),
) -> anyhow::Result<()> {
    let (started, from) = (Instant::now(), version.clone());
    let params = WatchParams::default().fields(fields).timeout(PERIOD.as_secs().try_into()?);
    let mut events = std::pin::pin!(api.watch(&params, &from).await?);
    while let Some(event) = events.try_next().await? {
        let (reached, news) = match event {
            WatchEvent::Added(Watched { facts, .. })
            | WatchEvent::Modified(Watched { facts, .. }) => {
                (facts.version().to_owned(), News::Changed(facts))
            }
            WatchEvent::Deleted(Watched { facts, .. }) => {
                (facts.version().to_owned(), News::Gone(facts))
            }
            WatchEvent::Bookmark(mark) => (mark.metadata.resource_version, News::Quiet),
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        *version = reached;
        tell(news);
    }
    ensure!(started.elapsed() > PERIOD / 2, "the watch was cut short");
    tell(News::Quiet);
    Ok(())
}

/// Whether the API server has forgotten the version that a watch was to resume from.
fn is_expired(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 410)
}

/// What we keep of one kind of object in Kubernetes' core API.
trait Facts: Clone + Debug + DeserializeOwned + Send + 'static {
    const KIND: &str;
    const PLURAL: &str;

    fn version(&self) -> &str;
}

impl Facts for PodFacts {
    const KIND: &str = "Pod";
    const PLURAL: &str = "pods";

    fn version(&self) -> &str {
        &self.version
    }
}

impl Facts for NodeFacts {
    const KIND: &str = "Node";
    const PLURAL: &str = "nodes";

    fn version(&self) -> &str {
        &self.version
    }
}

/// Facts in the form that kube's client needs. It never reads the metadata.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "T", bound = "T: Facts")]
struct Watched<T> {
    metadata: ObjectMeta,
    facts: T,
}

impl<T: Facts> From<T> for Watched<T> {
    fn from(facts: T) -> Self {
        Self { metadata: ObjectMeta::default(), facts }
    }
}

impl<T: Facts> Resource for Watched<T> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        T::KIND.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        T::PLURAL.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
