//! Random hosts against a model that lists every port and tries every subset.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use slotwise::offers::{Choice, Offer, Resource, Task};

use crate::{host, ids, offer, quickcheck};

const ROLES: [&str; 2] = ["web", "*"];

/// Amounts by role and name, in thousandths, ports or items.
type Amounts = BTreeMap<(&'static str, &'static str), u64>;
/// A port or an item: its role, its resource and its number.
type Token = (&'static str, &'static str, u64);

/// What an offer holds or a task needs. A task's amounts include its tokens.
#[derive(Clone, Debug, Default)]
struct Bundle {
    amounts: Amounts,
    tokens: Vec<Token>,
}

impl Bundle {
    fn add(&mut self, other: &Bundle) {
        for (dimension, amount) in &other.amounts {
            *self.amounts.entry(*dimension).or_default() += amount;
        }
        self.tokens.extend(&other.tokens);
    }

    fn add_token(&mut self, token: Token) {
        *self.amounts.entry((token.0, token.1)).or_default() += 1;
        self.tokens.push(token);
    }

    fn amount(&self, dimension: &(&'static str, &'static str)) -> u64 {
        self.amounts.get(dimension).copied().unwrap_or(0)
    }

    fn covers(&self, need: &Bundle) -> bool {
        need.amounts.iter().all(|(dimension, &amount)| self.amount(dimension) >= amount)
            && need.tokens.iter().all(|token| self.tokens.contains(token))
            && need.tokens.iter().collect::<BTreeSet<_>>().len() == need.tokens.len()
    }
}

/// Offers with their ids, in the order given.
struct Model(Vec<(String, Bundle)>);

impl Model {
    /// Few sizes and few names, so that ties and equal offers are common.
    fn random(rng: &mut Rng) -> Self {
        let (roles, names, largest) = (&ROLES[rng.usize(0..2)..], rng.usize(1..=4), rng.u64(2..9));
        let mut bundles = vec![Bundle::default(); rng.usize(1..=8)];
        for bundle in &mut bundles {
            for role in roles {
                for name in ["cpus", "mem"].into_iter().take(names) {
                    bundle.amounts.insert((role, name), rng.u64(0..largest) * 100);
                }
            }
        }
        for name in ["ports", "slots"].into_iter().take(names.saturating_sub(2)) {
            for number in 0..10 {
                let (owner, role) = (rng.usize(..bundles.len()), roles[rng.usize(..roles.len())]);
                bundles[owner].add_token((role, name, number));
            }
        }
        let mut offers: Vec<_> = (6..).map(|number| format!("O{number}")).zip(bundles).collect();
        rng.shuffle(&mut offers);
        Self(offers)
    }

    fn offers(&self) -> Vec<Offer> {
        let real = |(id, bundle): &(String, Bundle)| {
            let scalars = bundle.amounts.iter().filter(|((_, name), _)| is_scalar(name));
            let scalars = scalars.map(|(&(role, name), &amount)| {
                Resource::scalar(name, amount as f64 / 1000.0).reserved_for(role)
            });
            let tokens = bundle.tokens.iter().map(|&(role, name, number)| match name {
                "ports" => Resource::ranges(name, [number..=number]).reserved_for(role),
                _ => Resource::set(name, [number.to_string()]).reserved_for(role),
            });
            offer(id, scalars.chain(tokens))
        };
        self.0.iter().map(real).collect()
    }

    fn sum(&self, subset: &[&str]) -> Bundle {
        let mut sum = Bundle::default();
        self.0.iter().filter(|(id, _)| subset.contains(&&**id)).for_each(|(_, b)| sum.add(b));
        sum
    }

    fn all(&self) -> Vec<&str> {
        self.0.iter().map(|(id, _)| &**id).collect()
    }

    /// Orders covering subsets: surplus over a common denominator, then size, then ids.
    fn rank<'a>(&self, mut subset: Vec<&'a str>) -> (u128, usize, Vec<&'a str>) {
        let (mut totals, sum) = (self.sum(&self.all()).amounts, self.sum(&subset));
        totals.retain(|_, total| *total > 0);
        let common: u128 = totals.values().map(|&total| u128::from(total)).product();
        let shares =
            totals.iter().map(|(d, &t)| u128::from(sum.amount(d)) * common / u128::from(t));
        subset.sort_unstable();
        (shares.sum(), subset.len(), subset)
    }

    fn best(&self, need: &Bundle) -> Vec<&str> {
        let all = self.all();
        let subset = |mask: u32| (0..all.len()).filter(move |i| mask >> i & 1 == 1).map(|i| all[i]);
        let subsets = (0..1 << all.len()).map(|mask| subset(mask).collect::<Vec<_>>());
        let covers = subsets.filter(|subset| self.sum(subset).covers(need));
        covers.map(|subset| self.rank(subset)).min().unwrap().2
    }

    /// Singularity's method, with "any" ports fixed as the lowest free ones.
    fn one_pass(&self, need: &Bundle) -> Vec<&str> {
        let (mut need, mut accepted) = (need.clone(), self.all());
        let mut tokens = self.sum(&accepted).tokens;
        tokens.sort_unstable();
        for token in tokens {
            let named = need.tokens.iter().filter(|t| (t.0, t.1) == (token.0, token.1)).count();
            if (named as u64) < need.amount(&(token.0, token.1)) && !need.tokens.contains(&token) {
                need.tokens.push(token);
            }
        }
        for id in self.all() {
            let rest: Vec<&str> = accepted.iter().copied().filter(|&other| other != id).collect();
            if self.sum(&rest).covers(&need) {
                accepted = rest;
            }
        }
        accepted
    }
}

