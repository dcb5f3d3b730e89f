//! Cuts a shell script into statements, and each command into words.
//!
//! The grammar is loose on purpose. People keep commands beside titles and prompts, so a flaw that
//! leaves the words clear is noted and passed over. Pipes and redirections are dropped.

use super::{
    Command, Literal, MAX_DEPTH, Notes, ShellFlaw, Statement, SyntaxError, Word, WordPart,
    WordPiece, plain_text,
};

pub(super) type Result<T> = std::result::Result<T, SyntaxError>;

/// The keywords that open a block, each with those that go on with it and the one that closes it.
const BLOCKS: [(&str, &[&str], &str); 6] = [
    ("if", &["then", "elif", "else"], "fi"),
    ("case", &[";;&", ";;", ";&"], "esac"),
    ("for", &["do"], "done"),
    ("select", &["do"], "done"),
    ("while", &["do"], "done"),
    ("until", &["do"], "done"),
];

/// The blocks that are open, innermost last, as rows of [`BLOCKS`].
type OpenBlocks = Vec<(&'static str, &'static [&'static str], &'static str)>;

pub(super) struct ShellParser<'a> {
    text: &'a str,
    at: usize,
    pub(super) line: usize,
    counts_lines: bool,
    depth: usize,
    /// The end of a line that has here-documents, and the end of the last of them.
    here_documents: Option<(usize, usize)>,
    notes: Notes<'a>,
}

impl<'a> ShellParser<'a> {
    pub(super) fn new(text: &'a str, outer_line: Option<usize>) -> Self {
        let (line, counts_lines) = (outer_line.unwrap_or(1), outer_line.is_none());
        let notes = Notes::default();
        Self { text, at: 0, line, counts_lines, depth: 0, here_documents: None, notes }
    }

    /// A parser for a stretch of this one's text.
    fn inner(&self, text: &'a str) -> Self {
        Self { text, at: 0, here_documents: None, notes: Notes::default(), ..*self }
    }

