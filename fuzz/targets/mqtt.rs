//! MQTT packets of every version: what decodes must encode, and decode again as the same.
#![no_main]

use tercet::unstable::codec::mqtt::{Packet, Version};
use tercet::unstable::message::topic::{check_filter, overlap};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for version in [Version::V31, Version::V311, Version::V5] {
        let Ok(Some((packet, len))) = Packet::parse(bytes, version) else { continue };
        assert!(len <= bytes.len());
        std::hint::black_box(format!("{packet:?}"));
        if let Packet::Subscribe(subscribe) = packet {
            for filter in subscribe.filters.iter().map(|it| it.filter) {
                assert!(check_filter(filter).is_err() || overlap(filter, filter));
            }
        }
        let mut encoded = Vec::new();
        packet.encode(version, &mut encoded).expect("what was decoded can be encoded");
        assert_eq!(Packet::parse(&encoded, version), Ok(Some((packet, encoded.len()))));
    }
});
