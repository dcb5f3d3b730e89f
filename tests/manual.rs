//! The manual's links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|&it| it.is_alphanumeric() || "-_".contains(it)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, section) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let has_section =
        |text: String| text.lines().any(|it| it.starts_with('#') && anchor(it) == section);
    target.exists() && (section.is_empty() || fs::read_to_string(target).is_ok_and(has_section))
}

#[test]
fn every_link_has_its_page_and_section() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages: Vec<PathBuf> =
        fs::read_dir(root.join("docs")).unwrap().map(|it| it.unwrap().path()).collect();
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let astray = links.filter(|link| !link.contains("://") && !leads_somewhere(page, link));
        broken.extend(astray.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
