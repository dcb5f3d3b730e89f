//! The files of Databricks, EMR and Dataproc, and files that hold no one answer.

use crate::command::{run_among, run_on};

#[test]
fn each_platforms_form_gives_the_same_answer() {
    for text in [
        r#"{"spark_conf": {"spark.executor.cores": "16", "spark.task.cpus": 2}}"#,
        r#"{"settings": {"tasks": [{"new_cluster": {"spark_conf": {"spark.task.cpus": "2"}},
            "spark_submit_task": {"parameters": ["--executor-cores", "16", "app.py"]}}]}}"#,
        r#"[{"Classification": "spark-hive-site", "Properties": {"spark.executor.cores": "1"}},
            {"Classification": "spark-defaults", "Properties": {"spark.executor.cores": "8"}}]"#,
        r#"{"Configurations": [{"Classification": "spark-defaults",
                "Properties": {"spark.executor.cores": "4", "spark.task.cpus": "2"}}],
            "Steps": [{"HadoopJarStep": {"Args": ["spark-submit", "--executor-cores", "16", "a.py"]}}]}"#,
        r#"[{"Type": "Spark", "Args": ["--executor-cores", "8", "a.py"]},
            {"Type": "CUSTOM_JAR", "Args": ["--src", "a", "--dest", "b"]}]"#,
        r#"{"new_cluster": {"spark_conf": {"spark.executor.cores": "8"}},
            "spark_python_task": {"parameters": ["--executor-cores", "2"]}}"#,
        r#"{"sparkSubmit": {"sparkSubmitParameters": "--class A --conf 'spark.executor.cores=8'"}}"#,
        r#"{"config": {"softwareConfig": {"properties":
            {"spark:spark.executor.cores": "8", "yarn:spark.executor.cores": "1"}}}}"#,
        "// Our cluster\n{\"spark_conf\": {\"spark.executor.cores\": \"8\"}}",
        "spark:spark.executor.cores=16\nyarn:yarn.a=1\nspark:spark.task.cpus=2\n",
        "yarn:yarn.a=1,spark:spark.executor.cores=16,spark:spark.task.cpus=2",
        "^#^spark:spark.jars=a,b#spark:spark.executor.cores=8",
        "spark.executor.memory=4g,spark.executor.cores=8",
        "config:\n  properties:\n    spark:spark.executor.cores: '8'\n    spark-env:A: b\n",
        "gcloud dataproc clusters create a --properties spark:spark.executor.cores=4,\\\n\
         spark:spark.task.cpus=2\n\
         gcloud dataproc jobs submit pyspark a.py --properties=spark.executor.cores=16 -- --properties x",
        "aws emr add-steps --steps Type=Spark,Args=[--conf,spark.executor.cores=8,a.py]",
        "N=8\ndatabricks clusters create --json \"$(cat <<EOF\n\
         {\"num_workers\": $WORKERS, \"spark_conf\": {\"spark.executor.cores\": \"$N\"}}\nEOF\n)\"",
        "N=8\ncat >>spark-defaults.conf <<EOF\nspark.executor.cores $N\nEOF\n",
        "# Don't panic\n\nIt's simple:\n\n```sh\n$ spark-submit --executor-cores 8 <app.py>\n```\n",
        "```\nspark.task.cpus 2\n```\nspark.task.cpus can't be 0.\n```\npyspark --executor-cores 16\n```",
        "```json\n{\"spark_conf\": {\"spark.executor.cores\": \"8\"}}\n```",
    ] {
        for saved in [text.to_owned(), format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"))] {
            let outcome = run_on(&saved);
            assert_eq!((outcome.tasks(), &*outcome.err), (Some(8), ""), "{saved}");
        }
    }
}