fn is_scalar(name: &str) -> bool {
    matches!(name, "cpus" | "mem")
}

fn random_task(total: &Bundle, rng: &mut Rng) -> (Task, Bundle) {
    let role = ROLES[rng.usize(0..2)];
    let (mut task, mut need) = (Task::new().role(role), Bundle::default());
    for name in ["cpus", "mem", "ports"] {
        let amount = rng.u64(0..=total.amount(&(role, name)) / 2);
        let amount = if is_scalar(name) { amount / 100 * 100 } else { amount };
        need.amounts.insert((role, name), amount);
        task = match name {
            "ports" => task.any_ports(amount),
            _ => task.scalar(name, amount as f64 / 1000.0),
        };
    }
    for &(_, name, number) in total.tokens.iter().filter(|_| rng.u8(0..25) == 0) {
        need.add_token((role, name, number));
        task = match name {
            "ports" => task.port(number),
            _ => task.item(name, number.to_string()),
        };
    }
    (task, need)
}

/// Each launch is what its task needs, out of the accepted offers, and nothing is given twice.
fn check_launches(choice: &Choice, needs: &[Bundle], accepted: &Bundle) {
    let known = |text: &str| {
        ["web", "*", "cpus", "mem", "ports", "slots"].into_iter().find(|&k| k == text).unwrap()
    };
    assert_eq!(choice.launches().len(), needs.len());
    let mut given = Bundle::default();
    for (launch, need) in choice.launches().iter().zip(needs) {
        let mut got = Bundle::default();
        for (role, name, amount) in launch.scalars() {
            got.amounts
                .insert((known(role), known(name)), (amount.to_f64() * 1000.0).round() as u64);
        }
        launch.ports().for_each(|(role, port)| got.add_token((known(role), "ports", port)));
        for (role, name, item) in launch.items() {
            got.add_token((known(role), known(name), item.parse().unwrap()));
        }
        assert!(got.covers(need) && got.amounts.iter().all(|(d, &n)| n == need.amount(d)));
        given.add(&got);
    }
    assert!(accepted.covers(&given));
}

/// Matches random tasks to a random host as the model does, and chooses within `budget`.
fn choose(seed: u64, budget: u64) -> (Model, Bundle, Choice) {
    let mut rng = Rng::with_seed(seed);
    let model = Model::random(&mut rng);
    let (mut host, total) = (host(model.offers()), model.sum(&model.all()));
    let (mut sum, mut needs) = (Bundle::default(), Vec::new());
    for _ in 0..rng.usize(1..=5) {
        let (task, need) = random_task(&total, &mut rng);
        let mut larger = sum.clone();
        larger.add(&need);
        assert_eq!(host.assign(&task).is_ok(), total.covers(&larger), "{task:?}");
        if total.covers(&larger) {
            sum = larger;
            needs.push(need);
        }
    }
    let choice = host.choose_within(budget);
    check_launches(&choice, &needs, &model.sum(&ids(choice.accept())));
    assert_eq!(choice.accept().len() + choice.keep().len(), model.0.len());
    (model, sum, choice)
}

#[test]
fn the_choice_is_the_best_of_all_subsets() {
    fn property(seed: u64) {
        let (model, need, choice) = choose(seed, u64::MAX);
        assert!(choice.is_proven_best());
        assert_eq!(ids(choice.accept()), model.best(&need));
    }
    quickcheck(1000, 1, property as fn(u64));
}

#[test]
fn a_short_budget_is_no_worse_than_one_pass_and_claims_no_false_proof() {
    fn property(seed: u64) {
        let (model, need, choice) = choose(seed, seed % 24);
        assert!(model.rank(ids(choice.accept())) <= model.rank(model.one_pass(&need)));
        assert!(!choice.is_proven_best() || ids(choice.accept()) == model.best(&need));
    }
    quickcheck(1000, 1, property as fn(u64));
}
