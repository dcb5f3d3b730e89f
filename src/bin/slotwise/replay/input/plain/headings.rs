//! What the headings of plain tables mean.
//!
//! A heading is our own, or borrowed from other tools and public traces. Our own always mean the
//! same. A borrowed one gives way to one of our own, and to a resource of that name in both files.

use crate::replay::input::table::NAME_HEADINGS;
use crate::replay::input::{CPU, GPU, GPU_MEMORY, MEMORY};

/// The meaning of a column that tells how the original run went, or of another that no replay uses.
pub(super) const UNUSED: &str = "unused";
pub(super) const NAME: &str = "name";
/// Alibaba's share of each GPU, or with no other column of GPUs their number in thousandths.
pub(super) const GPU_MILLI: &str = "gpu_milli";
pub(super) const GPU_UTIL: &str = "gpu_util";
pub(super) const GPU_MEMORY_USED: &str = "gpu_memory_used";
/// Starts the heading of something that each GPU has, such as `capacity:gpu_memory`.
pub(super) const CAPACITY: &str = "capacity:";
/// Each ends the heading of a fact about a pool's devices, such as `gpu:links`.
pub(super) const DEVICE_TRAITS: [&str; 5] =
    [":models", ":mig", ":links", ":groups", ":keep_groups_whole"];

/// Each meaning and its spellings, parted by spaces.
type Vocabulary = &'static [(&'static str, &'static str)];

/// Dropped without a note.
const REMARKS: &str =
    "qos pod_phase scheduled_time id note notes comment comments remarks description";

const OWN: Vocabulary = &[
    (GPU, "gpu gpus num_gpu"),
    (CPU, "cpu cpus"),
    (MEMORY, "memory mem"),
    ("slots", "slots"),
    ("count", "count"),
    ("label:model", "model gpu_spec"),
    ("arrival", "arrival creation_time arrival_time arrive"),
    ("start", "start start_time"),
    ("departure", "departure deletion_time departure_time leave end end_time"),
    ("duration", "duration"),
    ("job", "job"),
    ("priority", "priority"),
    ("max_parallel", "max_parallel max_parallel_tasks"),
    ("limits", "limits limit"),
    ("depends_on", "depends_on after depends dependencies"),
    ("fails", "fails"),
];

// Borrowed spellings are compared by their letters and digits alone.
const BORROWED_RESOURCES: Vocabulary = &[
    (
        GPU,
        "gpu gpus numgpu numgpus gpunum gpunums ngpu ngpus gpucount gpucnt numberofgpus totalgpus \
         gresgpu nvidiacomgpu amdcomgpu",
    ),
    (
        CPU,
        "cpu cpus numcpu numcpus cpunum ncpu ncpus cpucount core cores numcores ncores cpucores \
         vcpu vcpus procs nprocs processors",
    ),
    (MEMORY, "memory mem ram realmemory"),
];

const BORROWED: Vocabulary = &[
    (
        NAME,
        "name sn task node host pod hostname hostnames nodename nodelist nodeid machine machineid \
         server instance instanceid instancesn instancename jobid jobname taskid taskname podname",
    ),
    ("label:model", "gputype gpumodel gpuproduct"),
    ("label:partition", "partition partitions"),
    ("label:queue", "queue queuename"),
    (
        UNUSED,
        "state status newstatus jobstatus exitcode nodehour nodehours gpuhour gpuhours gputime \
         cputime index unnamed0 maxinstancepernode",
    ),
];

const BORROWED_BY_NODES: Vocabulary = &[("count", "nodes numnodes nodecount quantity replicas")];

