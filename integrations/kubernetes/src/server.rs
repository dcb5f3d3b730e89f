//! The HTTP routes, and the wire format of `k8s.io/kube-scheduler/extender/v1`.
//!
//! Those Go types have no JSON tags, so the fields keep their Go names. kube-scheduler drops the
//! body of any reply but 200, so a failure that people should read goes in a 200's `Error`.

use std::sync::Arc;

use anyhow::anyhow;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::metrics;
use crate::pod::PodFacts;
use crate::verbs::{BindArgs, Extender};

/// Room for the largest pod that the API server takes, and the names of 5,000 nodes.
const MAX_BODY_BYTES: usize = 8 << 20;

type App = State<Arc<Extender>>;
type Unready = (StatusCode, String);

/// kube-scheduler's `ExtenderArgs`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Args {
    pod: PodFacts,
    node_names: Option<Vec<String>>,
}

pub fn routes(extender: Arc<Extender>) -> Router {
    Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/bind", post(bind))
        .route("/readyz", get(async |State(extender): App| ready(&extender).map(|()| "ok\n")))
        .route("/snapshot", get(snapshot))
        .route("/metrics", get(metrics))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(extender)
}

async fn filter(State(extender): App, Json(args): Json<Args>) -> Response {
    let Some(nodes) = args.node_names else {
        return failure(&anyhow!("set nodeCacheCapable in the scheduler's config"));
    };
    reply(extender.filter(&args.pod, &nodes).await)
}

async fn prioritize(State(extender): App, Json(args): Json<Args>) -> Response {
    Json(extender.prioritize(&args.pod, &args.node_names.unwrap_or_default())).into_response()
}

async fn bind(State(extender): App, Json(args): Json<BindArgs>) -> Response {
    reply(extender.bind(&args).await.map(|()| json!({})))
}

fn reply(result: anyhow::Result<impl Serialize>) -> Response {
    result.map_or_else(|error| failure(&error), |body| Json(body).into_response())
}

fn failure(error: &anyhow::Error) -> Response {
    Json(json!({"Error": format!("slotwise: {error:#}")})).into_response()
}

async fn snapshot(State(extender): App) -> Result<impl IntoResponse, Unready> {
    ready(&extender)?;
    Ok(Json(extender.cluster.snapshot()))
}

/// A stale ledger has metrics too, since they are how that is noticed.
async fn metrics(State(extender): App) -> Result<impl IntoResponse, Unready> {
    let ages = extender.ledger.lock().ages().map_err(unready)?;
    let text = metrics::render(&extender.cluster.snapshot(), &extender.binds, &ages);
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}

fn ready(extender: &Extender) -> Result<(), Unready> {
    extender.ledger.lock().ensure_ready().map_err(unready)
}

fn unready(error: anyhow::Error) -> Unready {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n"))
}
