//! Subscriptions to topics, with the links and names that Qpid JMS uses for them.

use super::*;

const SHARED: Symbols<'_> = Symbols::new(&["topic", "shared"]);
const GLOBAL: Symbols<'_> = Symbols::new(&["topic", "shared", "global"]);

fn durable(address: &str) -> Source<'_> {
    Source {
        durable: Durability::UnsettledState,
        expiry_policy: ExpiryPolicy::Never,
        ..source(address)
    }
}

fn named<'a>(name: &'a str, source: Source<'a>) -> Attach<'a> {
    Attach { name, ..receiver_of(source) }
}

fn look_up(name: &str) -> Attach<'_> {
    Attach { name, role: Role::Receiver, ..Attach::default() }
}

#[test]
fn a_selector_and_no_local_choose_among_a_topics_messages() {
    on_any_cores(|world| {
        let mut client = Amqp::connect(world, "own");
        let links = [
            named("a", Source { filter: selector("n >= 1"), ..source("t") }),
            named("b", Source { filter: selector("n >= 1"), ..durable("t") }),
            named("c", Source { filter: no_local(), ..source("t") }),
            named("d", Source { filter: no_local(), ..durable("t") }),
        ]
        .map(|attach| client.attach(world, attach).unwrap());
        fill(world, "t", 0..2);
        let to = client.attach(world, sender("t")).unwrap();
        world.run_for(MOMENT);
        client.send(world, to, &numbered(2));
        let received = links.map(|link| numbers(&client.drain(world, link, 10)));
        assert_eq!(received, [[1, 2], [1, 2], [0, 1], [0, 1]]);
    });
}

#[test]
fn a_durable_subscription_keeps_its_messages_through_a_power_cut_until_its_link_is_closed() {
    on_any_cores(|world| {
        let subscription =
            named("news/eu", Source { filter: selector("n <> 1"), ..durable("t/#") });
        let (mut client, link) = attached(world, subscription);
        let stated = client.answer.source.unwrap();
        assert_eq!(
            (stated.durable, stated.expiry_policy),
            (Durability::UnsettledState, ExpiryPolicy::Never)
        );
        assert_eq!(refusal(world, subscription), Condition::ResourceLocked);
        assert_eq!(client.detach(world, link, false), None);
        fill(world, "t/a", 0..3);
        world.cut_power();
        world.start().unwrap();

        let mut stranger = Amqp::connect(world, "stranger");
        assert_eq!(stranger.attach(world, look_up("news/eu")), Err(Condition::NotFound));
        assert_eq!(
            stranger.attach(world, receiver("/queues/durable/client/news%252Feu")),
            Err(Condition::NotFound)
        );
        let (mut client, link) = attached(world, look_up("news/eu"));
        let recalled = client.answer.source.unwrap();
        assert_eq!(recalled.address, Some("/topics/t/#"));
        assert_eq!(
            recalled.filters().find(Filter::is_selector).unwrap().value.as_str(),
            Some("n <> 1")
        );
        assert_eq!(numbers(&client.drain(world, link, 10)), [0, 2]);
        assert_eq!(client.detach(world, link, true), None);

        world.cut_power();
        world.start().unwrap();
        assert_eq!(refusal(world, look_up("news/eu")), Condition::NotFound);
    });
}

#[test]
fn a_durable_subscription_starts_anew_if_its_topic_or_selector_changes() {
    on_any_cores(|world| {
        take_all(world, durable("t"));
        fill(world, "t", 0..1);
        assert_eq!(numbers(&take_all(world, durable("t"))), [0]);
        for changed in [Source { filter: selector("n > 0"), ..durable("t") }, durable("+")] {
            fill(world, "t", 1..2);
            assert_eq!(numbers(&take_all(world, changed)), NOTHING);
        }
    });
}

#[test]
fn a_shared_subscription_is_its_clients_own_unless_it_is_global() {
    on_any_cores(|world| {
        let mut members = [
            ("a", "s|global-volatile1", GLOBAL),
            ("b", "s|global-volatile1", GLOBAL),
            ("a", "s|volatile1", SHARED),
            ("a", "s|volatile2", SHARED),
            ("b", "s|volatile1", SHARED),
        ]
        .map(|(id, name, capabilities)| {
            let mut client = Amqp::connect(world, id);
            let link =
                client.attach(world, named(name, Source { capabilities, ..source("t") })).unwrap();
            assert!(client.answer.source.unwrap().capabilities.iter().eq(capabilities.iter()));
            (client, link)
        });
        fill(world, "t", 0..3);
        world.run_for(MOMENT);
        let received =
            members.each_mut().map(|(client, link)| numbers(&client.drain(world, *link, 2)));
        assert_eq!(received, [&[0, 1][..], &[2], &[0, 1], &[2], &[0, 1]]);

        let again = |address| {
            named("s|global-volatile2", Source { capabilities: GLOBAL, ..source(address) })
        };
        assert_eq!(refusal(world, again("other")), Condition::ResourceLocked);
        for (client, link) in &mut members[..2] {
            assert_eq!(client.detach(world, *link, true), None);
        }
        fill(world, "t", 3..4);
        let (mut client, link) = attached(world, again("t"));
        assert_eq!(numbers(&client.drain(world, link, 10)), NOTHING);
    });
}

#[test]
fn a_shared_durable_subscription_cannot_be_removed_while_it_has_a_consumer() {
    on_any_cores(|world| {
        let subscription = Source { capabilities: GLOBAL, ..durable("t") };
        let (mut first, link) = attached(world, named("s|global2", subscription));
        fill(world, "t", 0..1);
        let hints = Symbols::new(&["shared", "global"]);
        let unsubscribe = Attach { desired_capabilities: hints, ..look_up("s|global") };
        let mut other = Amqp::connect(world, "other");
        let found = other.attach(world, unsubscribe).unwrap();
        assert_eq!(other.detach(world, found, true), Some(Condition::ResourceLocked));
        assert_eq!(numbers(&first.drain(world, link, 10)), [0]);

        first.detach(world, link, false);
        let found = other.attach(world, unsubscribe).unwrap();
        assert_eq!(other.detach(world, found, true), None);
        assert_eq!(other.attach(world, unsubscribe), Err(Condition::NotFound));
    });
}
