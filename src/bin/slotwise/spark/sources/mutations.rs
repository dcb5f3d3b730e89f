//! Damaged files of every kind give settings or a message, and never a panic.

use std::path::Path;

use fastrand::Rng;

use super::Reader;
use crate::spark::walk::is_gap;

const SAMPLES: [&str; 10] = [
    "N=4; export N=$((N * (3 - 1))) M=${1:-${K:=8}}\nif [ -z \"$M\" ]; then M=2; else ((N -= 1)); fi\n\
     spark-submit --master local[$M] \\\n --executor-cores \"${M}\" `# a note` a.py >log 2>&1 &",
    "A=(--name 'a b' --conf)\nA+=(spark.executor.cores=8)\ngo() { local x=$1; shift; pyspark \"${A[@]}\" \"$@\"; }\n\
     for k in 1 2; do case $k in 1) go 4;; *) let k=k/2;; esac; done",
    "OPTS=$(cat <<-EOF\n\t--executor-cores 8\n\tEOF\n)\n. env.sh\neval \"bash -c 'spark-submit $OPTS a.py'\" | cat",
    "bin\\spark-submit.cmd ^\n --class <main class> -c spark.executor.cores=8 ^\n <jar>",
    "gcloud dataproc clusters create a --properties ^#^spark:spark.jars=a,b#spark:spark.executor.cores=8",
    "aws emr add-steps --steps Type=Spark,Args=[--conf,spark.executor.cores=8,a.py]",
    "config:\n  properties:\n    spark:spark.executor.cores: '8'\n",
    "// Ours\n{\"tasks\": [{\"spark_conf\": {\"spark.task.cpus\": 2}, \"Args\": [\"spark-submit\", \"-c\", \"a=b\"]}]}",
    "[{\"Classification\": \"spark-defaults\", \"Properties\": {\"spark.executor.cores\": \"8\"}}]",
    "# Title\n\n```sh\n$ spark-submit --executor-cores 8 <app.py>\n```\n\n```\nspark.task.cpus 2\n```\n",
];
const SCRAPS: &str = "~$~${~$(~$((~))~(~)~{~}~[~]~`~'~\"~\\~<<~<~;~;;~&&~|~#~=~:~,~^~\n~\r~ ~-~/ 0~% -1~\
                      9223372036854775807~é~\u{a0}~\u{feff}~\u{2013}";

/// Replaces a few short runs of characters, each with a scrap or with a run from any sample.
fn mutate(text: &str, random: &mut Rng) -> String {
    let scraps: Vec<_> = SCRAPS.split('~').collect();
    let mut text: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(1..=4) {
        let start = random.usize(..=text.len());
        let end = text.len().min(start + random.usize(..4));
        let sample = random.choice(SAMPLES).unwrap();
        let run: String =
            sample.chars().skip(random.usize(..sample.len())).take(random.usize(..30)).collect();
        let new = if random.bool() { &run } else { *random.choice(&scraps).unwrap() };
        text.splice(start..end, new.chars());
    }
    text.into_iter().collect()
}

/// Whether the text gave settings. Either way, no gap's mark may reach the user.
fn is_read(text: &str) -> bool {
    let mut reader = Reader::new(None);
    let group = reader.read_file(Path::new("no-such-folder/file"), text, None);
    let settings = group.and_then(|group| reader.settle(group, &Default::default()));
    let mut shown = reader.warnings.concat();
    match &settings {
        Ok(settings) => shown.extend(settings.iter().flat_map(|(key, value)| [&**key, value])),
        Err(error) => shown += &format!("{error:#}"),
    }
    assert!(!shown.contains(is_gap), "{text:?} gives {shown:?}");
    settings.is_ok()
}

#[test]
fn damaged_files_are_read_or_refused() {
    let seeds = std::env::var("SLOTWISE_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    for sample in SAMPLES {
        assert!(is_read(sample), "{sample}");
        let mut outcomes = [0; 2];
        for mut random in (0..seeds).map(Rng::with_seed) {
            (0..100)
                .for_each(|_| outcomes[usize::from(is_read(&mutate(sample, &mut random)))] += 1);
        }
        assert!(outcomes.iter().all(|runs| *runs > 0), "all ended alike, {outcomes:?}: {sample}");
    }
}