const BORROWED_BY_TASKS: Vocabulary = &[
    (
        "submit",
        "submit submittime submitted submittedtime submittedat submissiontime created createdat \
         creationtimestamp",
    ),
    ("arrival", "arrival arrivaltime creationtime"),
    ("eligible", "eligible eligibletime eligibleat"),
    ("wait", "wait waittime waitingtime queuetime queuedtime queuewait queuedelay"),
    ("start", "start starttime started startedat"),
    ("departure", "departure end endtime ended endedat finish finishtime finished finishedat"),
    ("duration", "duration run runtime runningtime elapsed elapsedtime executiontime"),
    ("time_limit", "timelimit walltime wallclocklimit requestedtime reqtime estimate"),
    ("nodes", "nodes numnodes nodenum nnodes nodecount"),
    ("max_groups", "maxgroups"),
    ("user", "user username userid uid owner"),
    ("account", "account project projectid group groupid team namespace tenant"),
];

/// What a log may have measured of a task's GPU.
const MEASURES: Vocabulary = &[
    (GPU_UTIL, "gpuutil gpuutilization gpuutilisation gpuuse gpuusage smutil gpuwrkutil"),
    (GPU_MEMORY_USED, "gpumemoryused gpumemused gpumemoryusage gpumemusage vramused gpuwrkmem"),
    (GPU_MEMORY, "gpumemory gpumem gpuram vram"),
];
/// Words that say how a measure was taken, and not of what.
const MEASURE_WORDS: &str = "avg average mean max peak pct percent";

