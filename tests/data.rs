//! `tercet data check` and `tercet data repair`, on damaged copies of the fixture.

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use support::binary::{Process, refusal, serve, tercet};
use support::fixture::{
    self, AUDIT, JOURNALED, ORDERS, PARTITIONS, SEGMENTED, STREAMS, contents, records,
};
use support::kafka::{Kafka, Partition, Record, ResponseError, connect};
use tempfile::TempDir;
use tercet::unstable::buffer::BLOCK;
use tercet::unstable::log::commit::HEADER_LEN;

/// The fixture has users.
const OPEN: &[(&str, &str)] = &[("allow-anonymous", "loopback")];

struct Copy(TempDir);

impl Copy {
    fn new() -> Self {
        Self(fixture::copy_of(fixture::PATH))
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn files(&self, directory: &str) -> Vec<String> {
        let names = contents(self.path()).into_keys().map(|name| name.display().to_string());
        names.filter(|name| name.starts_with(directory)).collect()
    }

    /// The closed and the open segment of `SEGMENTED`.
    fn segments(&self) -> [String; 2] {
        self.files("segments/000001-00000").try_into().unwrap()
    }

    fn edit(&self, file: impl AsRef<Path>, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path().join(&file)).unwrap();
        edit(&mut bytes);
        fs::write(self.path().join(file), bytes).unwrap();
    }

    fn remove(&self, file: &str) {
        fs::remove_file(self.path().join(file)).unwrap();
    }

    /// Flips a bit where `text` first is in the files under `prefix`, and returns that file.
    fn flip(&self, prefix: &str, text: &str) -> String {
        let find = |file: String| {
            let bytes = fs::read(self.path().join(&file)).unwrap();
            Some((memchr::memmem::find(&bytes, text.as_bytes())?, file))
        };
        let (at, file) = self.files(prefix).into_iter().find_map(find).unwrap();
        self.edit(&file, |bytes| bytes[at] ^= 1);
        file
    }

    /// Whether the command succeeded, and all that it printed.
    fn run(&self, verb: &str) -> (bool, String) {
        let output = tercet().args(["data", verb]).arg(self.path()).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    }

    /// Checks and repairs a damaged directory, holds both to their promises, and returns the report.
    fn repair(&self) -> String {
        let before = contents(self.path());
        let (is_sound, checked) = self.run("check");
        assert!(!is_sound && checked.contains("tercet data repair"), "{checked}");
        assert!(contents(self.path()) == before, "a check changes nothing");

        let (has_worked, report) = self.run("repair");
        assert!(has_worked, "{report}");
        let (findings, summary) = report.trim_end().rsplit_once('\n').unwrap();
        assert!(checked.starts_with(findings), "{checked}\n{report}");
        let (aside, after) =
            (PathBuf::from(summary.rsplit(' ').next().unwrap()), contents(self.path()));
        for (name, bytes) in &before {
            let places = [name.clone(), aside.join(name)];
            assert!(places.iter().any(|at| after.get(at) == Some(bytes)), "{name:?} is deleted");
        }
        assert_eq!(after[&aside.join("report.txt")], report.as_bytes());
        let (is_sound, rechecked) = self.run("check");
        assert!(is_sound, "{report}\n{rechecked}");
        report
    }

    /// The broker has every record but those that `report` calls gone, and every offset is as it was.
    fn assert_serves_all_but(&self, report: &str) {
        let (_broker, mut client) = fixture::open(self.path(), 2).unwrap();
        for partition in PARTITIONS {
            let number = 1 + STREAMS.iter().position(|name| *name == partition.0).unwrap();
            let stand_in = format!("recovered-{number}");
            let now =
                if report.contains(&stand_in) { (&*stand_in, partition.1) } else { partition };
            let (mut expected, gone) = (records(partition), gone(report, now));
            let end = expected.last().unwrap().offset + 1;
            expected.retain(|record| !gone.contains(&record.offset));
            assert_eq!(client.records(now), Ok(expected), "{now:?} after:\n{report}");
            assert_eq!(client.bounds(now), Ok((0, end)), "{now:?} after:\n{report}");
        }
    }
}

