//! Plain tables: a row for each kind of node or task, and a column for each resource.
//!
//! [`UnclaimedColumns`] gives each column its meaning, and hands the columns out to the readers.

mod amounts;
mod headings;
mod nodes;
mod tasks;
mod times;

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use slotwise::scheduler::SLOTS;

use self::amounts::ResourceColumn;
use self::headings::{CAPACITY, FileKind, GPU_MILLI, HeadingUnit, Meaning, NAME, UNUSED};
pub(super) use self::headings::{is_synonym, knows, names_resource};
pub(super) use self::nodes::read as read_nodes;
pub(super) use self::tasks::read as read_tasks;
use super::nodes::MAX_RESOURCES;
use super::table::{ColumnHeading, Header, InputTable, NAME_HEADINGS, excerpt, key};
use super::{CPU, GPU, MEMORY, ReadNotes, quoted, values};
use crate::text::shell_word;

const REPEATED: &str = "another column has the same meaning";
const NOT_AMOUNTS: &str = "they hold no amounts; a heading such as `label:zone` makes a label";

/// How a column came by its meaning. Of two with the same meaning, the earlier kind is read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum HeadingOrigin {
    Flag,
    Own,
    /// The other file has a resource or a label of this name.
    Shared,
    /// No vocabulary has it, so it is a resource if it holds amounts.
    Unknown,
    Borrowed,
}

struct MeantColumn {
    index: usize,
    meaning: Meaning,
    origin: HeadingOrigin,
}

impl MeantColumn {
    fn is_unknown(&self) -> bool {
        !headings::is_meaning(&self.meaning.name)
    }
}

struct LabelColumn {
    column: usize,
    key: String,
    origin: HeadingOrigin,
}

impl LabelColumn {
    /// A trace's `partition` says where a job ran, which matters only if the nodes say so too.
    fn is_borrowed(&self) -> bool {
        self.origin == HeadingOrigin::Borrowed
    }

    /// The values in a cell. Slurm parts them by commas, and marks its default partition with `*`.
    fn values(&self, text: &str) -> Vec<String> {
        match text {
            "<none>" | "(null)" => Vec::new(),
            _ if self.origin >= HeadingOrigin::Shared && values::is_none(text) => Vec::new(),
            _ if self.is_borrowed() => values::list(&text.replace(',', "|").replace('*', "")),
            _ => values::list(text),
        }
    }
}

/// The columns of a table that no reader has claimed yet.
struct UnclaimedColumns<'a> {
    table: &'a InputTable<'a>,
    /// The columns of a task file that the node file has shown to be resources.
    on_nodes: Vec<usize>,
    unclaimed: Vec<MeantColumn>,
    /// The headings that are passed over, by the reason.
    ignored: BTreeMap<&'static str, Vec<&'a str>>,
}

