//! An unreliable link between the extender and the API server.

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::support::{Extender, client_of, run_file, until};

/// What becomes of the next Binding.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It is answered with this status, and kept for [`Link::deliver_late`].
    Withheld(u16),
    /// It is written, but the answer is a timeout.
    AnswerLost,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Watches {
    Up,
    /// They are cut, and resume where they were.
    Dropped,
    /// They are cut, and told that their place is gone, so they must list again.
    Expired,
    /// They are cut and refused, but lists are answered.
    Refused,
    /// They are cut, and new ones are accepted and then left silent.
    Silent,
}

pub struct Link {
    upstream: Client,
    fault: Mutex<Option<Fault>>,
    withheld: Mutex<Option<(Uri, Bytes)>>,
    watches: watch::Sender<Watches>,
    /// Each open watch holds a clone.
    open: Arc<()>,
    /// The paths of the lists that have been turned away.
    pub lists_refused: Mutex<HashSet<String>>,
}

impl Link {
    /// Starts a link, and an extender behind it.
    pub async fn start(watches: Watches) -> (Arc<Self>, Extender) {
        let link = Arc::new(Self {
            upstream: client_of("extender").await,
            fault: Mutex::default(),
            withheld: Mutex::default(),
            watches: watch::Sender::new(watches),
            open: Arc::default(),
            lists_refused: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(relay).with_state(Arc::clone(&link));
        tokio::spawn(axum::serve(listener, routes).into_future());

        let kubeconfig = json!({
            "current-context": "link",
            "contexts": [{"name": "link", "context": {"cluster": "link"}}],
            "clusters": [{"name": "link", "cluster": {"server": server}}],
        });
        let path = run_file("link.kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        let extender = Extender::spawn(&path, &[]).await;
        (link, if watches == Watches::Up { extender.ready().await } else { extender })
    }

    pub fn spoil_next_binding(&self, fault: Fault) {
        *self.fault.lock() = Some(fault);
    }

    pub async fn set_watches(&self, watches: Watches) {
        self.watches.send_replace(watches);
        let is_done = || watches == Watches::Up || Arc::strong_count(&self.open) == 1;
        until("the watches to close", async || is_done().then_some(())).await;
    }

    /// Gives the API server the withheld Binding, and returns its status.
    pub async fn deliver_late(&self) -> u16 {
        let (uri, body) = self.withheld.lock().take().unwrap();
        self.forward(Method::POST, uri, body).await.status().as_u16()
    }

    async fn forward(&self, method: Method, uri: Uri, body: Bytes) -> Response {
        let request = Request::builder().method(method).uri(uri);
        let request = request.header("content-type", "application/json").body(body.into());
        self.upstream.send(request.unwrap()).await.unwrap().map(Body::new)
    }
}

async fn relay(State(link): State<Arc<Link>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let (method, uri, body) = (head.method, head.uri, to_bytes(body, usize::MAX).await.unwrap());
    if method == Method::POST {
        let fault = link.fault.lock().take();
        return match fault {
            None => link.forward(method, uri, body).await,
            Some(Fault::Withheld(code)) => {
                *link.withheld.lock() = Some((uri, body));
                failure(code)
            }
            Some(Fault::AnswerLost) => {
                link.forward(method, uri, body).await;
                failure(504)
            }
        };
    }

    let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
    let mut watches = link.watches.subscribe();
    let state = *watches.borrow();
    match state {
        Watches::Up => {
            let open = Arc::clone(&link.open);
            let cut = async move {
                _ = watches.wait_for(|&state| state != Watches::Up).await;
                drop(open);
            };
            let events = link.forward(method, uri, body).await.into_body().into_data_stream();
            Body::from_stream(events.take_until(cut)).into_response()
        }
        Watches::Refused if !is_watch => link.forward(method, uri, body).await,
        Watches::Silent if is_watch => {
            Body::from_stream(stream::pending::<std::io::Result<Bytes>>()).into_response()
        }
        Watches::Expired if is_watch => {
            format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into_response()
        }
        _ => {
            link.lists_refused.lock().extend((!is_watch).then(|| uri.path().to_owned()));
            failure(503)
        }
    }
}

fn status(code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "said the link"})
}

fn failure(code: u16) -> Response {
    (StatusCode::from_u16(code).unwrap(), Json(status(code))).into_response()
}
