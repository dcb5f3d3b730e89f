//! How many tasks an executor runs, what limits them and what is wasted.

use super::error::{ErrorKind, Excerpt, SettingError, Warning};
use super::number::{self, NANOS_PER_CPU};
use super::requirement::{Requirement, Version};
use super::settings::{
    CPUS, EXECUTOR_CORES, EXECUTOR_PREFIX, MASTER, Master, Setting, Settings, TASK_CPUS,
};
use super::slots::pool;
use crate::allocator::{MAX_ADDRESSES, MAX_PARTS, MAX_RESOURCES};
use crate::{Allocator, Amount, HostError, Pool, Request, Total};

/// An application's default resource profile: one executor, and the tasks that run on it.
///
/// Cores go by Spark's name for them, `cpus`, wherever a resource is named.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    version: Version,
    is_local: bool,
    cores: Option<u32>,
    task_cpu_nanos: u64,
    /// In order of name.
    resources: Vec<ExecutorResource>,
    warnings: Vec<Warning>,
}

/// A resource of an executor other than its cores.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutorResource {
    name: String,
    address_count: u32,
    requirement: Option<Requirement>,
}

impl ExecutorResource {
    /// The resource's name, such as `gpu`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many addresses the executor has.
    pub fn address_count(&self) -> u32 {
        self.address_count
    }

    /// What one task needs of it, or `None` if it is unused.
    pub fn requirement(&self) -> Option<Requirement> {
        self.requirement
    }

    /// How many tasks this resource alone would allow, or `None` if it is unused.
    pub fn max_tasks(&self) -> Option<u64> {
        let need = self.requirement?;
        Some(need.num_parts().saturating_mul(self.address_count.into()) / need.amount())
    }

    fn pool(&self, version: Version) -> Pool {
        // Past the limits of a pool there are no addresses worth sorting, and no slots worth
        // stating: a Spark 3 task is charged 1/n with or without them.
        if self.address_count as usize > MAX_ADDRESSES {
            return Pool::numbered(self.address_count);
        }
        let pool = pool((0..self.address_count).map(|number| number.to_string()));
        match (version, u32::try_from(self.requirement.map_or(1, Requirement::num_parts))) {
            (Version::Spark3, Ok(slots @ ..=MAX_PARTS)) => pool.slots_per_address(slots),
            _ => pool,
        }
    }
}

