//! Which topics a filter matches, among live messages and among retained ones.

use super::*;

const TOPICS: [&str; 17] = [
    "a",
    "A",
    "a/",
    "/a",
    "/",
    "a/b",
    "a//b",
    "a/b/c",
    "a/$b",
    "a b",
    " a",
    "$x",
    "$x/b",
    "\u{e9}",
    "e\u{301}",
    "\u{feff}a",
    "\u{1f600}",
];

const MATCHES: [(&str, &[&str]); 21] = [
    ("a", &["a"]),
    ("A", &["A"]),
    ("a/", &["a/"]),
    ("/a", &["/a"]),
    ("a//b", &["a//b"]),
    ("a/#", &["a", "a/", "a/b", "a//b", "a/b/c", "a/$b"]),
    ("a/+", &["a/", "a/b", "a/$b"]),
    ("a/+/b", &["a//b"]),
    ("a/+/#", &["a/", "a/b", "a//b", "a/b/c", "a/$b"]),
    ("/+", &["/a", "/"]),
    ("/#", &["/a", "/"]),
    ("+/b", &["a/b"]),
    ("+/+", &["a/", "/a", "/", "a/b", "a/$b"]),
    ("+", &["a", "A", "a b", " a", "\u{e9}", "e\u{301}", "\u{feff}a", "\u{1f600}"]),
    (
        "#",
        &[
            "a",
            "A",
            "a/",
            "/a",
            "/",
            "a/b",
            "a//b",
            "a/b/c",
            "a/$b",
            "a b",
            " a",
            "\u{e9}",
            "e\u{301}",
            "\u{feff}a",
            "\u{1f600}",
        ],
    ),
    ("$x/#", &["$x", "$x/b"]),
    ("$x/+", &["$x/b"]),
    ("\u{e9}", &["\u{e9}"]),
    ("e\u{301}", &["e\u{301}"]),
    ("\u{feff}a", &["\u{feff}a"]),
    ("b", &[]),
];

#[track_caller]
fn expect_topics(world: &mut World, client: &mut Mqtt, filter: &str, expected: &[&str]) {
    let mut topics: Vec<_> = client.take_all(world).iter().map(|message| message.topic).collect();
    let mut expected = expected.to_vec();
    topics.sort();
    expected.sort();
    assert_eq!(topics, expected, "for {filter:?}");
}

#[test]
fn a_filter_matches_level_by_level_and_byte_for_byte() {
    in_each_version(|world, version| {
        let mut clients: Vec<_> = (0..)
            .zip(MATCHES)
            .map(|(number, (filter, _))| {
                let mut client = Mqtt::speaking(world, version, number % 3, &format!("s{number}-"));
                client.subscribe(world, filter, AtMostOnce);
                client
            })
            .collect();
        let mut publisher = Mqtt::speaking(world, version, 2, "p");
        for topic in TOPICS {
            publisher
                .hand_over(world, Publish { retain: true, ..message(topic, "x", AtLeastOnce) });
        }
        for (client, (filter, expected)) in clients.iter_mut().zip(MATCHES) {
            expect_topics(world, client, filter, expected);
            client.subscribe(world, filter, AtMostOnce);
            expect_topics(world, client, filter, expected);
        }
    });
}

#[test]
fn the_longest_topic_is_delivered() {
    in_each_version(|world, version| {
        let topic = "t".repeat(65_535);
        let mut client = Mqtt::speaking(world, version, 1, "s");
        client.subscribe(world, &topic, AtLeastOnce);
        Mqtt::speaking(world, version, 2, "p").hand_over(world, message(&topic, "", AtLeastOnce));
        expect_topics(world, &mut client, "the longest", &[&topic]);
    });
}

#[test]
fn a_leading_wildcard_does_not_match_the_brokers_own_topics() {
    let world = &mut three_cores();
    let (mut all, mut asked) = (Mqtt::on(world, 1, "all"), Mqtt::on(world, 1, "asked"));
    ["#", "+/#", "+/broker/uptime"]
        .into_iter()
        .for_each(|filter| all.subscribe(world, filter, AtMostOnce));
    asked.subscribe(world, "$SYS/broker/uptime", AtMostOnce);
    world.run_for(seconds(60));
    assert_eq!(asked.message(world).topic, "$SYS/broker/uptime");
    all.expect_nothing(world);
}