const SIZE_UNITS: [&str; 9] = ["bytes", "kb", "kib", "mb", "mib", "gb", "gib", "tb", "tib"];
const TIME_UNITS: [(&str, f64); 5] = [
    ("ms millis milliseconds", 0.001),
    ("s sec secs second seconds", 1.0),
    ("min mins minute minutes", 60.0),
    ("h hr hrs hour hours", 3600.0),
    ("d day days", 86_400.0),
];
const REQUEST_WORDS: [&str; 4] = ["request", "requests", "requested", "req"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FileKind {
    Nodes,
    Tasks,
}

/// What a bare number under a heading counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HeadingUnit {
    AsWritten,
    Hundredths,
    Thousandths,
    /// A unit of size, such as `gib`.
    Size(&'static str),
    /// That many seconds.
    Seconds(f64),
}

pub(super) struct Meaning {
    /// One of the vocabularies' meanings, `label:KEY`, or the name of a resource.
    pub(super) name: String,
    pub(super) unit: HeadingUnit,
}

impl Meaning {
    pub(super) fn plain(name: &str) -> Meaning {
        Meaning { name: name.into(), unit: HeadingUnit::AsWritten }
    }
}

fn has_word(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn look_up(vocabulary: Vocabulary, spelling: &str) -> Option<&'static str> {
    vocabulary.iter().find(|(_, spellings)| has_word(spellings, spelling)).map(|entry| entry.0)
}

pub(super) fn is_remark(key: &str) -> bool {
    has_word(REMARKS, key)
}

pub(super) fn own(key: &str) -> Option<Meaning> {
    if key.starts_with("label:") {
        return Some(Meaning::plain(key));
    }
    if let Some(rest) = key.strip_prefix(CAPACITY).filter(|rest| !rest.contains(':')) {
        let rest = rest.trim_start_matches('_');
        let meaning = own(rest).or_else(|| borrowed(rest, FileKind::Nodes));
        let Meaning { name, unit } = meaning.unwrap_or_else(|| Meaning::plain(rest));
        return Some(Meaning { name: format!("{CAPACITY}{name}"), unit });
    }
    if let Some((pool, fact)) = key.split_once(':') {
        let (pool, fact) = (pool.trim_matches('_'), format!(":{}", fact.trim_matches('_')));
        if DEVICE_TRAITS.contains(&fact.as_str()) {
            return Some(Meaning::plain(&format!("{}{fact}", look_up(OWN, pool).unwrap_or(pool))));
        }
    }
    let (stem, unit) = match key.rsplit_once('_') {
        Some((_, "milli")) if key == GPU_MILLI => (key, HeadingUnit::Thousandths),
        Some((stem, "milli")) => (stem, HeadingUnit::Thousandths),
        Some((stem, "mib")) => (stem, HeadingUnit::Size("mib")),
        _ => return look_up(OWN, key).map(Meaning::plain),
    };
    Some(Meaning { name: look_up(OWN, stem).unwrap_or(stem).into(), unit })
}

/// Reads headings such as `SubmitTime`, `run_s`, `cpu_request` and `Memory (GiB)`.
pub(super) fn borrowed(key: &str, kind: FileKind) -> Option<Meaning> {
    let by_kind = if kind == FileKind::Nodes { BORROWED_BY_NODES } else { BORROWED_BY_TASKS };
    let find = |words: &[&str]| {
        let spelling = words.concat();
        [BORROWED_RESOURCES, BORROWED, by_kind].iter().find_map(|it| look_up(it, &spelling))
    };
    let words = words(key);
    if let Some(meaning) = in_parts(key, &words) {
        return Some(meaning);
    }
    let whole = find(&words).filter(|name| *name != MEMORY || !is_in_percent(key));
    if let Some(name) = whole.or((key == "#").then_some(UNUSED)) {
        return Some(Meaning::plain(name));
    }
    let (last, stem) = words.split_last().filter(|(_, stem)| !stem.is_empty())?;
    if let Some((_, seconds)) = TIME_UNITS.iter().find(|(spellings, _)| has_word(spellings, last)) {
        let name = look_up(by_kind, &stem.concat()).or(find(stem).filter(|name| *name == UNUSED))?;
        return Some(Meaning { name: name.into(), unit: HeadingUnit::Seconds(*seconds) });
    }
    let size = SIZE_UNITS.iter().find(|unit| *unit == last);
    let mut stem = if size.is_some() { stem.to_vec() } else { words.clone() };
    stem.retain(|word| !REQUEST_WORDS.contains(word));
    let is_shortened = !stem.is_empty() && stem.len() < words.len();
    is_shortened.then(|| Meaning {
        name: find(&stem).map_or_else(|| stem.join("_"), String::from),
        unit: size.map_or(HeadingUnit::AsWritten, |unit| HeadingUnit::Size(unit)),
    })
}

fn words(key: &str) -> Vec<&str> {
    key.split(|mark: char| !mark.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

/// Whether a heading says that its numbers are percentages.
pub(super) fn is_in_percent(key: &str) -> bool {
    key.contains('%') || words(key).iter().any(|word| has_word("pct percent", word))
}

/// Reads headings such as `GPU (%)` and `cpu_millicores`.
fn in_parts(key: &str, words: &[&str]) -> Option<Meaning> {
    let is_milli = |word: &&str| has_word("m milli millis millicores", word);
    let unit = match words.last() {
        _ if is_in_percent(key) => HeadingUnit::Hundredths,
        Some(last) if is_milli(last) => HeadingUnit::Thousandths,
        _ => return None,
    };
    let is_unit = |word: &&str| is_milli(word) || has_word("pct percent", word);
    let stem = words.iter().copied().filter(|it| !is_unit(it) && !REQUEST_WORDS.contains(it));
    let name = look_up(BORROWED_RESOURCES, &String::from_iter(stem))?;
    // Memory in `M` is not in thousandths, nor in percent of anything that a replay knows.
    (name != MEMORY).then(|| Meaning { name: name.into(), unit })
}

/// Which measure of a GPU a resource's name is, if any.
pub(super) fn measure(name: &str) -> Option<&'static str> {
    let words = words(name).into_iter().filter(|word| !has_word(MEASURE_WORDS, word));
    look_up(MEASURES, &String::from_iter(words))
}

/// Whether a meaning is one that the vocabularies give, and not just a heading's own words.
pub(super) fn is_meaning(name: &str) -> bool {
    let mut all = [OWN, BORROWED, BORROWED_BY_TASKS].into_iter().flatten();
    name == GPU_MILLI
        || name.starts_with("label:")
        || name.starts_with(CAPACITY)
        || DEVICE_TRAITS.iter().any(|fact| name.ends_with(fact))
        || all.any(|(meaning, _)| *meaning == name)
}

/// The known heading that an unknown one was probably meant as: it has one letter wrong, as in
/// `duraton`, or a unit that we do not know. Only meanings that the file `lacks` count.
pub(super) fn meant_by(name: &str, kind: FileKind, lacks: impl Fn(&str) -> bool) -> Option<String> {
    if let Some((before, after)) = name.split_once(':') {
        let is_near = |known: &&str| is_slip(before, known.trim_matches(':'));
        let prefix =
            ["label:", CAPACITY].into_iter().find(is_near).map(|it| format!("{it}{after}"));
        let fact = DEVICE_TRAITS.into_iter().find(|known| is_slip(after, &known[1..]));
        return prefix.or(fact.map(|fact| format!("{before}{fact}")));
    }
    let mut stem = words(name.split('(').next().unwrap_or(name));
    if stem.len() > 1 {
        stem.pop_if(|last| TIME_UNITS.iter().any(|(spellings, _)| has_word(spellings, last)));
    }
    let (stem, has_unit) = (stem.concat(), name.contains('('));
    let by_kind = if kind == FileKind::Nodes { BORROWED_BY_NODES } else { BORROWED_BY_TASKS };
    let is_of_nodes = |meaning: &str| has_word("gpu cpu memory slots count label:model", meaning);
    let own = OWN.iter().filter(|it| kind == FileKind::Tasks || is_of_nodes(it.0));
    let labels = BORROWED.iter().filter(|it| it.0.starts_with("label:"));
    let mut known = own.chain(BORROWED_RESOURCES).chain(by_kind).chain(labels);
    let meant = known.find(|(meaning, spellings)| {
        let is_near = |spelling: &str| {
            let spelling = spelling.replace('_', "");
            // Most short words are a letter from some other, as `used` is from `user`.
            let is_telling = spelling.len() > 4 || [GPU, CPU].contains(meaning);
            let is_shuffled = sorted(&spelling) == sorted(&stem);
            has_unit && spelling == stem || (is_telling || is_shuffled) && is_slip(&stem, &spelling)
        };
        spellings.split(' ').any(is_near) && lacks(meaning)
    });
    meant.map(|(meaning, _)| (*meaning).into())
}

fn sorted(word: &str) -> Vec<char> {
    let mut letters = Vec::from_iter(word.chars());
    letters.sort_unstable();
    letters
}

/// Whether a word is another with one letter added, dropped, changed or swapped. `tpu` is no slip
/// for `gpu`, as few slips are in the first letter, nor `disk2` for `disk1`, nor `mode` for
/// `model`.
pub(super) fn is_slip(word: &str, known: &str) -> bool {
    let without_digits = |word: &str| word.replace(char::is_numeric, "");
    word.chars().next() == known.chars().next()
        && word.len().abs_diff(known.len()) <= 4
        && without_digits(word) != without_digits(known)
        && !(word.len() <= 4 && known.starts_with(word))
        && strsim::osa_distance(word, known) == 1
}

/// Whether a heading means something without `--column`.
pub(crate) fn knows(key: &str) -> bool {
    NAME_HEADINGS.contains(&key) || own(key).is_some() || borrowed(key, FileKind::Tasks).is_some()
}

/// Whether a heading or a resource's name is another word for `resource`.
pub(crate) fn is_synonym(key: &str, resource: &str) -> bool {
    let letters = |key: &str| words(key).concat();
    let is_gpu_memory = |name| look_up(MEASURES, &letters(name)) == Some(GPU_MEMORY);
    look_up(BORROWED_RESOURCES, &letters(key)) == Some(resource)
        || is_gpu_memory(key) && is_gpu_memory(resource)
}

/// Whether a flag's word stands for a resource, as it would in a header.
pub(crate) fn names_resource(key: &str, resource: &str) -> bool {
    let meaning = || own(key).or_else(|| borrowed(key, FileKind::Nodes));
    key == resource || meaning().is_some_and(|meaning| meaning.name == resource)
}
