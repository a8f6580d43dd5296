//! Checks `tests/mqtt-statements.md`: it leaves no statement out, and names only tests that run.

use std::process::Command;

const TABLE: &str = include_str!("../../../mqtt-statements.md");

/// The last statement of each section. They count from 1, but MQTT 5 has no `2.2.1-1`.
const LAST_IN_3_1_1: &str = "\
    1.5.3-3 2.2.2-2 2.3.1-7 3.1.0-2 3.1.2-24 3.1.3-11 3.1.4-5 3.2.0-1 3.2.2-6 3.3.1-12 3.3.2-3 \
    3.3.4-1 3.3.5-2 3.6.1-1 3.8.1-1 3.8.3-4 3.8.4-6 3.9.3-2 3.10.1-1 3.10.3-2 3.10.4-6 3.12.4-1 \
    3.14.1-1 3.14.4-3 4.1.0-2 4.3.1-1 4.3.2-2 4.3.3-2 4.4.0-1 4.5.0-2 4.6.0-6 4.7.1-3 4.7.2-1 \
    4.7.3-4 4.8.0-2 6.0.0-4 7.0.0-2 7.1.1-1 7.1.2-1";
const LAST_IN_5: &str = "\
    1.5.4-3 1.5.5-1 1.5.7-1 2.1.3-1 2.2.1-6 2.2.2-1 3.1.0-2 3.1.2-30 3.1.3-12 3.1.4-6 3.2.0-2 \
    3.2.2-22 3.3.1-13 3.3.2-20 3.3.4-10 3.4.2-3 3.5.2-3 3.6.1-1 3.6.2-3 3.7.2-3 3.8.1-1 3.8.3-5 \
    3.8.4-8 3.9.2-2 3.9.3-2 3.10.1-1 3.10.3-2 3.10.4-6 3.11.2-2 3.11.3-2 3.12.4-1 3.14.0-1 \
    3.14.1-1 3.14.2-4 3.14.4-3 3.15.1-1 3.15.2-3 4.1.0-2 4.2.0-1 4.3.1-1 4.3.2-5 4.3.3-13 4.4.0-2 \
    4.5.0-2 4.6.0-6 4.7.0-1 4.7.1-2 4.7.2-1 4.7.3-4 4.8.2-6 4.9.0-3 4.12.0-7 4.12.1-2 4.13.1-1 \
    4.13.2-1 6.0.0-4";

/// The cells of each row that is not a heading.
fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    let lines = TABLE.lines().filter(|line| !line.starts_with("| 3.1.1 |"));
    let rows = lines.filter_map(|line| line.strip_prefix("| ")?.strip_suffix('|'));
    rows.map(|row| row.split('|').map(str::trim).collect())
}

#[test]
fn every_statement_of_each_version_appears_once() {
    for (column, last_ones) in [LAST_IN_3_1_1, LAST_IN_5].into_iter().enumerate() {
        let mut listed: Vec<_> =
            rows().flat_map(|row| row[column].split_terminator(", ")).collect();
        for last in last_ones.split(' ') {
            let (section, count) = last.split_once('-').unwrap();
            let numbers = (1..=count.parse::<u8>().unwrap()).map(|n| format!("{section}-{n}"));
            for number in numbers.filter(|number| number != "2.2.1-1") {
                let place = listed.iter().position(|found| *found == number);
                listed.swap_remove(place.unwrap_or_else(|| panic!("{number} is missing")));
            }
        }
        assert_eq!(listed, [""; 0], "these are repeated, or do not exist");
    }
}

fn listed_tests(arguments: &[&str]) -> String {
    let output = Command::new(std::env::current_exe().unwrap()).args(arguments).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_test_that_the_table_names_exists_and_is_not_ignored() {
    let (all, ignored) = (listed_tests(&["--list"]), listed_tests(&["--list", "--ignored"]));
    let cells: Vec<_> = rows().filter_map(|row| row.get(3).copied()).collect();
    assert!(!cells.is_empty());
    for name in cells.iter().flat_map(|cell| cell.split(", ")) {
        let name = name.trim_matches('`');
        let line = format!("{name}: test\n");
        assert!(name.contains("::") && all.contains(&line), "there is no test {name:?}");
        assert!(!ignored.contains(&line), "{name} is ignored");
    }
}