impl<'a> UnclaimedColumns<'a> {
    /// `is_shared` says whether the other file has a resource of some name.
    fn of(
        table: &'a InputTable<'a>,
        kind: FileKind,
        is_shared: &dyn Fn(&str) -> bool,
    ) -> Result<UnclaimedColumns<'a>> {
        let header = &table.header;
        let names = name_column(header, kind);
        let mut found = Vec::new();
        for (index, heading) in header.headings.iter().enumerate() {
            values::name(&heading.key).map_err(|cause| header.error(index, cause))?;
            let is_passed = heading.is_dropped() || headings::is_remark(&heading.key);
            let (meaning, origin) = if Some(index) == names {
                (Meaning::plain(NAME), HeadingOrigin::Flag)
            } else if is_passed || heading.key.is_empty() {
                continue;
            } else {
                interpret(heading, header, kind, is_shared)
            };
            let is_flagged = heading.is_renamed && meaning.name != NAME;
            let origin = if is_flagged { HeadingOrigin::Flag } else { origin };
            found.push(MeantColumn { index, meaning, origin });
        }
        let on_nodes =
            found.iter().filter(|it| kind == FileKind::Tasks && is_shared(&it.meaning.name));
        let on_nodes = on_nodes.map(|column| column.index).collect();
        let mut columns =
            UnclaimedColumns { table, on_nodes, unclaimed: Vec::new(), ignored: BTreeMap::new() };
        columns.keep_one_of_each(found)?;
        Ok(columns)
    }

    /// Makes a label of each unknown column that `is_label`.
    fn label_with(&mut self, is_label: impl Fn(&MeantColumn) -> bool) {
        for position in 0..self.unclaimed.len() {
            let column = &self.unclaimed[position];
            let label = format!("label:{}", column.meaning.name);
            if is_label(column) && column.is_unknown() && !self.has(&label) {
                let column = &mut self.unclaimed[position];
                (column.meaning.name, column.origin) = (label, HeadingOrigin::Shared);
            }
        }
    }

    /// Refuses a heading that would be passed over though it seems meant as one that we know, or
    /// as one of `resources`.
    fn refuse_slips(&self, kind: FileKind, resources: &[String]) -> Result<()> {
        let arrivals = ["arrival", "submit"];
        let lacks = |meaning: &str| match arrivals.contains(&meaning) {
            true => !arrivals.iter().any(|it| self.has(it)),
            false => !self.has(meaning),
        };
        for column in self.unclaimed.iter().filter(|column| column.origin != HeadingOrigin::Shared)
        {
            let name = &column.meaning.name;
            let is_near = |known: &&String| headings::is_slip(name, known) && lacks(known);
            if column.origin == HeadingOrigin::Flag
                || resources.iter().any(|known| known == name || is_synonym(known, name))
            {
                continue;
            }
            let meant = column.is_unknown().then(|| headings::meant_by(name, kind, lacks));
            if let Some(meant) = meant.flatten().or(resources.iter().find(is_near).cloned()) {
                return Err(slip(&self.table.header, column.index, &meant));
            }
        }
        Ok(())
    }

    fn keep_one_of_each(&mut self, mut found: Vec<MeantColumn>) -> Result<()> {
        // A limit gives way to any other heading for its resource.
        let headings = &self.table.header.headings;
        found.sort_by_key(|it| (it.origin, headings[it.index].key.ends_with("_limit")));
        let mut kept: HashMap<String, (usize, HeadingOrigin)> = HashMap::new();
        for column in found {
            match kept.get(&column.meaning.name) {
                _ if column.meaning.name == UNUSED => {
                    self.ignore(column.index, "a replay has no use for them");
                }
                Some(&(first, origin))
                    if origin == column.origin && origin != HeadingOrigin::Borrowed =>
                {
                    return Err(repeated(&self.table.header, column.index, first));
                }
                Some(_) => self.ignore(column.index, REPEATED),
                None => {
                    kept.insert(column.meaning.name.clone(), (column.index, column.origin));
                    self.unclaimed.push(column);
                }
            }
        }
        self.unclaimed.sort_by_key(|column| column.index);
        Ok(())
    }

    fn ignore(&mut self, column: usize, reason: &'static str) {
        self.ignored.entry(reason).or_default().push(&self.table.header.headings[column].text);
    }

    fn has(&self, meaning: &str) -> bool {
        self.unclaimed.iter().any(|column| column.meaning.name == meaning)
    }

    /// Whether the file has a meaning under a heading of another tool's.
    fn has_borrowed(&self, meaning: &str) -> bool {
        let mut borrowed = self.unclaimed.iter().filter(|it| it.origin == HeadingOrigin::Borrowed);
        borrowed.any(|column| column.meaning.name == meaning)
    }

    fn claim(&mut self, meaning: &str) -> Option<usize> {
        self.claim_with_unit(meaning).map(|(column, _)| column)
    }

    fn claim_with_unit(&mut self, meaning: &str) -> Option<(usize, HeadingUnit)> {
        let is_meant =
            |it: &MeantColumn| it.meaning.name == meaning && it.origin != HeadingOrigin::Shared;
        let column = self.unclaimed.remove(self.unclaimed.iter().position(is_meant)?);
        Some((column.index, column.meaning.unit))
    }

    /// Passes over a column whose meaning another has in other words.
    fn drop_repeated(&mut self, meaning: &str) {
        if let Some(column) = self.claim(meaning) {
            self.ignore(column, REPEATED);
        }
    }

    /// Claims every column whose meaning is wanted.
    fn claim_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<(usize, Meaning)> {
        let is_meant = |it: &mut MeantColumn| {
            it.origin != HeadingOrigin::Shared && is_wanted(&it.meaning.name)
        };
        self.unclaimed.extract_if(.., is_meant).map(|it| (it.index, it.meaning)).collect()
    }

    /// Claims every `label:KEY` column.
    fn labels(&mut self) -> Vec<LabelColumn> {
        let labels = self.unclaimed.extract_if(.., |it| it.meaning.name.starts_with("label:"));
        let label = |column: MeantColumn| LabelColumn {
            column: column.index,
            key: column.meaning.name["label:".len()..].trim_matches('_').into(),
            origin: column.origin,
        };
        labels.map(label).collect()
    }

    /// Every column left is a resource, unless it is unknown and holds text. Then it is a label
    /// if the other file has it too.
    fn labels_and_resources(
        mut self,
        notes: &mut ReadNotes,
    ) -> Result<(Vec<LabelColumn>, Vec<ResourceColumn>)> {
        let mut labels = self.labels();
        let header = &self.table.header;
        let is_doubtful = |column: &&MeantColumn| match column.origin {
            HeadingOrigin::Flag => false,
            _ if self.on_nodes.binary_search(&column.index).is_ok() => false,
            HeadingOrigin::Shared => true,
            _ => ![GPU, GPU_MILLI, CPU, MEMORY, SLOTS].contains(&column.meaning.name.as_str()),
        };
        let doubtful: Vec<_> =
            self.unclaimed.iter().filter(is_doubtful).map(|it| it.index).collect();
        let texts = self.text_columns(&doubtful, notes)?;
        self.label_with(|column| {
            let (name, is_text) =
                (&column.meaning.name, texts.binary_search(&column.index).is_ok());
            is_text
                && column.origin == HeadingOrigin::Shared
                && headings::borrowed(name, FileKind::Tasks).is_none()
                && labels.iter().all(|label| label.key != *name)
        });
        labels.extend(self.labels());

        let mut resources: Vec<ResourceColumn> = Vec::new();
        for MeantColumn { index, meaning, origin } in std::mem::take(&mut self.unclaimed) {
            if texts.binary_search(&index).is_ok() {
                self.ignore(index, NOT_AMOUNTS);
                continue;
            }
            let name = if meaning.name == GPU_MILLI { GPU.into() } else { meaning.name };
            if let Some(first) = resources.iter().find(|resource| resource.name == name) {
                return Err(repeated(header, index, first.column));
            }
            if resources.len() == MAX_RESOURCES {
                let cause = format!("over the limit of {MAX_RESOURCES} resources");
                return Err(header.error(index, cause));
            }
            let other = headings::borrowed(&name, FileKind::Tasks).filter(|it| it.name == "nodes");
            if origin == HeadingOrigin::Shared && other.is_some() {
                notes.add(format!("`{name}` is in both files, so it is a resource, not a count"));
            }
            resources.push(ResourceColumn { column: index, name, unit: meaning.unit });
        }
        for (reason, headings) in &self.ignored {
            notes.add(format!("{}: ignored {}, as {reason}", header.file, quoted(headings)));
        }
        if resources.is_empty() {
            return Err(header.lacks(
                "column of amounts, such as `gpu` or `cpu`; say which it is with --column \
                 HEADING=gpu",
            ));
        }
        Ok((labels, resources))
    }

    /// Those of `doubtful` in which most cells are not amounts. It takes most, so that one mistyped
    /// amount is an error and does not drop its column. Also notes the columns with cells and no heading.
    fn text_columns(&self, doubtful: &[usize], notes: &mut ReadNotes) -> Result<Vec<usize>> {
        let header = &self.table.header;
        let mut blank: Vec<usize> = (0..header.headings.len()).collect();
        blank.retain(|column| header.headings[*column].text.is_empty());
        let mut leads = vec![0_i64; doubtful.len()];
        let mut rows = self.table.rows();
        while !(doubtful.is_empty() && blank.is_empty())
            && let Some(row) = rows.next_row()?
        {
            for column in blank.extract_if(.., |column| !row.text(*column).is_empty()) {
                let file = &header.file;
                notes.add(format!("{file}: ignored column {}, as it has no heading", column + 1));
            }
            for (lead, column) in leads.iter_mut().zip(doubtful) {
                let text = row.text(*column);
                if !text.is_empty() && !values::is_none(text) {
                    *lead += if amounts::is_amount(text) { 1 } else { -1 };
                }
            }
        }
        Ok(doubtful.iter().zip(leads).filter(|(_, lead)| *lead < 0).map(|it| *it.0).collect())
    }
}