    pub(super) fn into_notes(mut self) -> Notes<'a> {
        if let Err(error) = self.statements(None) {
            self.note(error.flaw);
        }
        self.notes
    }

    fn note(&mut self, flaw: ShellFlaw) {
        self.notes.line.flaw.get_or_insert(flaw);
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken = &self.rest()[..bytes];
        self.at += bytes;
        if self.counts_lines {
            self.line += taken.bytes().filter(|&it| it == b'\n').count();
        }
        taken
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(|it| !is_wanted(it)).unwrap_or(self.rest().len()))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let is_next = self.rest().starts_with(prefix);
        if is_next {
            self.take(prefix.len());
        }
        is_next
    }

    fn eat_any(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        let next = self.rest().bytes().next();
        prefixes.iter().copied().find(|prefix| prefix.bytes().next() == next && self.eat(prefix))
    }

    pub(super) fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(SyntaxError { line: self.line, flaw: ShellFlaw::TooDeep });
        }
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        outcome
    }

    /// Skips blanks, a comment, and the line continuations of sh, cmd and PowerShell.
    fn skip_blanks(&mut self) {
        self.take_while(is_blank);
        while self.eat_any(&["\\\n", "^\n", "`\n"]).is_some() {
            self.take_while(is_blank);
        }
        let is_broken = self.is_at_broken_continuation(&['\n', '#']);
        if is_broken {
            self.note(ShellFlaw::BrokenContinuation);
        }
        if is_broken || self.rest().starts_with('#') {
            self.notes.literal_ends.insert(self.line, Literal::Comment);
            self.take_while(|it| it != '\n');
        }
    }

    /// Whether only blanks lie between a backslash and one of `ends`, or the end of the text.
    fn is_at_broken_continuation(&self, ends: &[char]) -> bool {
        let after = self.rest().strip_prefix("\\").filter(|after| after.starts_with(is_blank));
        let after = after.map(|after| after.trim_start_matches(is_blank));
        after.is_some_and(|after| after.is_empty() || after.starts_with(ends))
    }

    /// Reads up to and past the second of `brackets`, or to the end of the text.
    pub(super) fn statements(
        &mut self,
        brackets: Option<[&'static str; 2]>,
    ) -> Result<Vec<Statement>> {
        let (mut statements, mut blocks) = (Vec::new(), OpenBlocks::new());
        // The operator that still lacks its right side.
        let mut joiner = None;
        loop {
            self.skip_blanks();
            let is_closed = brackets.is_some_and(|[_, close]| self.eat(close));
            if is_closed || self.rest().is_empty() {
                let bracket = brackets.filter(|_| !is_closed).map(|[open, _]| open);
                let unclosed =
                    blocks.last().map(|block| block.0).or(bracket).map(ShellFlaw::Unclosed);
                unclosed.or(joiner.map(ShellFlaw::EndsIn)).into_iter().for_each(|it| self.note(it));
                return Ok(statements);
            }
            if self.eat_line_end() {
                continue;
            }
            let operator = self.eat_any(&["&&", "||", "|&", "|", ";;&", ";;", ";&", ";", "&", ")"]);
            match operator {
                Some(operator @ ("&&" | "||" | "|&" | "|")) => {
                    if statements.is_empty() {
                        self.note(ShellFlaw::Unopened(operator.to_owned()));
                    }
                    joiner = Some(operator);
                }
                Some(";" | "&") => {}
                Some(operator) => {
                    if self.go_on(operator, &mut blocks) {
                        statements.push(Statement::Otherwise);
                        self.skip_patterns()?;
                    }
                }
                None => {
                    let is_conditional = matches!(joiner.take(), Some("&&" | "||"));
                    statements.extend(is_conditional.then_some(Statement::Open));
                    self.statement(&mut statements, &mut blocks)?;
                    statements.extend(is_conditional.then_some(Statement::Close));
                }
            }
            self.notes.line.ends_in_background = operator == Some("&");
        }
    }

    fn eat_line_end(&mut self) -> bool {
        let documents = self.here_documents.take_if(|(line_end, _)| *line_end <= self.at);
        documents.map(|(_, after)| self.take(after.saturating_sub(self.at))).is_some()
            || self.eat("\n")
    }

    /// Whether `word` goes on with the innermost block, or closes it.
    fn go_on(&mut self, word: &str, blocks: &mut OpenBlocks) -> bool {
        let fits = blocks.pop_if(|(.., close)| *close == word).is_some()
            || blocks.last().is_some_and(|(_, middle, _)| middle.contains(&word));
        if !fits {
            self.note(ShellFlaw::Unopened(word.to_owned()));
        }
        fits
    }

    fn statement(
        &mut self,
        statements: &mut Vec<Statement>,
        blocks: &mut OpenBlocks,
    ) -> Result<()> {
        let (line, start) = (self.line, self.at);
        if self.eat("((") {
            statements.push(Statement::Arithmetic(self.arithmetic()?));
            return Ok(());
        }
        if self.eat("(") {
            statements.push(Statement::Subshell(self.bracketed(["(", ")"])?));
            return Ok(());
        }
        let first = self.word()?;
        let keyword = plain_text(&first);
        if let Some(block) = BLOCKS.into_iter().find(|block| Some(block.0) == keyword) {
            blocks.push(block);
            statements.push(Statement::Open);
        }
        match keyword {
            Some("if" | "while" | "until" | "!" | "time") => {}
            Some("{") => statements.extend(self.bracketed(["{", "}"])?),
            Some(word @ ("then" | "do" | "}")) => _ = self.go_on(word, blocks),
            Some(word @ ("elif" | "else")) => {
                statements.extend(self.go_on(word, blocks).then_some(Statement::Otherwise));
            }
            Some(word @ ("fi" | "done" | "esac")) => {
                statements.extend(self.go_on(word, blocks).then_some(Statement::Close));
            }
            Some("case") => {
                self.skip_blanks();
                self.word()?;
                self.take_while(char::is_whitespace);
                if self.eat("in") {
                    self.skip_patterns()?;
                }
            }
            Some("function") => {
                self.skip_blanks();
                let name = self.word()?;
                statements.extend(self.function(plain_text(&name).unwrap_or_default())?);
            }
            Some(name) if self.rest().trim_start_matches(is_blank).starts_with("()") => {
                statements.extend(self.function(name)?);
            }
            _ => statements.push(Statement::Command(self.command(line, start, first)?)),
        }
        Ok(())
    }

    /// The statements after an opening bracket.
    fn bracketed(&mut self, brackets: [&'static str; 2]) -> Result<Vec<Statement>> {
        self.nested(|parser| parser.statements(Some(brackets)))
    }

    /// Passes over the `a|b)` that starts a branch of a `case`, unless the `case` ends here.
    fn skip_patterns(&mut self) -> Result<()> {
        self.skip_blanks();
        while self.eat_line_end() {
            self.skip_blanks();
        }
        if self.rest().starts_with("esac") {
            return Ok(());
        }
        self.eat("(");
        while !self.word()?.is_empty() || self.eat_any(&["|", " ", "\t"]).is_some() {}
        self.eat(")");
        Ok(())
    }

    fn function(&mut self, name: &str) -> Result<Option<Statement>> {
        self.take_while(is_blank);
        self.eat("()");
        self.take_while(char::is_whitespace);
        if self.rest().is_empty() {
            self.note(ShellFlaw::Unclosed("function"));
        }
        if !self.eat("{") {
            return Ok(None);
        }
        let body = self.bracketed(["{", "}"])?.into();
        Ok(Some(Statement::Function { name: name.to_owned(), body }))
    }

    /// `first` has been read, from the offset `start`.
    fn command(&mut self, line: usize, mut start: usize, first: Word) -> Result<Command> {
        let mut command = Command { line, ..Command::default() };
        let (mut word, mut written) = (first, Vec::new());
        loop {
            // The 2 of `2>` is no argument.
            let is_descriptor = self.rest().starts_with('>')
                && plain_text(&word).is_some_and(|text| matches!(text, "1" | "2"));
            if !word.is_empty() && !is_descriptor {
                command.words.push(word);
                written.push(&self.text[start..self.at]);
            }
            command.is_cut_short = self.rest().trim_start_matches(is_blank).starts_with('\\');
            self.skip_blanks();
            if self.rest().is_empty() || self.rest().starts_with(['\n', ';', '&', '|', '(', ')']) {
                // Arithmetic follows `for`, and in a test they group conditions and patterns.
                let may_open = || written == ["for"] || self.text[..self.at].contains("[[");
                if self.rest().starts_with('(') && self.notes.line.flaw.is_none() && !may_open() {
                    self.note(ShellFlaw::Stray("(".to_owned()));
                }
                self.notes.line.commands.extend((!written.is_empty()).then_some(written));
                return Ok(command);
            }
            start = self.at;
            word = self.word()?;
            if word.is_empty() {
                command.here_documents.extend(self.redirection()?);
            }
        }
    }

    /// Passes over a redirection. Gives its text if it is a here-document or a here-string.
    fn redirection(&mut self) -> Result<Option<Word>> {
        let operator = self.take_while(|it| matches!(it, '<' | '>' | '&'));
        if operator == "<<" {
            self.eat("-");
        }
        self.take_while(is_blank);
        let target = self.word()?;
        if target.is_empty()
            && (self.rest().is_empty() || self.rest().starts_with(['\n', ';', '#']))
        {
            self.note(ShellFlaw::Stray(operator.to_owned()));
        }
        match operator {
            "<<" => self.here_document(&target).map(Some),
            "<<<" => Ok(Some(target)),
            _ => Ok(None),
        }
    }

    /// Reads ahead to the document, which `eat_line_end` skips once this line has ended.
    fn here_document(&mut self, delimiter: &Word) -> Result<Word> {
        let (line_end, start) = self.here_documents.unwrap_or_else(|| {
            let mut ends = self.rest().match_indices('\n').map(|(offset, _)| self.at + offset);
            let end = ends.find(|&end| !self.text[..end].ends_with('\\'));
            (end.unwrap_or(self.text.len()), end.map_or(self.text.len(), |end| end + 1))
        });
        let last_line: String = delimiter.iter().filter_map(|part| part.piece.text()).collect();
        let mut lines = self.text[start..].split_inclusive('\n').peekable();
        let body_lines = std::iter::from_fn(|| lines.next_if(|line| line.trim() != last_line));
        let end = start + body_lines.map(str::len).sum::<usize>();
        if lines.peek().is_none() {
            self.note(ShellFlaw::Unclosed("here-document"));
        }
        self.here_documents = Some((line_end, end + lines.next().map_or(0, str::len)));

        let body = &self.text[start..end];
        if delimiter.iter().any(|part| part.is_quoted) {
            return Ok(vec![WordPiece::Text(body.to_owned()).quoted()]);
        }
        self.inner(body).quoted_until(None)
    }
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() && character != '\n'
}

fn unclosed(line: usize, opening: &'static str) -> SyntaxError {
    SyntaxError { line, flaw: ShellFlaw::Unclosed(opening) }
}

pub(crate) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Such characters mean nothing to a shell, so a run of them is taken at once.
fn is_plain(character: char) -> bool {
    is_in_name(character) || matches!(character, '-' | '.' | '/' | '=' | ',' | ':')
}

fn push_text(word: &mut Word, text: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(WordPart { piece: WordPiece::Text(last), is_quoted: same }) if *same == is_quoted => {
            last.push_str(text);
        }
        _ => word.push(WordPart { piece: WordPiece::Text(text.to_owned()), is_quoted }),
    }
}

