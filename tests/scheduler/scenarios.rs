//! Cases worked out from Azure Batch users' public reports. Those that need a formula are with the
//! formula's tests.

use slotwise::autoscale::{nodes_needed, nodes_needed_by};
use slotwise::cluster::Policy;
use slotwise::scheduler::{Job, JobId, Scheduler, Wait, slots};

use crate::support::*;

fn thirty_jobs() -> (Scheduler, Vec<JobId>) {
    let (mut scheduler, _) = pool(&[]);
    let add = |at| job_of(&mut scheduler, &format!("j{at}"), Job::new().max_parallel(2), &[1; 200]);
    let jobs = (0..30).map(add).collect();
    (scheduler, jobs)
}

/// The count for these tasks, which the list and a scheduler must agree on.
fn needed(slots_per_node: u64, widths: &[u64]) -> u64 {
    let (mut scheduler, job) = pool(&[]);
    submit(&mut scheduler, job, widths);
    let requests: Vec<_> = widths.iter().map(|&width| slots(width)).collect();
    let listed = nodes_needed(node(slots_per_node), requests.iter().map(|request| (request, 1)));
    assert_eq!(listed.lower_bound(), listed.nodes());
    assert_eq!(nodes_needed_by(&scheduler, node(slots_per_node)).nodes(), listed.nodes());
    listed.nodes()
}

#[test]
fn thirty_jobs_at_two_each_need_nodes_for_sixty_tasks() {
    for (slots_per_node, nodes) in [(1, 60), (2, 30), (4, 15), (8, 8), (16, 4)] {
        let (mut scheduler, _) = thirty_jobs();
        assert_eq!(scheduler.counts().pending().slots(), 6000.into());
        assert_eq!(nodes_needed_by(&scheduler, node(slots_per_node)).to_add(), nodes);
        for at in 0..nodes {
            scheduler.add_node(at.to_string(), node(slots_per_node)).unwrap();
        }
        assert_eq!(scheduler.dispatch().len(), 60);
        let needed = nodes_needed_by(&scheduler, node(slots_per_node));
        assert_eq!((needed.nodes(), needed.to_add(), needed.removable().len()), (nodes, 0, 0));
        assert_eq!(scheduler.counts().held().tasks(), 5940);
    }
}

#[test]
fn one_limited_job_left_keeps_one_node_of_ten() {
    let (mut scheduler, _) = pool(&[4; 10]);
    job_of(&mut scheduler, "last", Job::new().max_parallel(2), &[1; 200]);
    assert_eq!(scheduler.dispatch().len(), 2);
    let needed = nodes_needed_by(&scheduler, node(4));
    assert_eq!((needed.nodes(), needed.removable().len()), (1, 9));
}

#[test]
fn no_job_exceeds_its_limit_however_many_nodes_join_at_once() {
    let (mut scheduler, jobs) = thirty_jobs();
    let mut started = std::collections::VecDeque::new();
    for (wave, joining) in [1, 2, 40, 200].into_iter().enumerate() {
        for at in 0..joining {
            scheduler.add_node(format!("{wave}-{at}"), node(16)).unwrap();
        }
        for _ in 0..100 {
            started.extend(dispatch(&mut scheduler));
            assert!(jobs.iter().all(|&job| running(&scheduler, job) <= 2));
            succeed(&mut scheduler, started.pop_front().unwrap());
        }
    }
    assert_eq!(started.len(), 59);
}

#[test]
fn six_tasks_of_two_slots() {
    assert_eq!(needed(4, &[2; 6]), 3);
}

#[test]
fn no_two_tasks_of_three_share_a_node_of_four() {
    assert_eq!(needed(4, &[3; 4]), 4);
}

