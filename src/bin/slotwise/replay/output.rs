//! Files that are written whole or not at all, and the rows of `--placements`.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use slotwise::cluster::{Cluster, Placement, PlacementId};

use super::input::GPU;
use crate::text::printable;

/// A file that takes its name only on [`OutputFile::commit`]. Pipes and devices are written directly.
pub(super) struct OutputFile {
    path: PathBuf,
    sink: Box<dyn Write>,
    /// The content so far. It has no name, so an interrupted run leaves nothing behind.
    draft: Option<File>,
}

impl OutputFile {
    pub(super) fn create(path: &Path) -> Result<OutputFile> {
        OutputFile::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> Result<OutputFile> {
        let direct = |sink| Ok(OutputFile { path: path.into(), sink, draft: None });
        if is_standard_output(path) {
            return direct(Box::new(io::stdout()));
        }
        if let Ok(existing) = fs::metadata(path) {
            ensure!(!existing.permissions().readonly(), "it is read-only");
            if !existing.is_file() {
                return direct(Box::new(File::create(path)?));
            }
        }
        let path = resolve(path);
        let draft = tempfile::tempfile_in(folder_of(&path)?)?;
        Ok(OutputFile { path, sink: Box::new(draft.try_clone()?), draft: Some(draft) })
    }

    pub(super) fn commit(mut self) -> Result<()> {
        self.flush()?;
        let published = self.draft.map_or(Ok(()), |draft| publish(draft, &self.path));
        published.with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub(super) fn commit_with(mut self, content: &str) -> Result<()> {
        self.write_all(content.as_bytes())?;
        self.commit()
    }

    fn name_in(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.path.display()))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes).map_err(|error| self.name_in(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush().map_err(|error| self.name_in(&error))
    }
}

fn folder_of(path: &Path) -> Result<&Path> {
    path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")
}

fn publish(mut draft: File, path: &Path) -> Result<()> {
    // Unlike a plain temporary file, this has the permissions of any new file.
    let mut file =
        tempfile::Builder::new().make_in(folder_of(path)?, |name| File::create_new(name))?;
    if let Ok(existing) = fs::metadata(path) {
        file.as_file().set_permissions(existing.permissions())?;
    }
    draft.rewind()?;
    io::copy(&mut draft, file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}

pub(super) fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// The file that a path leads to, whether or not it exists yet.
pub(super) fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.into())
}

/// Where and when a task last ran. The default is that of one that never did.
#[derive(Clone, Default)]
pub(super) struct Stay {
    /// One for each of its nodes.
    nodes: Vec<NodeGpus>,
    start: Option<Duration>,
    pub(super) end: Option<Duration>,
}

#[derive(Clone, Default)]
struct NodeGpus {
    node: String,
    gpus: String,
}

impl Stay {
    /// Of a task that starts now, on the task file's clock.
    pub(super) fn begin(now: Duration, placed: &[PlacementId], cluster: &Cluster) -> Result<Stay> {
        let nodes = placed.iter().map(|id| Ok(NodeGpus::of(cluster.placement(*id)?)));
        Ok(Stay { nodes: nodes.collect::<Result<_>>()?, start: Some(now), end: None })
    }
}

impl NodeGpus {
    fn of(placement: Placement) -> NodeGpus {
        let grant = placement.grant();
        let partitions = grant.partitions(GPU);
        let mut gpus: Vec<String> = partitions
            .map(|(gpu, partition)| format!("{gpu}:{}@{}", partition.profile(), partition.start()))
            .collect();
        if gpus.is_empty() {
            gpus.extend(grant.addresses(GPU).map(String::from));
        }
        NodeGpus { node: placement.node().into(), gpus: gpus.join("|") }
    }
}

pub(super) struct Placements {
    writer: csv::Writer<OutputFile>,
    has_times: bool,
    arrivals: u64,
}

impl Placements {
    pub(super) fn create(path: &Path, has_times: bool) -> Result<Placements> {
        let writer = csv::Writer::from_writer(OutputFile::create(path)?);
        let mut placements = Placements { writer, has_times, arrivals: 0 };
        placements.write(["arrival", "task", "node", "gpus"], &["submit", "start", "end"])?;
        Ok(placements)
    }

    /// Writes a row for each of the task's nodes, or one with no node.
    pub(super) fn add(&mut self, task: &str, submit: Duration, stay: &Stay) -> Result<()> {
        let arrival = self.arrivals.to_string();
        self.arrivals += 1;
        let times = [Some(submit), stay.start, stay.end];
        let times = times.map(|time| time.filter(|_| self.has_times).map(seconds));
        let times = times.each_ref().map(|time| time.as_deref().unwrap_or_default());
        let nowhere = stay.nodes.is_empty().then(NodeGpus::default);
        stay.nodes.iter().chain(&nowhere).try_for_each(|on| {
            self.write([&arrival, &as_text(task), &as_text(&on.node), &as_text(&on.gpus)], &times)
        })
    }

    fn write(&mut self, cells: [&str; 4], times: &[&str; 3]) -> Result<()> {
        let cells = cells.iter().chain(times.iter().filter(|_| self.has_times));
        // The CSV error would hide a closed pipe from `main`.
        self.writer.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => anyhow::anyhow!("cannot write the placements: {other:?}"),
        })
    }

    pub(super) fn commit(self) -> Result<()> {
        self.writer.into_inner().map_err(csv::IntoInnerError::into_error)?.commit()
    }
}

/// To the microsecond, with no more decimals than it needs.
fn seconds(time: Duration) -> String {
    let text = format!("{}.{:06}", time.as_secs(), time.subsec_micros());
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// A name that neither a spreadsheet nor a terminal will run. Where a spreadsheet parts cells at
/// semicolons, one starts after each, whatever quotes the name is in.
fn as_text(name: &str) -> Cow<'_, str> {
    let is_formula = |cell: &str| {
        let cell = cell.trim_start_matches(|mark: char| mark == '"' || mark.is_whitespace());
        cell.starts_with(['=', '+', '-', '@'])
    };
    if name.bytes().all(|byte| byte.is_ascii_graphic()) && !name.split(';').any(is_formula) {
        return name.into();
    }
    let guarded = |cell| format!("{}{}", if is_formula(cell) { "'" } else { "" }, printable(cell));
    name.split(';').map(guarded).collect::<Vec<_>>().join(";").into()
}
