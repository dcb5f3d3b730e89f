//! What the manual's page shows, read from the page itself.

use std::fs;

use kube::ResourceExt;

use crate::support::*;

const PAGE: &str = include_str!("../../../../docs/kubernetes.md");

/// The page's text between `start` and the next `end`.
fn between(start: &str, end: &str) -> &'static str {
    PAGE.split_once(start).expect(start).1.split_once(end).expect(end).0
}

/// The `code` in each row of the table with this header.
fn table(header: &str) -> Vec<Vec<&'static str>> {
    let lines = PAGE.lines().skip_while(|line| !line.starts_with(header)).skip(2);
    let rows = lines.take_while(|line| line.starts_with('|'));
    rows.map(|row| row.split('`').skip(1).step_by(2).collect()).collect()
}

/// Creates the page's pod as a tenant, with another ask in the place of its own.
fn submit(name: &str, ask: &str) -> Result<String, String> {
    let spec = between("```yaml\n", "```").replace("milligpu: 250", &format!("milligpu: {ask}"));
    let file = run_file("manual.yaml");
    fs::write(&file, format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\n{spec}"))
        .unwrap();
    kubectl_as("tenant", &["create", "-n", TENANT, "-f", file.to_str().unwrap()])
}

#[tokio::test]
async fn the_pages_pod_gets_the_annotations_and_metrics_that_the_page_shows() {
    let plane = Plane::emptied_in(TENANT).await;
    plane.add_node("a", 8).await;
    kubectl(&["taint", "node", "a", "slotwise/shared-"]);
    kubectl(&["taint", "node", "a", between("Taint them `", "`")]);
    kubectl(&["label", "node", "a", between("and label them `", "`")]);
    let extender = Extender::start(&[]).await;

    for (name, ask, gpus) in [("quarter", "250", "0"), ("two", "2000", "1,2")] {
        submit(name, ask).unwrap();
        assert_eq!(plane.until_bound(name).await.1, gpus);
    }
    let refusal = submit("mistaken", "1000m").unwrap_err();
    assert!(refusal.contains("1000m"), "{refusal}");

    submit("shown", between("| For an ask of ", " |")).unwrap();
    plane.until_bound("shown").await;
    let shown = table("| Annotation |").into_iter().map(|row| (row[0].into(), row[1].into()));
    assert_eq!(*plane.pods.get("shown").await.unwrap().annotations(), shown.collect());

    let endpoints = table("| Endpoint |");
    for row in &endpoints {
        assert_eq!(extender.get(row[0]).await.0, 200, "{}", row[0]);
    }
    let (_, metrics) = extender.get("/metrics").await;
    // `slotwise_gpu_held{node="a",gpu="0"} 0.75` is shown as `slotwise_gpu_held{node,gpu}`.
    let outline = |line: &str| line.split('"').step_by(2).collect::<String>().replace('=', "");
    for metric in &endpoints.iter().find(|row| row[0] == "/metrics").unwrap()[1..] {
        assert!(metrics.lines().any(|it| outline(it).starts_with(metric)), "{metric}: {metrics}");
    }
}
