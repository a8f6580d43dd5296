//! Readers against a scripted engine: progress, shared watches, failures and the turn's budget.

use std::net::Ipv4Addr;

use super::*;
use crate::batch::BatchBuilder;
use crate::buffer::{Outbox, Pool};
use crate::config::Limits;
use crate::engine::stream::{Catalog, Definition};
use crate::engine::{Located, PartitionRequest, Records, Request};
use crate::mesh::{Core, Placement};
use crate::protocol::Environment;
use crate::protocol::Pass;
use crate::time::Now;

#[derive(Default)]
struct Client {
    room: usize,
    taken: Vec<Place>,
}

impl Sink<()> for Client {
    fn has_room(&self, (): &(), _: &Context<'_>) -> bool {
        self.taken.len() < self.room
    }

    fn wants(&mut self, (): &(), delivery: &Delivery<'_>) -> bool {
        *delivery.message.payload != *b"unwanted"
    }

    fn take(&mut self, (): &(), place: Place, _: &Delivery<'_>, _: &mut Context<'_>) -> Taken {
        self.taken.push(place);
        Taken::Unacknowledged
    }
}

fn with_context(test: impl FnOnce(&mut Readers<()>, &mut Context<'_>)) {
    let (mut outbox, mut pool) = (Outbox::default(), Pool::default());
    let mut cx = Context {
        now: Now::default(),
        environment: &Environment::new(Limits::default(), Placement::even(Core(0), 1), 1),
        catalog: &Catalog::default(),
        local: (Ipv4Addr::LOCALHOST, 1).into(),
        advertised: None,
        certified: None,
        in_process: None,
        pass: &mut Pass::open(),
        peer: (Ipv4Addr::LOCALHOST, 2).into(),
        out: outbox.writer(&mut pool),
        unsent: 0,
        requests: &mut Vec::new(),
        last_heard: Instant(0),
        slowed: false,
    };
    test(&mut Readers::default(), &mut cx);
}

fn stream(partitions: u32) -> Arc<Stream> {
    let (id, name, configs) = (StreamId(1), "s".into(), Default::default());
    Arc::new(Stream::new(Definition { id, uuid: 1, name, partitions, configs }).unwrap())
}

fn progress(offsets: &[i64]) -> Progress {
    Progress(offsets.iter().copied().map(Offset).collect())
}

/// One batch that reaches the partition's end.
fn records(base: i64, values: &[&str]) -> Reply {
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::begin(&mut bytes);
    values.iter().for_each(|value| builder.push(&mut bytes, 0, None, Some(value.as_bytes()), []));
    builder.finish(&mut bytes, Offset(base));
    let end = Offset(base + values.len() as i64);
    Reply::Read(Ok(Records {
        chunks: vec![bytes.into()],
        aborted: Vec::new(),
        next: end,
        start: Offset(0),
        stable: end,
        end,
    }))
}

/// Runs the readers, and returns what they asked for.
fn run(
    readers: &mut Readers<()>,
    client: &mut Client,
    cx: &mut Context<'_>,
) -> Vec<(Token, PartitionRequest)> {
    readers.run(client, cx).unwrap();
    let request = |(token, request)| match request {
        Request::Partition(_, request) => (token, request),
        other => panic!("{other:?}"),
    };
    cx.requests.drain(..).map(request).collect()
}

#[test]
fn progress_is_the_lowest_unfinished_offset_and_a_reader_resumes_from_it() {
    with_context(|readers, cx| {
        let client = &mut Client { room: 3, ..Client::default() };
        let id = readers.resume(&stream(2), &progress(&[11, 7]), (), cx).unwrap();
        let asked = run(readers, client, cx);
        assert!(matches!(asked[0].1, PartitionRequest::Read { from: Offset(11), .. }));
        readers.reply(asked[0].0, records(10, &["old", "a", "unwanted", "b", "c", "unsent"]), cx);
        run(readers, client, cx);
        assert!(client.taken.iter().map(|place| place.offset.0).eq([11, 13, 14]));
        assert_eq!(readers.progress(id), Some(progress(&[11, 7])));
        for (finished, lowest) in [(1, 11), (0, 14), (2, 15)] {
            readers.finish(client.taken[finished]);
            assert_eq!(readers.progress(id), Some(progress(&[lowest, 7])));
        }
    });
}

#[test]
fn a_released_record_comes_again_before_later_ones_and_holds_progress_back() {
    with_context(|readers, cx| {
        let client = &mut Client { room: 3, ..Client::default() };
        let id = readers.resume(&stream(1), &progress(&[0]), (), cx).unwrap();
        let batch = || records(0, &["a", "b", "c", "d"]);
        let token = run(readers, client, cx)[0].0;
        readers.reply(token, batch(), cx);
        run(readers, client, cx);
        readers.release(client.taken[1]);
        let asked = run(readers, client, cx);
        assert!(matches!(asked[..], [(_, PartitionRequest::Read { from: Offset(1), .. })]));
        // The read that is under way begins too late for this one.
        readers.release(client.taken[0]);
        readers.finish(client.taken[2]);
        assert_eq!(readers.progress(id), Some(progress(&[0])));
        client.room = 10;
        readers.reply(token, records(1, &["b", "c", "d"]), cx);
        let asked = run(readers, client, cx);
        assert!(matches!(asked[..], [(_, PartitionRequest::Read { from: Offset(0), .. })]));
        readers.reply(token, batch(), cx);
        run(readers, client, cx);
        assert!(client.taken.iter().map(|place| place.offset.0).eq([0, 1, 2, 0, 1, 3]));
        client.taken[3..].iter().for_each(|place| readers.finish(*place));
        assert_eq!(readers.progress(id), Some(progress(&[4])));
    });
}

#[test]
fn giving_back_every_record_of_a_batch_in_turn_reads_it_only_once_more() {
    for held in [1, 100] {
        with_context(|readers, cx| {
            let client = &mut Client { room: held, ..Client::default() };
            let id = readers.resume(&stream(1), &progress(&[0]), (), cx).unwrap();
            let mut reads = 0;
            let mut serve = |readers: &mut Readers<()>, client: &mut Client| {
                for (token, request) in run(readers, client, cx) {
                    if matches!(request, PartitionRequest::Read { .. }) {
                        reads += 1;
                        readers.reply(token, records(0, &["a"; 100]), cx);
                        run(readers, client, cx);
                    }
                }
            };
            serve(readers, client);
            for offset in (0..100).map(Offset) {
                let place = Place { reader: id, partition: 0, offset };
                readers.release(place);
                assert_eq!(readers.progress(id), Some(Progress(vec![offset])));
                client.room = client.taken.len() + 1;
                serve(readers, client);
                assert_eq!(client.taken.last(), Some(&place));
                readers.finish(place);
                client.room += 1;
                serve(readers, client);
            }
            assert_eq!((client.taken.len(), reads), (200, 2));
            assert_eq!(readers.progress(id), Some(progress(&[100])));
        });
    }
}

#[test]
fn a_partition_is_watched_at_the_lowest_offset_until_its_last_reader_closes() {
    with_context(|readers, cx| {
        let client = &mut Client::default();
        let ids = [(8, true), (9, false), (5, true)].map(|(end, replaces)| {
            let id = readers.open(&stream(1), Start::Next, (), cx).unwrap();
            assert_eq!(readers.progress(id), None);
            let token = run(readers, client, cx)[0].0;
            let found = Reply::Located(Ok(Some(Located { offset: Offset(end), timestamp: None })));
            assert_eq!(readers.reply(token, found, cx), Some(Notice::Placed(id)));
            let asked = run(readers, client, cx);
            assert_eq!(
                matches!(asked[..], [(_, PartitionRequest::Watch(at, _))] if at.0 == end),
                replaces
            );
            id
        });
        readers.close(ids[2], cx);
        assert!(cx.requests.is_empty());
        readers.close_all(cx);
        assert!(matches!(run(readers, client, cx)[..], [(_, PartitionRequest::Unwatch)]));
    });
}

#[test]
fn a_failed_read_is_tried_again_later_and_damage_ends_the_reader() {
    with_context(|readers, cx| {
        let client = &mut Client::default();
        let id = readers.resume(&stream(1), &progress(&[0]), (), cx).unwrap();
        let token = run(readers, client, cx)[0].0;
        assert_eq!(readers.reply(token, Reply::Read(Err(StreamError::DiskUnavailable)), cx), None);
        assert!(run(readers, client, cx).is_empty());
        cx.now.instant = readers.deadline().unwrap();
        let token = run(readers, client, cx)[0].0;
        let notice = readers.reply(token, Reply::Read(Err(StreamError::Damaged)), cx);
        assert_eq!(notice, Some(Notice::Failed(id, ReadError::Partition(0, StreamError::Damaged))));
        assert_eq!((readers.consumers().count(), readers.deadline()), (0, None));
    });
}

#[test]
fn reading_ahead_and_the_work_of_a_turn_are_bounded() {
    with_context(|readers, cx| {
        let client = &mut Client { room: 1, ..Client::default() };
        readers.resume(&stream(10_000), &progress(&[]), (), cx).unwrap();
        let asked = run(readers, client, cx);
        assert_eq!(asked.len(), AHEAD);
        let mut values = vec!["unwanted"; 10_000];
        values.push("wanted");
        readers.reply(asked[0].0, records(0, &values), cx);
        for _ in 0..2 {
            assert!(run(readers, client, cx).is_empty() && client.taken.is_empty());
        }
        assert_eq!(readers.deadline(), Some(cx.now.instant));
        cx.now.instant.0 += 1;
        run(readers, client, cx);
        assert_eq!(client.taken[0].offset, Offset(10_000));
    });
}
