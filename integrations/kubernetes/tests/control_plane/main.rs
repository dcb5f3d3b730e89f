//! The extender behind a real kube-scheduler and API server. `test.sh` starts those and runs these
//! tests one at a time. No kubelet takes part: the tests make the nodes and end the pods.

mod admission;
mod binding;
mod churn;
mod closing;
mod link;
mod manual;
mod protocol;
mod scheduling;
mod support;
mod watching;
