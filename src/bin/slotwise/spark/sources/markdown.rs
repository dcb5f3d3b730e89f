//! The settings in notes and READMEs: their fenced code is read, and their prose is not.

use anyhow::Result;

use super::json::is_json;
use super::{Reader, content_lines, yaml};

fn is_fence(line: &str) -> bool {
    line.trim_start().starts_with("```")
}

pub(super) fn is_markdown(text: &str) -> bool {
    !text.starts_with("#!") && text.lines().any(is_fence)
}

impl Reader {
    pub(super) fn read_markdown(&mut self, text: &str) -> Result<()> {
        let lines: Vec<_> = text.lines().collect();
        // The blocks of commands share their variables. All else is blanked, to keep line numbers.
        let mut script = Vec::with_capacity(lines.len());
        for (index, block) in lines.split(|line| is_fence(line)).enumerate() {
            let (start, code) = (script.len(), block.join("\n"));
            let is_prose = index % 2 == 0;
            let is_document = is_json(&code)
                || yaml::is_manifest(&code)
                || content_lines(&code).next().is_some_and(|line| line.starts_with("spark."));
            if !is_prose && !is_document {
                script.extend(block);
            } else if !is_prose
                && let Err(error) = self.read_document(&code, &format!("line {}", start + 1))
            {
                // Notes often show a file with parts left out.
                self.warnings.push(format!("{error:#}; it is passed over"));
            }
            script.resize(start + block.len(), "");
            // A fence becomes a command that does nothing, so no block goes on from the one above.
            script.push(";:");
        }
        self.read_script(&script.join("\n"))
    }
}
