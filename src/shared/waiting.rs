//! The shared allocator's calls that wait: blocking, with a timeout, and async.

use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::allocator::Lease;
use super::handle::Shared;
use super::queue::{Answer, Ticket, release_all};
use super::state::block_on;
use crate::{Allocator, Reason, Refusal, Request};

impl Shared<Allocator> {
    /// Blocks this thread until the request is granted.
    ///
    /// Waiting while holding a lease can deadlock; see [`acquire_all`](Self::acquire_all).
    ///
    /// # Errors
    ///
    /// [`Reason::Never`] as soon as the request is impossible, or [`Reason::Closed`].
    #[inline]
    pub fn acquire(&self, request: &Request) -> Result<Lease, Refusal> {
        self.acquire_timeout(request, Duration::MAX)
    }

    /// Blocks this thread until the request is granted or `timeout` has passed.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire), or [`Reason::TimedOut`] with the resource that was lacking.
    #[inline]
    pub fn acquire_timeout(&self, request: &Request, timeout: Duration) -> Result<Lease, Refusal> {
        match self.admit_directly(request) {
            Some(lease) => Ok(lease),
            None => self.lease(self.wait(&[request], timeout)),
        }
    }

    /// Waits until the request is granted, on any async runtime.
    ///
    /// The future joins the queue when it is first polled. It is cancel-safe: dropping it gives up
    /// its place and anything granted meanwhile, so the runtime's own timeout can wrap it.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire).
    pub async fn acquire_async(&self, request: &Request) -> Result<Lease, Refusal> {
        match self.admit_directly(request) {
            Some(lease) => Ok(lease),
            None => self.lease(self.wait_async(&[request]).await),
        }
    }

    /// Blocks this thread until a whole gang is granted, holding none of it meanwhile. The leases
    /// are in input order.
    ///
    /// # Errors
    ///
    /// As [`acquire`](Self::acquire). A gang that cannot be placed even on the idle host gets that
    /// refusal, whatever its reason, and does not wait.
    pub fn acquire_all<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Vec<Lease>, Refusal> {
        self.acquire_all_timeout(requests, Duration::MAX)
    }

    /// [`acquire_all`](Self::acquire_all) that gives up after `timeout`.
    ///
    /// # Errors
    ///
    /// As [`acquire_all`](Self::acquire_all), or [`Reason::TimedOut`].
    pub fn acquire_all_timeout<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a Request>,
        timeout: Duration,
    ) -> Result<Vec<Lease>, Refusal> {
        let requests: Vec<_> = requests.into_iter().collect();
        self.leases(self.wait(&requests, timeout))
    }

    /// [`acquire_all`](Self::acquire_all) for any async runtime, cancel-safe like
    /// [`acquire_async`](Self::acquire_async).
    ///
    /// # Errors
    ///
    /// As [`acquire_all`](Self::acquire_all).
    pub fn acquire_all_async<'a, I: IntoIterator<Item = &'a Request>>(
        &'a self,
        requests: I,
    ) -> impl Future<Output = Result<Vec<Lease>, Refusal>> + Send + use<'a, I> {
        // Collected here so that the future is `Send` whatever the iterator is.
        let requests: Vec<_> = requests.into_iter().collect();
        async move { self.leases(self.wait_async(&requests).await) }
    }

    fn wait(&self, requests: &[&Request], timeout: Duration) -> Answer {
        match self.arrive(requests) {
            Admission::Answered(answer) => answer,
            Admission::Waiting(mut turn) => {
                block_on(timeout, |waker| turn.poll(waker)).unwrap_or_else(|| turn.time_out())
            }
        }
    }

    async fn wait_async(&self, requests: &[&Request]) -> Answer {
        match self.arrive(requests) {
            Admission::Answered(answer) => answer,
            Admission::Waiting(mut turn) => poll_fn(|context| turn.poll(context.waker())).await,
        }
    }

    /// Tries the requests and, under the same hold of the lock, queues them if waiting may help.
    fn arrive(&self, requests: &[&Request]) -> Admission<'_> {
        let state = &mut *self.lock();
        match state.admit(requests) {
            Err(refusal) if !matches!(refusal.reason(), Reason::Never | Reason::Closed) => {}
            answer => return Admission::Answered(answer),
        }
        let ticket = state.draw_ticket();
        let requests = requests.iter().copied().cloned().collect();
        if let Err(refusal) = state.queue.join(&state.value, ticket, requests) {
            return Admission::Answered(Err(refusal));
        }
        state.mark_changed();
        Admission::Waiting(PlaceInLine { host: self, ticket, is_over: false })
    }
}

enum Admission<'a> {
    Answered(Answer),
    Waiting(PlaceInLine<'a>),
}

/// A place in the queue. Dropping it gives up the place and anything granted to it.
struct PlaceInLine<'a> {
    host: &'a Shared<Allocator>,
    ticket: Ticket,
    is_over: bool,
}

impl PlaceInLine<'_> {
    fn poll(&mut self, waker: &Waker) -> Poll<Answer> {
        // Cloning and dropping a waker run the caller's code, so both happen outside the lock.
        let waker = waker.clone();
        let mut state = self.host.lock();
        let answer = state.queue.collect(self.ticket);
        let spare = state.queue.set_waker(self.ticket, waker);
        drop(state);
        drop(spare);
        self.is_over = answer.is_some();
        answer.map_or(Poll::Pending, Poll::Ready)
    }

    /// Leaves the queue. An answer that came in at the last moment still counts.
    fn time_out(&mut self) -> Answer {
        self.is_over = true;
        let mut guard = self.host.lock();
        let state = &mut *guard;
        if let Some(answer) = state.queue.collect(self.ticket) {
            return answer;
        }
        let obstacle = state.queue.obstacle(&state.value, self.ticket);
        let waker = state.queue.leave(self.ticket);
        state.settle();
        drop(guard);
        drop(waker);
        Err(obstacle.map_or(Refusal::bare(Reason::TimedOut), |it| it.with_reason(Reason::TimedOut)))
    }
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        let mut state = self.host.lock();
        if let Some(Ok(ids)) = state.queue.collect(self.ticket) {
            release_all(&mut state.value, &ids);
        }
        let waker = state.queue.leave(self.ticket);
        state.settle();
        drop(state);
        drop(waker);
    }
}