/// One word: quotes, escapes and what `$` starts.
impl<'a> ShellParser<'a> {
    /// The next word, which is empty at an operator.
    pub(super) fn word(&mut self) -> Result<Word> {
        self.word_until(|it| it.is_whitespace() || ";&|()<>".contains(it))
    }

    fn word_until(&mut self, is_end: impl Fn(char) -> bool) -> Result<Word> {
        let mut word = Word::new();
        while let Some(next) = self.rest().chars().next() {
            if is_plain(next) {
                push_text(&mut word, self.take_while(is_plain), false);
                continue;
            }
            let follows_equals =
                word.last().and_then(|part| part.piece.text()).is_some_and(|it| it.ends_with('='));
            if next == ' ' && is_end(next) {
                break;
            } else if let Some(length) = placeholder_length(self.rest()) {
                push_text(&mut word, self.take(length), false);
            } else if follows_equals && self.eat("(") {
                word.push(self.nested(Self::array)?.bare());
            } else if self.eat_any(&["<(", ">("]).is_some() {
                word.push(self.output()?.bare());
            } else if is_end(next) || self.is_at_broken_continuation(&['\n']) {
                break;
            } else if self.eat("\\") {
                let escaped = self.take_character();
                if escaped != "\n" {
                    push_text(&mut word, escaped, true);
                }
            } else if let Some(opening) = self.eat_any(&["'", "$'"]) {
                let first_line = self.line;
                push_text(&mut word, self.text_after(opening)?, true);
                let ends = (first_line..self.line).map(|line| (line, Literal::SingleQuotes));
                self.notes.literal_ends.extend(ends);
            } else if self.eat("\"") {
                word.extend(self.quoted_until(Some('"'))?);
            } else if let Some(piece) = self.expansion()? {
                word.push(piece.bare());
            } else {
                push_text(&mut word, self.take_character(), false);
            }
        }
        Ok(word)
    }

