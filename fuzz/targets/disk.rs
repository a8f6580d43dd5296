//! The files on disk: the manifest, the journal, segments, queued messages, and a client's session.
//! In a fuzzing build every checksum of the log is zero, so what lies behind one is reached.
#![no_main]

use bytes::Bytes;
use tercet::unstable::batch::batches;
use tercet::unstable::log::commit::{Commit, Entry};
use tercet::unstable::log::extent::Extent;
use tercet::unstable::log::{FileName, Image, LaneReader, LogId, Manifest, SegmentId};
use tercet::unstable::message::Message;

fn read_journal(bytes: &Bytes) -> Option<()> {
    Commit::newer_version(bytes);
    let first = Commit::decode(bytes)?.header;
    let (salt, generation) = (first.salt, first.file.generation);
    let manifest = Manifest { cluster: 0, run: 0, salt, generation, lanes: first.lanes };
    let mut lane = LaneReader::new(&manifest, first.file.lane, [FileName::Journal(first.file)]);
    lane.read(bytes).ok()?;
    lane.wanted().ok();
    let mut image = Image::default();
    lane.commits()
        .for_each(|commit| commit.entries().for_each(|entry| image.apply(entry, &commit.body)));
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let bytes = Bytes::copy_from_slice(input);
    if let Ok(manifest) = Manifest::decode(&bytes) {
        assert_eq!(Manifest::decode(&manifest.encode()), Ok(manifest));
    }
    read_journal(&bytes);
    Entry::likely_lens(&bytes).for_each(drop);
    let segment = SegmentId { log: LogId { family: 0, index: 0 }, generation: 0, serial: 0 };
    if let Ok(extent) = Extent::decode(&bytes, segment, 0) {
        assert_eq!(Extent::declared_len(&bytes), Some(extent.len_on_disk()));
        for batch in batches(&extent.batches).map_while(Result::ok) {
            batch
                .records(&mut Vec::new(), 1 << 20)
                .map(|all| all.map_while(Result::ok).count())
                .ok();
        }
    }
    if let Some(message) = Message::unpack(&bytes) {
        assert_eq!(
            Message::unpack(&message.packed().into()).map(|it| it.packed()),
            Some(message.packed())
        );
    }
    tercet::client::read_session_file(&bytes);
});