impl Profile {
    /// Reads the profile from an application's keys and values. A key's last value wins, and
    /// settings that do not bear on resources are passed over.
    ///
    /// # Errors
    ///
    /// The first setting that this version of Spark would refuse or miscount; [`ErrorKind`] lists the kinds.
    pub fn new<K: AsRef<str>, V: AsRef<str>>(
        version: Version,
        settings: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, SettingError> {
        let settings = Settings::new(settings);
        let mut warnings: Vec<_> = settings.ignored_keys().collect();
        let task_cpu_nanos = settings.task_cpu_nanos(version)?;
        let mut needs = settings.task_amounts(version, &mut warnings)?;
        let master = settings.master()?;
        let cores = settings.cores(master)?;
        let counts = settings.address_counts(EXECUTOR_PREFIX, &mut warnings)?;
        settings.check_driver(&mut warnings)?;

        let enough =
            |key, cores| enough_cores(settings.or_one(key), cores, task_cpu_nanos, &settings);
        // Spark checks the executor's cores even in local mode, where it goes on to ignore them.
        let mut cores = cores.map(|cores| enough(EXECUTOR_CORES, cores)).transpose()?;
        if let Master::Local { threads } = master {
            let threads = threads.map(|threads| enough(MASTER, threads)).transpose()?;
            warnings.extend((cores.is_some() && cores != threads).then_some(Warning::LocalCores));
            if let Some((_, setting)) = needs.values().next() {
                let advice = "in local mode Spark schedules only cores, so these tasks would wait \
                              for ever; remove the setting, or name the cluster's master";
                return Err(setting.refuse(ErrorKind::LocalMode, advice.to_owned()));
            }
            cores = threads;
        }

        let mut resources = Vec::with_capacity(counts.len());
        for (name, address_count) in counts {
            let need = needs.remove(name);
            let requirement = need.map(|(requirement, _)| requirement);
            let resource = ExecutorResource { name: name.to_owned(), address_count, requirement };
            if let Some((requirement, setting)) = need {
                warnings.extend(check_fit(version, &resource, requirement, setting)?);
            }
            warnings.extend(settings.check_discovery(master, name)?);
            resources.push(resource);
        }
        if let Some((name, (requirement, setting))) = needs.pop_first() {
            let advice = format!(
                "the executor has none; Spark needs {EXECUTOR_PREFIX}{}.amount to be at least {}",
                Excerpt(name),
                requirement.amount()
            );
            return Err(setting.refuse(ErrorKind::NoExecutorResource, advice));
        }
        let is_local = matches!(master, Master::Local { .. });
        let profile = Self { version, is_local, cores, task_cpu_nanos, resources, warnings };
        profile.check_count(&settings).map(|()| profile)
    }

    /// Refuses if Spark's arithmetic would come to another answer than this profile gives.
    fn check_count(&self, settings: &Settings) -> Result<(), SettingError> {
        let tasks = self.max_tasks();
        for warning in &self.warnings {
            if let Warning::SparkMiscounts { key, value, spark_tasks } = warning
                && !u64::try_from(*spark_tasks).is_ok_and(|room| room > tasks)
            {
                let advice = format!(
                    "Spark miscounts that as room for {spark_tasks} tasks; use a slightly different \
                     share, with fewer digits"
                );
                return Err(Setting { key, value }.refuse(ErrorKind::Miscounted, advice));
            }
        }
        i32::try_from(tasks).map(drop).map_err(|_| {
            let advice = format!("Spark cannot count {tasks} tasks; raise it");
            settings.or_one(TASK_CPUS).refuse(ErrorKind::Miscounted, advice)
        })
    }

    /// How many tasks run at once on one executor. With nothing to limit them, Spark says 1.
    pub fn max_tasks(&self) -> u64 {
        self.limit().map_or(1, |(_, tasks)| tasks)
    }

    /// The resource that allows the fewest tasks. A tie goes to `cpus`, then to the first by name.
    pub fn limiting(&self) -> Option<&str> {
        self.limit().map(|(name, _)| name)
    }

    /// The resources that Spark warns are wasted, in order of name: those that alone would allow
    /// more tasks. As in Spark, there are none while the cores are unknown.
    pub fn wasted(&self) -> Vec<&str> {
        if self.cores.is_none() {
            return Vec::new();
        }
        let max_tasks = self.max_tasks();
        let roomy = self.limits().filter(|&(_, tasks)| tasks > max_tasks);
        let mut names: Vec<_> = roomy.map(|(name, _)| name).collect();
        names.sort_unstable();
        names
    }

    /// The executor's resources that no task asks for, in order of name.
    pub fn unused(&self) -> Vec<&str> {
        let unused = self.resources.iter().filter(|resource| resource.requirement.is_none());
        unused.map(ExecutorResource::name).collect()
    }

    /// Whether the master is `local` or `local[...]`, whose threads are the [cores](Self::cores).
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// The executor's cores, known if they are set or the master is YARN or Kubernetes. In local
    /// mode they are the N of `local[N]`, and unknown for `local[*]`.
    pub fn cores(&self) -> Option<u32> {
        self.cores
    }

    /// The cores that one task takes.
    pub fn task_cpus(&self) -> Total {
        Total::ratio(self.task_cpu_nanos, NANOS_PER_CPU).expect("nine decimal places are exact")
    }

    /// The executor's resources other than cores, in order of name.
    pub fn resources(&self) -> &[ExecutorResource] {
        &self.resources
    }

    /// The settings that Spark would pass over without a word.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// An idle executor, which grants [`request`](Self::request) `max_tasks` times.
    ///
    /// Each resource is a [`pool`] of addresses numbered from 0, and `cpus` is a quantity. If the
    /// cores are unknown, it has just enough of them.
    ///
    /// # Errors
    ///
    /// If the executor is past a host's limits on addresses or resources.
    pub fn allocator(&self) -> Result<Allocator, HostError> {
        let cpus = match self.cores {
            Some(cores) => Total::from(u64::from(cores)),
            None => self.task_cpus().saturating_mul(self.max_tasks()),
        };
        let mut builder = Allocator::builder().quantity(CPUS, cpus);
        for resource in &self.resources {
            // With too many resources the builder refuses, so no addresses are made for it.
            let is_refused = self.resources.len() >= MAX_RESOURCES;
            let pool = if is_refused { Pool::numbered(0) } else { resource.pool(self.version) };
            builder = builder.pool(resource.name(), pool);
        }
        builder.build()
    }

    /// What one task asks for.
    pub fn request(&self) -> Request {
        let cpus = Amount::try_from(self.task_cpus()).expect("task cpus are below 2^31");
        let needs = self.resources.iter().filter_map(|it| Some((it.name(), it.requirement?)));
        needs
            .fold(Request::new().with(CPUS, cpus), |request, (name, need)| request.with(name, need))
    }

    fn limit(&self) -> Option<(&str, u64)> {
        self.limits().min_by_key(|&(_, tasks)| tasks)
    }

    /// The tasks that each resource alone would allow, rounded down, in the order that ties go.
    fn limits(&self) -> impl Iterator<Item = (&str, u64)> {
        let by_cores = |cores| (CPUS, u64::from(cores) * NANOS_PER_CPU / self.task_cpu_nanos);
        let others = self.resources.iter().filter_map(|it| Some((it.name(), it.max_tasks()?)));
        self.cores.map(by_cores).into_iter().chain(others)
    }
}

fn enough_cores(
    setting: Setting<'_>,
    cores: i32,
    task_cpu_nanos: u64,
    settings: &Settings,
) -> Result<u32, SettingError> {
    let needed = task_cpu_nanos.div_ceil(NANOS_PER_CPU);
    u32::try_from(cores).ok().filter(|&cores| u64::from(cores) >= needed).ok_or_else(|| {
        let task_cpus = settings.substituted(TASK_CPUS);
        let task_cpus = Excerpt(number::trim(&task_cpus));
        let advice = format!("Spark needs at least {needed}, since {TASK_CPUS} is {task_cpus}");
        setting.refuse(ErrorKind::CoresBelowTask, advice)
    })
}

/// Refuses a task that the executor cannot hold, and warns where Spark's own count goes wrong.
fn check_fit(
    version: Version,
    resource: &ExecutorResource,
    requirement: Requirement,
    setting: Setting<'_>,
) -> Result<Option<Warning>, SettingError> {
    let count = resource.address_count;
    if requirement.amount() > count.into() {
        let name = Excerpt(resource.name());
        let advice =
            format!("Spark accepts at most {count}, the value of {EXECUTOR_PREFIX}{name}.amount");
        return Err(setting.refuse(ErrorKind::ExecutorBelowTask, advice));
    }
    let parts = number::double(setting.value).map_or(1, |share| parts_in_spark(version, share));
    // Spark cuts the count to 32 bits.
    let spark_tasks = (u64::from(count) * parts / requirement.amount()) as i32;
    Ok((u64::try_from(spark_tasks).ok() != resource.max_tasks()).then(|| {
        let (key, value) = (setting.key.to_owned(), setting.value.to_owned());
        Warning::SparkMiscounts { key, value, spark_tasks }
    }))
}

/// How many tasks Spark puts on one address. It divides doubles, and stops at the largest `i32`.
/// Spark 4 then charges each task in 10^-16ths of an address, and that may let fewer in.
fn parts_in_spark(version: Version, share: f64) -> u64 {
    const UNITS: u64 = 10_u64.pow(16);
    let counted = ((1.0 / share) as u64).min(i32::MAX.unsigned_abs().into());
    let placed = UNITS.checked_div((share * UNITS as f64) as u64);
    placed.filter(|_| version == Version::Spark4).map_or(counted, |it| it.min(counted)).max(1)
}
