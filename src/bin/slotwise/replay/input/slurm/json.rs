//! What `sacct --json` prints, written out as the table that `sacct -P` would print.
//!
//! Slurm's releases differ in how they write a number or a state, so each form is taken.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Deserializer, Value};

use crate::replay::input::WorkloadFile;

const HEADINGS: [&str; 14] = [
    "JobID",
    "TRESUsageInTot",
    "User",
    "Account",
    "Partition",
    "State",
    "Submit",
    "Eligible",
    "Start",
    "End",
    "ElapsedRaw",
    "TimelimitRaw",
    "AllocTRES",
    "ReqTRES",
];
/// From here up, Slurm's 32-bit numbers mean "none" and "infinite".
const NO_VALUE: u64 = 0xffff_fffe;

#[derive(Deserialize)]
struct JsonDump {
    jobs: Vec<JsonJob>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonJob {
    job_id: u64,
    array: JsonMember,
    het: JsonMember,
    user: Option<String>,
    account: Option<String>,
    partition: Option<String>,
    state: Value,
    /// The jobs of `squeue` and `scontrol` have none.
    time: Option<JsonTimes>,
    tres: JobResources,
    steps: Vec<JsonStep>,
}

/// A job's place in an array or in a heterogeneous job.
#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonMember {
    job_id: u64,
    #[serde(alias = "task_id", alias = "job_offset")]
    index: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonTimes {
    submission: Value,
    eligible: Value,
    start: Value,
    end: Value,
    elapsed: Value,
    /// In minutes.
    limit: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobResources {
    allocated: Vec<JsonResource>,
    requested: Vec<JsonResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonStep {
    tres: StepResources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepResources {
    /// Slurm's name for what the step was measured to use.
    requested: JsonUsage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonUsage {
    total: Vec<JsonResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JsonResource {
    r#type: String,
    name: Option<String>,
    count: Value,
}

/// The file may hold several dumps, one after another.
pub(crate) fn table_of_json(source: &WorkloadFile) -> Result<WorkloadFile> {
    let (name, mut table) = (&source.name, csv::Writer::from_writer(Vec::new()));
    table.write_record(HEADINGS)?;
    for dump in Deserializer::from_slice(&source.bytes).into_iter::<JsonDump>() {
        let dump = dump.with_context(|| format!("{name} is not what `sacct --json` prints"))?;
        for job in dump.jobs {
            let row = job.row().with_context(|| {
                format!("{name} has the jobs of squeue or scontrol; give those of `sacct --json`")
            })?;
            table.write_record(&row)?;
            for step in &job.steps {
                let mut of_step: [String; HEADINGS.len()] = Default::default();
                of_step[0] = format!("{}.step", row[0]);
                of_step[1] = listed(step.tres.requested.total.iter().filter(|it| it.is_gres()));
                table.write_record(of_step)?;
            }
        }
    }
    Ok(WorkloadFile::new(&format!("{name} (as a table)"), table.into_inner()?))
}

impl JsonJob {
    fn row(&self) -> Option<[String; HEADINGS.len()]> {
        let time = self.time.as_ref()?;
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let written = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
        // A time that has not come is 0.
        let moment = |value| written(small(value).filter(|seconds| *seconds > 0));
        let state = &self.state["current"];
        Some([
            self.id(),
            String::new(),
            text(&self.user),
            text(&self.account),
            text(&self.partition),
            state.as_str().or(state[0].as_str()).unwrap_or_default().into(),
            moment(&time.submission),
            moment(&time.eligible),
            moment(&time.start),
            moment(&time.end),
            written(small(&time.elapsed)),
            moment(&time.limit),
            listed(&self.tres.allocated),
            listed(&self.tres.requested),
        ])
    }

    fn id(&self) -> String {
        let of = |member: &JsonMember, mark| {
            let index = small(&member.index).filter(|_| member.job_id > 0)?;
            Some(format!("{}{mark}{index}", member.job_id))
        };
        of(&self.array, '_').or_else(|| of(&self.het, '+')).unwrap_or(self.job_id.to_string())
    }
}

impl JsonResource {
    fn is_gres(&self) -> bool {
        self.r#type == "gres"
    }
}

/// Such as `cpu=4,gres/gpu=1`.
fn listed<'a>(resources: impl IntoIterator<Item = &'a JsonResource>) -> String {
    let item = |resource: &JsonResource| {
        let (kind, count) = (&resource.r#type, number(&resource.count)?);
        Some(match resource.name.as_deref().unwrap_or_default() {
            "" => format!("{kind}={count}"),
            name => format!("{kind}/{name}={count}"),
        })
    };
    resources.into_iter().filter_map(item).collect::<Vec<_>>().join(",")
}

/// A bare number, or one like `{"set": true, "infinite": false, "number": 5}`.
fn number(value: &Value) -> Option<u64> {
    let is_given = || value["set"] == true && value["infinite"] != true;
    value.as_u64().or_else(|| value["number"].as_u64().filter(|_| is_given()))
}

fn small(value: &Value) -> Option<u64> {
    number(value).filter(|number| *number < NO_VALUE)
}
