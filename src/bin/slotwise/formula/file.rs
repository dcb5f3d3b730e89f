//! A formula read from a file, and its errors and warnings drawn under their source lines.

use std::io::{self, Write};
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, bail};
use slotwise::autoscale::formula::{ErrorKind, Formula, FormulaError, Location, Warning};

use crate::text;

pub(crate) struct FormulaFile {
    formula: Formula,
    listing: Listing,
}

impl FormulaFile {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let source = text::read(path)?;
        let listing = || Listing::new(path, &source);
        match source.parse() {
            Ok(formula) => Ok(Self { formula, listing: listing() }),
            Err(error) if FormulaError::kind(&error) == ErrorKind::TooLong => {
                bail!("{}: {}", path.display(), error.message())
            }
            Err(error) => bail!(listing().explain(&error)),
        }
    }

    pub(crate) fn formula(&self) -> &Formula {
        &self.formula
    }

    /// Writes the formula's warnings to standard error.
    pub(crate) fn warn(&self) -> Result<()> {
        self.warn_of(&self.formula.warnings())
    }

    pub(super) fn warn_of(&self, warnings: &[Warning]) -> Result<()> {
        for warning in warnings {
            let drawn = self.listing.draw(Level::WARNING, warning.message(), warning.location());
            writeln!(io::stderr(), "{drawn}\n")?;
        }
        Ok(())
    }

    /// The error above its source line, without a leading `error: `.
    pub(crate) fn explain(&self, error: &FormulaError) -> String {
        self.listing.explain(error)
    }
}

/// A formula's text made safe for a terminal, with every byte offset kept.
struct Listing {
    path: String,
    source: String,
}

impl Listing {
    fn new(path: &Path, source: &str) -> Self {
        let shown = source.chars().map(|character| match character {
            '\n' | '\t' => character,
            _ if text::printable(&character.to_string()).starts_with(character) => character,
            _ => ['?', '¿', '\u{fffd}', '\u{1f6ab}'][character.len_utf8() - 1],
        });
        Self { path: text::printable(&path.display().to_string()), source: shown.collect() }
    }

    fn explain(&self, error: &FormulaError) -> String {
        self.draw(Level::ERROR.no_name(), error.message(), error.location())
    }

    fn draw(&self, level: Level<'_>, message: &str, location: &Location) -> String {
        let mark = AnnotationKind::Primary.span(location.bytes());
        let snippet = Snippet::source(&self.source).path(&self.path).annotation(mark);
        Renderer::plain().render(&[level.primary_title(text::printable(message)).element(snippet)])
    }
}