#[test]
fn yaml_and_a_spark_application_are_refused_by_name() {
    let manifest = "---\napiVersion: sparkoperator.k8s.io/v1beta2\nkind: \"SparkApplication\" # ours\n\
                    spec:\n  arguments: [--name, Bob's]\n  executor:\n    cores: 2\n";
    for text in [
        manifest.to_owned(),
        format!("{manifest}  sparkConf:\n    spark.task.cpus: 2\n"),
        manifest.replace("\"Spark", "\"ScheduledSpark"),
        format!("kubectl apply -f - <<EOF\n{manifest}EOF\n"),
        format!("# Notes\n```yaml\n{manifest}```\n"),
        r#"{"items": [{"kind": "SparkApplication", "spec": {"sparkConf": {"spark.task.cpus": "2"}}}]}"#.into(),
    ] {
        assert!(run_on(&text).is_refused_for("SparkApplication, whose YAML"), "{:?}", run_on(&text));
    }
    for setting in ["spark.executor.cores: 8", "\"spark.executor.cores\": \"8\""] {
        let bundle = format!("new_cluster:\n  spark_conf:\n    {setting}\n");
        assert!(run_on(&bundle).is_refused_for("this is YAML"), "{bundle}");
    }
    assert_eq!(run_on("# Ours:\nspark.executor.cores: 16\n  spark.task.cpus: 2").tasks(), Some(8));
}

#[test]
fn a_conf_that_mentions_a_command_is_still_a_conf() {
    let text = "# spark-submit --executor-cores 2\nspark.app.name Bob's spark-submit --x\nspark.executor.cores 8";
    assert_eq!(run_on(text).tasks(), Some(8));
    assert_eq!(run_on(&format!("Bob's settings\n{text}")).tasks(), Some(8));
}

#[test]
fn a_file_without_a_setting_is_an_error_unless_it_is_all_comments() {
    for text in [
        "executor.cores 8",
        "export SPARK_HOME=/opt/spark",
        "spark-submit --class Main app.jar",
        "spark = SparkSession.builder.getOrCreate()\nspark.stop()",
        r#"{"cluster_name": "a", "spark_conf": {}}"#,
        "yarn:yarn.a=1",
        "echo spark-submit --executor-cores 8",
    ] {
        let outcome = run_among(&[("a", text)], &["a", "--executor-cores", "8"]);
        assert!(outcome.is_refused_for("a: there is no Spark setting"), "{text}: {outcome:?}");
    }
    for text in ["", "# spark.executor.cores 8\n\n! a note\n"] {
        let outcome = run_on(text);
        assert!(outcome.succeeded && outcome.err.contains("has no settings"), "{outcome:?}");
    }
}

#[test]
fn a_template_or_broken_json_names_its_fault() {
    for (text, cause) in [
        ("spark.executor.cores ${CORES}", "\"${CORES}\": Spark accepts a 32-bit integer"),
        (r#"{"spark_conf": {"spark.executor.cores": "$CORES"}}"#, "expands no shell variables"),
        (
            "{\"spark_conf\": {\n\"spark.executor.cores\": 8,}}",
            "not valid JSON: trailing comma at line 2",
        ),
    ] {
        assert!(run_on(text).is_refused_for(cause), "{text}: {:?}", run_on(text));
    }
}

#[test]
fn of_several_that_differ_one_must_be_picked() {
    let script = "spark-submit --executor-cores 4 a.py\nspark-submit --executor-cores 4 --name b b.py\n\
                  spark-submit --executor-cores 8 c.py";
    let job = r#"{"job_clusters": [{"spark_conf": {"spark.executor.cores": 4}},
                                   {"spark_conf": {"spark.executor.cores": 8}}]}"#;
    for (text, second) in [(script, "2. line 3: "), (job, "2. .job_clusters[1].spark_conf: ")] {
        assert!(
            run_on(text).is_refused_for(&format!("{second}spark.executor.cores=8")),
            "{:?}",
            run_on(text)
        );
        let picked = |number| run_among(&[("-", text)], &["-", "--pick", number]);
        assert_eq!([picked("1").tasks(), picked("2").tasks()], [Some(4), Some(8)]);
        assert!(picked("3").is_refused_for("from 1 to 2"));
    }
    let one_silent = run_on(&job.replacen("executor.cores", "app.name", 1));
    assert!(
        one_silent.tasks() == Some(8) && one_silent.err.contains("passed over"),
        "{one_silent:?}"
    );
}