fn gone(report: &str, (stream, index): Partition<'_>) -> Vec<i64> {
    let prefix = format!("gone: stream {stream}, partition {index}, offsets ");
    let ranges = report.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once(" to "));
    ranges.flat_map(|(first, last)| first.parse::<i64>().unwrap()..=last.parse().unwrap()).collect()
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}

#[test]
fn a_sound_directory_is_left_alone() {
    let copy = Copy::new();
    let before = contents(copy.path());
    for verb in ["check", "repair"] {
        let summary = "sound: 5 stream(s), 3 segment(s) of 24576 bytes in all\n";
        assert_eq!(copy.run(verb), (true, summary.into()));
    }
    assert!(contents(copy.path()) == before);
}

#[test]
fn a_running_broker_a_newer_format_and_a_wrong_path_are_refused_untouched() {
    let assert_refused = |copy: &Copy, reason| {
        for verb in ["check", "repair"] {
            let (has_worked, text) = copy.run(verb);
            assert!(!has_worked && text.lines().count() == 1, "{text}");
            assert_says(&text, reason);
            assert!(!copy.path().join("damaged").exists());
        }
    };
    assert_refused(&Copy(TempDir::new().unwrap()), "holds no manifest");
    let copy = Copy::new();
    let running = fixture::open(copy.path(), 1).unwrap();
    assert_refused(&copy, "stop the broker first");
    drop(running);

    let copy = Copy::new();
    copy.edit("manifest", |bytes| bytes[4..48].fill(2));
    let before = contents(copy.path());
    assert_refused(&copy, "use a newer Tercet");
    assert_says(&refusal(serve(copy.path(), &[])), "use a newer Tercet");
    assert!(contents(copy.path()) == before);

    copy.remove("manifest");
    let mark = |bytes: &mut Vec<u8>| {
        bytes.chunks_mut(BLOCK).for_each(|block| block[4..8].copy_from_slice(&[2, 0, 0, 0]))
    };
    copy.files("journal").iter().for_each(|file| copy.edit(file, mark));
    assert_refused(&copy, "format version 2");
}

#[test]
fn a_torn_tail_is_harmless_and_a_start_logs_it() {
    let (copy, lane) = (Copy::new(), "journal/000002-001");
    let file = copy.flip(lane, "order 1");
    let bytes = fs::read(copy.path().join(&file)).unwrap();
    let position = memchr::memmem::find(&bytes, b"nrder 1").unwrap() / BLOCK * BLOCK;
    copy.edit(&file, |bytes| bytes.truncate(position + BLOCK));
    let later = copy.files(lane).into_iter().filter(|other| *other > file);
    later.for_each(|other| copy.edit(other, Vec::clear));

    let (is_sound, report) = copy.run("check");
    assert!(is_sound, "{report}");
    assert_says(
        &report,
        &format!("harmless: {file} ends in an unfinished commit at byte {position}"),
    );
    let broker = Process::start(serve(copy.path(), OPEN)).unwrap();
    let served = connect(broker.addresses["kafka"]).records(AUDIT).unwrap();
    assert_eq!(served, records(AUDIT)[..1]);
    assert_says(&broker.end(Signal::TERM).1, &format!("commit in {file} at byte {position}"));
}

#[test]
fn a_damaged_extent_is_named_and_costs_only_its_own_offsets() {
    let copy = Copy::new();
    let [closed, _] = copy.segments();
    copy.edit(&closed, |bytes| bytes[BLOCK + 999] ^= 1);
    let fault = format!("{closed} is damaged at byte 4096: an extent's checksum is wrong");
    let broker = Process::start(serve(copy.path(), OPEN)).unwrap();
    let read = connect(broker.addresses["kafka"]).records(SEGMENTED);
    assert_eq!(read, Err(ResponseError::KafkaStorageError));
    assert_says(&broker.end(Signal::TERM).1, &fault);

    let report = copy.repair();
    assert_says(&report, &format!("{fault} (stream events, partition 0, offsets 2 to 3)"));
    assert_eq!(gone(&report, SEGMENTED), [2, 3]);
    assert!(!report.contains("unknown"), "{report}");
    copy.assert_serves_all_but(&report);
}