#[test]
fn running_tasks_cannot_move() {
    let (mut scheduler, job) = pool_under(Policy::fair(), &[4, 4]);
    submit(&mut scheduler, job, &[1, 1, 4]);
    assert_eq!(scheduler.dispatch().len(), 2);
    assert_eq!(scheduler.counts().pending().slots(), 6.into());
    let needed = nodes_needed_by(&scheduler, node(4));
    assert_eq!((needed.nodes(), needed.lower_bound(), needed.to_add()), (3, 3, 1));
}

#[test]
fn a_whole_node_task_then_ten_dependants() {
    let (mut scheduler, job) = pool(&[4]);
    let first = scheduler.submit(job, &slots(4)).unwrap();
    for _ in 0..10 {
        scheduler.submit_after(job, &slots(1), [first]).unwrap();
    }
    let counts = scheduler.counts();
    assert_eq!((counts.active().tasks(), counts.active().slots()), (11, 14.into()));
    assert_eq!((counts.ready().tasks(), counts.blocked().tasks()), (1, 10));
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 1);
    assert_eq!(dispatch(&mut scheduler), [first]);
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 1);
    succeed(&mut scheduler, first);
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 3);
}

#[test]
fn the_true_count_beats_first_fit_decreasing() {
    assert_eq!(needed(10, &[5, 5, 4, 4, 3, 3, 3, 3]), 3);
}

#[test]
fn packing_starts_the_wide_task_that_spreading_leaves_waiting() {
    for (policy, starts) in [(Policy::bin_packing(), 3), (Policy::fair(), 2)] {
        let (mut scheduler, job) = pool_under(policy, &[4, 4]);
        let tasks = submit(&mut scheduler, job, &[1, 1, 4]);
        assert_eq!(dispatch(&mut scheduler), tasks[..starts]);
    }
}

#[test]
fn mixed_widths_need_more_than_their_count_suggests() {
    assert_eq!(needed(2, &[1, 1, 2, 2]), 3);
}

#[test]
fn a_task_wider_than_a_node_keeps_no_node_up() {
    let (mut scheduler, job) = pool(&[4]);
    let wide = submit(&mut scheduler, job, &[8]);
    assert_eq!(dispatch(&mut scheduler), []);
    assert_eq!(scheduler.unschedulable(), wide);
    assert!(matches!(why(&scheduler, wide[0]), Wait::Unschedulable { .. }));
    let needed = nodes_needed_by(&scheduler, node(4));
    assert_eq!((needed.nodes(), needed.removable()), (0, &["n0".to_owned()][..]));
    assert_eq!((needed.unfit()[0].request(), needed.unfit()[0].tasks()), (&slots(8), &wide[..]));
}

#[test]
fn half_a_node_of_work_needs_one() {
    assert_eq!(needed(2, &[1]), 1);
}

#[test]
fn running_tasks_count_beside_queued_ones() {
    let (mut scheduler, job) = pool(&[1; 3]);
    submit(&mut scheduler, job, &[1; 4]);
    assert_eq!(scheduler.dispatch().len(), 3);
    assert_eq!(nodes_needed_by(&scheduler, node(1)).nodes(), 4);
}

#[test]
fn an_empty_queue_removes_no_busy_node() {
    let (mut scheduler, job) = pool(&[1; 3]);
    submit(&mut scheduler, job, &[1; 3]);
    assert_eq!(scheduler.dispatch().len(), 3);
    let needed = nodes_needed_by(&scheduler, node(1));
    assert_eq!((needed.nodes(), needed.removable().len()), (3, 0));
}

#[test]
fn small_tasks_share_one_node() {
    assert_eq!(needed(16, &[1; 10]), 1);
}

#[test]
fn a_deleted_task_does_not_count() {
    let (mut scheduler, job) = pool(&[]);
    let task = scheduler.submit(job, &slots(1)).unwrap();
    scheduler.cancel(task).unwrap();
    assert_eq!(scheduler.counts(), Default::default());
    assert_eq!(nodes_needed_by(&scheduler, node(4)).nodes(), 0);
}