fn name_column(header: &Header, kind: FileKind) -> Option<usize> {
    let flagged = header.headings.iter().position(|it| it.is_renamed && it.key == NAME);
    // A trace's `node` or `hostname` says where a job ran, so it is the last resort.
    let of_tasks = ["name", "sn", "task", "job_id", "jobid", "job_name", "jobname", "task_id"];
    let of_tasks = header.position(&of_tasks).filter(|_| kind == FileKind::Tasks);
    flagged.or(of_tasks).or_else(|| header.position(&NAME_HEADINGS))
}

fn interpret(
    heading: &ColumnHeading,
    header: &Header,
    kind: FileKind,
    is_shared: &dyn Fn(&str) -> bool,
) -> (Meaning, HeadingOrigin) {
    let key = heading.key.as_str();
    // One `--column` can make a heading of both files a capacity.
    let key = key.strip_prefix(CAPACITY).filter(|_| kind == FileKind::Tasks).unwrap_or(key);
    if let Some(meaning) = headings::own(key) {
        return (meaning, HeadingOrigin::Own);
    }
    let borrowed = headings::borrowed(key, kind);
    // A heading in both files is usually a resource. These keep their borrowed meaning even so.
    let is_fixed = |it: &Meaning| {
        let names_rows = it.name == NAME && name_column(header, kind).is_none();
        it.name == GPU || it.name.starts_with("label:") || names_rows
    };
    if is_shared(key) && !heading.is_renamed && !borrowed.as_ref().is_some_and(is_fixed) {
        return (Meaning::plain(key), HeadingOrigin::Shared);
    }
    // As in Kubernetes, it is the request that takes room, and a limit stands in for a missing one.
    if let Some(stem) = key.strip_suffix("_limit").filter(|_| borrowed.is_none()) {
        let request = format!("{stem}_request");
        if header.headings.iter().any(|other| self::key(&other.text) == request) {
            return (Meaning::plain(UNUSED), HeadingOrigin::Borrowed);
        }
        if let Some(resource) = [GPU, CPU, MEMORY].into_iter().find(|it| is_synonym(stem, it)) {
            return (Meaning::plain(resource), HeadingOrigin::Borrowed);
        }
    }
    borrowed.map_or((Meaning::plain(key), HeadingOrigin::Unknown), |meaning| {
        (meaning, HeadingOrigin::Borrowed)
    })
}

fn slip(header: &Header, column: usize, meant: &str) -> anyhow::Error {
    let heading = shell_word(&excerpt(&header.headings[column].text));
    let cause = format!(
        "is this `{0}`? If so, mend it or add --column {heading}={0}. If not, add --column \
         {heading}=ignore",
        excerpt(meant)
    );
    header.error(column, cause)
}

fn repeated(header: &Header, column: usize, first: usize) -> anyhow::Error {
    let cause = format!(
        "it means the same as column {}; drop one of them with --column HEADING=ignore",
        first + 1
    );
    header.error(column, cause)
}