    /// Text in which only expansions are special: in double quotes, or a whole here-document.
    fn quoted_until(&mut self, end: Option<char>) -> Result<Word> {
        let (mut word, line) = (Word::new(), self.line);
        loop {
            let next = self.rest().chars().next();
            if next == end {
                self.take_character();
                return Ok(if word.is_empty() {
                    vec![WordPiece::Text(String::new()).quoted()]
                } else {
                    word
                });
            }
            next.ok_or(unclosed(line, "\""))?;
            let escaped = self.rest().strip_prefix('\\').and_then(|rest| rest.chars().next());
            if escaped.is_some_and(|it| "$`\\\n".contains(it) || Some(it) == end) {
                push_text(&mut word, self.take(2)[1..].trim_end_matches('\n'), true);
            } else if let Some(piece) = self.expansion()? {
                word.push(piece.quoted());
            } else {
                push_text(&mut word, self.take_character(), true);
            }
        }
    }

    fn expansion(&mut self) -> Result<Option<WordPiece>> {
        let piece = if self.eat("$((") {
            self.arithmetic()?
        } else if self.eat("$(") {
            self.output()?
        } else if self.eat("${") {
            self.nested(Self::braced_parameter)?
        } else if self.eat("`") {
            let command = self.text_after("`")?;
            WordPiece::Output(self.inner(command).nested(|parser| parser.statements(None))?)
        } else {
            let Some(rest) = self.rest().strip_prefix('$') else { return Ok(None) };
            let length = if rest.starts_with(|it: char| it.is_ascii_digit()) {
                1
            } else {
                name_length(rest)
            };
            if length == 0 {
                return Ok(None);
            }
            let name = self.take(1 + length)[1..].to_owned();
            WordPiece::Parameter { name, operator: "", operand: Word::new() }
        };
        Ok(Some(piece))
    }

