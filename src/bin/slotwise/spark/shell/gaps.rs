//! Stand-ins for the parts of a script's text that only running it would tell.
//!
//! A gap is one private-use character, so it passes unharmed through word splitting, JSON and
//! properties syntax. It becomes an error only if it ends up in a setting that the answer needs.

use std::collections::BTreeMap;

const FIRST_MARK: u32 = 0xF_0000;
const LAST_MARK: u32 = 0xF_FFFD;
const MAX_WRITTEN_CHARACTERS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Unset,
    Computed,
    Branch,
}

#[derive(Default)]
pub(crate) struct Gaps {
    /// What the script wrote, and why its value is unknown, in order of mark.
    gaps: Vec<(String, Cause)>,
    marks: BTreeMap<(String, Cause), char>,
}

pub(crate) fn is_gap(character: char) -> bool {
    (FIRST_MARK..=LAST_MARK).contains(&character.into())
}

impl Gaps {
    /// The text that stands for `written`.
    pub(super) fn mark(&mut self, written: &str, cause: Cause) -> String {
        let written = written.chars().take(MAX_WRITTEN_CHARACTERS).collect();
        let mark = self.marks.entry((written, cause)).or_insert_with_key(|gap| {
            // Past the last mark, gaps are still gaps, but go unexplained.
            let code = FIRST_MARK + self.gaps.len() as u32;
            if code < LAST_MARK {
                self.gaps.push(gap.clone());
            }
            char::from_u32(code).expect("the marks are characters")
        });
        mark.to_string()
    }

    /// The first gap in `text` and its cause, such as "$CORES, which is not set".
    pub(crate) fn explain(&self, text: &str) -> Option<String> {
        let Some((written, cause)) = self.get(text.chars().find(|&it| is_gap(it))?) else {
            return Some("a value that is not known".to_owned());
        };
        let why = match cause {
            Cause::Unset => "is not set",
            Cause::Computed => "is known only once the script runs",
            Cause::Branch => "depends on the branch that the script takes",
        };
        Some(format!("{written}, which {why}"))
    }

    /// `text` with each gap as the script wrote it.
    pub(crate) fn spell_out(&self, text: &str) -> String {
        let mut spelt = String::new();
        for character in text.chars() {
            match self.get(character) {
                Some((written, _)) => spelt.push_str(written),
                None => spelt.push(character),
            }
        }
        spelt
    }

    /// Whether a shell would find the value empty: it has nothing but variables that are not set.
    pub(crate) fn is_blank(&self, value: &[String]) -> bool {
        let is_unset = |mark| self.get(mark).is_some_and(|(_, cause)| *cause == Cause::Unset);
        value.iter().flat_map(|element| element.chars()).all(is_unset)
    }

    fn get(&self, mark: char) -> Option<&(String, Cause)> {
        self.gaps.get(u32::from(mark).checked_sub(FIRST_MARK)? as usize)
    }
}
