//! A request parses the text that it prints.

use quickcheck::{Gen, QuickCheck};
use slotwise::Request;

use crate::{amount, gpu};

fn error_of(text: &str) -> String {
    text.parse::<Request>().unwrap_err().to_string()
}

#[test]
fn terms_are_written_as_the_calls_that_make_them() {
    let request = gpu("2x3000 units").with("cpu", 2).on_label("model", ["H100", "A100"]);
    let request = request.avoiding_addresses("gpu", ["3"]).in_one_group().tagged("a, \"b\"");
    let text = "gpu=2x3000 units,cpu=2,on_label(model,A100,H100),avoiding_addresses(gpu,3),\
                within_groups(1),tagged(\"a, \"\"b\"\"\")";
    assert_eq!((request.to_string(), text.parse()), (text.to_owned(), Ok(request.clone())));
    assert_eq!(format!("{request:#}"), "gpu=2x3000 units,cpu=2");
    assert_eq!(" gpu = 25% , cpu=0 ".parse(), Ok(gpu("0.25")));
    assert_eq!(Request::new().to_string().parse(), Ok(Request::new()));
}

#[test]
fn any_request_reads_back_as_itself() {
    fn reads_back(words: Vec<(u8, String, Vec<String>)>) {
        let amounts = ["1/3", "2x0.5", "7 units", "3g.40gb", "half profile", "1.5"].map(amount);
        let request =
            words.into_iter().fold(Request::new(), |it, (roll, key, values)| match roll % 12 {
                0 => it.on_node(key),
                1 => it.avoiding_nodes(values),
                2 => it.on_label(key, values),
                3 => it.avoiding_label(key, values),
                4 => it.on_addresses(key, values),
                5 => it.avoiding_addresses(key, values),
                6 => it.tagged(key),
                7 => it.within_groups(values.len() as u32),
                _ => it.with(key, amounts[values.len() % amounts.len()]),
            });
        assert_eq!(request.to_string().parse(), Ok(request));
    }
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(6, 7)).tests(3000);
    check.quickcheck(reads_back as fn(_));
}

#[test]
fn text_that_would_lose_a_part_is_an_error() {
    for (text, cause) in [
        ("", "expected a resource's name"),
        ("gpu", "expected = and an amount"),
        ("gpu=1,", "expected a resource's name"),
        ("gpu=0,5", "expected = and an amount"),
        ("gpu=1 cpu=2", "is not an amount"),
        ("gpu=4,gpu=1", "\"gpu\" is given twice"),
        ("gpu=1,on_node(a),on_node(b)", "\"on_node\" is given twice"),
        ("gpu=1,on_node(a,b)", "is not a term"),
        ("gpu=1,within_groups(0)", "is not a term"),
        ("gpu=1,on_lable(model,A100)", "\"on_lable\" is not a term"),
        ("gpu=1,tagged(\"a)", "expected a closing quote"),
        ("gpu=1,tagged(a) b", "expected a comma"),
    ] {
        assert!(error_of(text).contains(cause), "{text}: {}", error_of(text));
    }
}