#[test]
fn a_missing_or_short_segment_becomes_a_hole() {
    let copy = Copy::new();
    let [closed, open] = copy.segments();
    copy.remove(&closed);
    copy.edit(&open, |bytes| bytes.truncate(BLOCK));
    let report = copy.repair();
    assert_says(
        &report,
        &format!("{closed} is missing (stream events, partition 0, offsets 0 to 5)"),
    );
    assert_says(&report, &format!("{open} is damaged at byte 4096: it ends early"));
    assert_eq!(gone(&report, SEGMENTED), [0, 1, 2, 3, 4, 5, 8, 9]);
    copy.assert_serves_all_but(&report);
}

#[test]
fn a_bad_entry_costs_only_itself_and_a_lost_tail_keeps_its_next_offset() {
    let copy = Copy::new();
    let file = copy.flip("journal", "event 0");
    copy.flip("journal", "event 2");
    assert_says(&refusal(serve(copy.path(), &[])), "run `tercet data repair`");
    let report = copy.repair();
    assert_says(&report, &format!("damage: {file} is damaged at byte"));
    assert_says(&report, "unknown: the damaged part of the journal");
    assert_eq!(gone(&report, JOURNALED), [0, 2]);
    assert_eq!(report.matches("gone: ").count(), 2, "{report}");
    copy.assert_serves_all_but(&report);

    let (_broker, mut client) = fixture::open(copy.path(), 1).unwrap();
    client.append(JOURNALED, &[Record::new(3, "after")]).unwrap();
    assert_eq!(client.produce(ORDERS, fixture::order_batch(1)), Ok(1), "a retry is still known");
}

#[test]
fn a_commit_with_a_bad_header_loses_nothing() {
    let copy = Copy::new();
    let file = copy.files("journal").remove(0);
    copy.edit(&file, |bytes| bytes[..HEADER_LEN].fill(0));
    let report = copy.repair();
    assert_says(&report, &format!("{file} is damaged at byte 0: a commit's header is bad"));
    assert!(!report.contains("gone: ") && !report.contains("undefined"), "{report}");
    copy.assert_serves_all_but(&report);
}

#[test]
fn a_missing_or_damaged_manifest_loses_no_record() {
    for is_missing in [true, false] {
        let copy = Copy::new();
        match is_missing {
            true => copy.remove("manifest"),
            false => copy.edit("manifest", |bytes| bytes.fill(0)),
        }
        let report = copy.repair();
        assert_says(&report, "Kafka clients get a new one");
        assert_eq!(report.lines().count(), 3, "{report}");
        copy.assert_serves_all_but(&report);
    }
}

#[test]
fn without_a_manifest_an_unfinished_generation_does_not_hide_the_one_before() {
    let (copy, started) = (Copy::new(), Copy::new());
    drop(fixture::open(started.path(), 3).unwrap());
    let lane = started.files("journal").pop().unwrap();
    fs::copy(started.path().join(&lane), copy.path().join(&lane)).unwrap();
    copy.remove("manifest");
    let report = copy.repair();
    assert!(!report.contains("gone: "), "{report}");
    copy.assert_serves_all_but(&report);
}

#[test]
fn a_lost_definition_leaves_its_records_readable_and_its_number_taken() {
    let copy = Copy::new();
    copy.flip("journal", "latest");
    let report = copy.repair();
    assert_says(&report, "keeps its records as the stream recovered-4");
    copy.assert_serves_all_but(&report);
    let (_broker, mut client) = fixture::open(copy.path(), 1).unwrap();
    client.create("latest", 1, &[]).unwrap();
    assert_eq!(client.bounds(("latest", 0)), Ok((0, 0)));
}