    /// What follows `$(`. Its commands are part of a word, and not the line's own.
    fn output(&mut self) -> Result<WordPiece> {
        let before = self.notes.line.commands.len();
        let statements = self.bracketed(["(", ")"])?;
        self.notes.line.commands.truncate(before);
        Ok(WordPiece::Output(statements))
    }

    fn braced_parameter(&mut self) -> Result<WordPiece> {
        const OPERATORS: [&str; 10] = [":-", ":=", ":+", ":?", "-", "=", "+", "?", "[@]", "[*]"];
        let line = self.line;
        let name = self.take(name_length(self.rest())).to_owned();
        let operator = self.eat_any(&OPERATORS).unwrap_or_default();
        let operand = self.word_until(|it| it == '}')?;
        self.eat("}")
            .then_some(WordPiece::Parameter { name, operator, operand })
            .ok_or(unclosed(line, "${"))
    }

    /// What follows `((`, up to the parentheses that match them.
    fn arithmetic(&mut self) -> Result<WordPiece> {
        let mut open = 2;
        let end = self.rest().find(|it| {
            open += i32::from(it == '(') - i32::from(it == ')');
            open == 0
        });
        let end = end.ok_or(unclosed(self.line, "(("))?;
        let inside = &self.take(end + 1)[..end];
        let mut inner = self.inner(inside.strip_suffix(')').unwrap_or(inside));
        Ok(WordPiece::Arithmetic(inner.nested(|parser| parser.quoted_until(None))?))
    }

    fn array(&mut self) -> Result<WordPiece> {
        let (mut elements, line) = (Vec::new(), self.line);
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(WordPiece::Array(elements));
            }
            match self.word()? {
                word if word.is_empty() && self.rest().is_empty() => {
                    return Err(unclosed(line, "("));
                }
                word if word.is_empty() => _ = self.take_character(),
                word => elements.push(word),
            }
        }
    }

    /// The text up to the quote that matches `opening`, which is `'`, `$'` or a backquote.
    fn text_after(&mut self, opening: &'static str) -> Result<&'a str> {
        let mut is_escaped = false;
        let end = self.rest().find(|it| {
            let closes = !is_escaped && opening.ends_with(it);
            is_escaped = it == '\\' && !is_escaped && opening != "'";
            closes
        });
        let end = end.ok_or(unclosed(self.line, opening))?;
        Ok(&self.take(end + 1)[..end])
    }

    fn take_character(&mut self) -> &'a str {
        self.take(self.rest().chars().next().map_or(0, char::len_utf8))
    }
}

/// The length of the parameter's name that `text` starts with.
fn name_length(text: &str) -> usize {
    if text.starts_with(['@', '*', '#', '?', '$', '!']) {
        return 1;
    }
    text.find(|it| !is_in_name(it)).unwrap_or(text.len())
}

/// The length of a leading `<your-jar>`. Read as two redirections, it would swallow the next word.
fn placeholder_length(text: &str) -> Option<usize> {
    const MAX_CHARACTERS: usize = 60;
    let inside = text.strip_prefix('<').filter(|it| it.starts_with(char::is_alphabetic))?;
    let mut characters = inside.char_indices().take(MAX_CHARACTERS);
    let (end, last) = characters.find(|(_, it)| "<>\n'\"`\\$;&()".contains(*it))?;
    (last == '>').then_some(end + 2)
}
