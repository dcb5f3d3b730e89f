//! Runs the `console` blocks of the manual. `$ cat FILE` shows a file, and `...` skips lines.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Each command must succeed in `folder`, and print what the page shows, if it shows anything.
/// A file that is shown and is not there yet is written.
pub(crate) fn check(page: &str, folder: &Path) {
    let page = page.replace("\r\n", "\n");
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps: Vec<&str> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() >= 3);
    for step in steps {
        let mut line_ends = step.match_indices('\n').map(|(at, _)| at);
        let end = line_ends.find(|&at| !step[..at].ends_with('\\')).unwrap_or(step.len());
        let (command, shown) = (step[..end].replace("\\\n", ""), step.get(end + 1..).unwrap_or(""));
        let printed = if let Some(name) = command.strip_prefix("cat ") {
            if !folder.join(name).exists() {
                fs::write(folder.join(name), shown).unwrap();
            }
            fs::read_to_string(folder.join(name)).unwrap()
        } else {
            let arguments = command.strip_prefix("slotwise ").unwrap().split_whitespace();
            let mut slotwise = Command::new(env!("CARGO_BIN_EXE_slotwise"));
            let output = slotwise.current_dir(folder).args(arguments).output().unwrap();
            assert!(output.status.success(), "{command}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        let (shown, lines): (Vec<_>, Vec<_>) = (shown.lines().collect(), printed.lines().collect());
        assert!(shown.is_empty() || matches(&shown, &lines), "{command} printed:\n{printed}");
    }
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skip| matches(rest, &printed[skip..])),
        [line, rest @ ..] => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}