#[test]
fn any_journal_file_can_go_missing_and_the_segments_are_all_kept() {
    let journals = Copy::new().files("journal");
    let each = journals.iter().map(std::slice::from_ref);
    for lost in each.chain([&journals[..]]) {
        let copy = Copy::new();
        let was_used = |file: &String| copy.path().join(file).metadata().unwrap().len() > 0;
        if !lost.iter().any(was_used) {
            continue;
        }
        lost.iter().for_each(|file| copy.remove(file));
        let report = copy.repair();
        assert_says(&report, ".journal is missing");
        assert_says(&report, "unknown: the damaged part of the journal");
        let (_broker, mut client) = fixture::open(copy.path(), 2).unwrap();
        let name = if report.contains("recovered-1") { "recovered-1" } else { "events" };
        let found = client.records((name, 0)).unwrap();
        assert!(found.len() >= 10 && records(SEGMENTED).starts_with(&found), "{report}");
    }
}

#[test]
fn offsets_that_another_stream_has_collected_are_not_given_out_again() {
    let copy = Copy::new();
    // `ORDERS` is in the first lane, and `AUDIT` in the second.
    copy.files("journal/000002-000").iter().for_each(|file| copy.remove(file));
    let report = copy.repair();
    assert_eq!(gone(&report, ("recovered-2", ORDERS.1)), [0, 1]);
    let (_broker, mut client) = fixture::open(copy.path(), 2).unwrap();
    assert_eq!(client.bounds(("recovered-2", ORDERS.1)), Ok((0, 2)));
    assert_eq!(client.records(("recovered-3", AUDIT.1)), Ok(records(AUDIT)));
}

#[test]
fn a_repair_that_stopped_before_its_rename_can_be_run_again() {
    let (copy, finished) = (Copy::new(), Copy::new());
    for copy in [&copy, &finished] {
        copy.edit(&copy.segments()[0], |bytes| bytes[999] ^= 1);
        copy.flip("journal", "event 1");
    }
    let first = finished.repair();
    for (name, bytes) in contents(finished.path()) {
        let name = if name == Path::new("manifest") { "manifest.next".into() } else { name };
        fixture::write(&copy.path().join(name), &bytes);
    }
    let second = copy.repair();
    assert_eq!(first.rsplit_once("damaged/").unwrap().0, second.rsplit_once("damaged/").unwrap().0);
    copy.assert_serves_all_but(&second);
}

#[test]
fn no_flipped_bit_is_served_and_a_repair_keeps_all_that_it_does_not_report() {
    let (mut damaging, mut with_loss) = (0, 0);
    for (file, bytes) in contents(Path::new(fixture::PATH)) {
        for (index, block) in bytes.chunks(BLOCK).enumerate() {
            let used = 1 + block.iter().rposition(|byte| *byte != 0).unwrap();
            let step = if file.starts_with("journal") { 23 } else { (used / 3) | 1 };
            for at in (index * 5 % 16..used).step_by(step).map(|at| index * BLOCK + at) {
                println!("a bit is flipped at byte {at} of {file:?}");
                let (copy, unrepaired) = (Copy::new(), Copy::new());
                for copy in [&copy, &unrepaired] {
                    copy.edit(&file, |bytes| bytes[at] ^= 1 << (at % 8));
                }
                let is_all_served = serves_all_and_nothing_wrong(&unrepaired);
                let report = tercet::data::repair(copy.path()).unwrap();
                assert_eq!(report.is_sound(), is_all_served, "{report}");
                assert!(tercet::data::check(copy.path()).unwrap().is_sound(), "{report}");
                copy.assert_serves_all_but(&report.to_string());
                damaging += usize::from(!report.is_sound());
                with_loss += usize::from(report.to_string().contains("gone: "));
            }
        }
    }
    assert!(damaging > 80 && with_loss > 20, "{damaging} and {with_loss}");
}

/// A broker may refuse to start or to read, but what it serves is right.
fn serves_all_and_nothing_wrong(copy: &Copy) -> bool {
    let Ok((_broker, mut client)) = fixture::open(copy.path(), 1) else { return false };
    let is_whole = PARTITIONS.map(|partition| {
        let (mut served, all) = (Vec::new(), records(partition));
        let is_whole = client.read_into(partition, &mut served).is_ok();
        assert!(all.starts_with(&served) && is_whole == (served == all), "{partition:?}");
        is_whole
    });
    is_whole == [true; PARTITIONS.len()]
}
