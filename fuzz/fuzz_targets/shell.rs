//! No text panics or hangs the command's shell parser, and a line's commands are its own text.

#![no_main]

#[path = "../../src/bin/slotwise/shell/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the command reads the tree")]
mod shell;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = shell::parse(text, None);
    for (_, line) in shell::lines(text) {
        let commands = shell::Line::read(&line).commands;
        assert!(
            commands
                .iter()
                .all(|words| !words.is_empty() && words.iter().all(|it| line.contains(it)))
        );
    }
});
