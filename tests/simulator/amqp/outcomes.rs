//! What each way of settling does to a queue's message.

use super::*;

/// A consumer that has all of the messages, unsettled.
fn holding(world: &mut World, attach: Attach<'_>, count: u32) -> (Amqp, Handle, Vec<Received>) {
    fill(world, JOBS, 0..count);
    let (mut client, link) = attached(world, attach);
    let held = client.drain(world, link, 100);
    assert_eq!(numbers(&held), Vec::from_iter(0..count));
    assert!(held.iter().all(|one| !one.is_settled));
    (client, link, held)
}

#[test]
fn released_requeues_as_it_was_and_modified_counts_and_rejected_is_a_dead_letter() {
    on_any_cores(|world| {
        let (mut client, link, held) = holding(world, receiver(JOBS), 5);
        let rejected = Rejected::default().into();
        let outcomes =
            [RELEASED, modified(true, false), rejected, ACCEPTED, modified(false, false)];
        held.iter().zip(outcomes).for_each(|(one, state)| client.settle(world, one, state));
        let again = client.drain(world, link, 100);
        assert_eq!(counted(&again), [(0, 0), (1, 1), (4, 0)]);
        assert_eq!(again[0].message.bytes, numbered(0));
        assert_eq!(again[1].message.tail(), numbered(1));

        world.run_for(MOMENT);
        let browser = Source { distribution_mode: Some(DistributionMode::Copy), ..source("dead") };
        assert_eq!(take_all(world, browser)[0].message.bytes, numbered(2));
        let mut scratch = Vec::new();
        let properties = Map::build(&mut scratch, |map| _ = map.entry(Symbol("mq.meta"), true));
        let link = client.attach(world, Attach { properties, ..receiver("dead") }).unwrap();
        let dead = client.drain(world, link, 100);
        assert_eq!(dead[0].annotation("x-opt-dead-letter"), Some(Data::String("rejected")));
    });
}

#[test]
fn a_redelivery_changes_only_the_count_in_the_header_whoever_published() {
    on_any_cores(|world| {
        let header = Header { durable: true, priority: 7, delivery_count: 2, ..Header::default() };
        let (mut client, to) = attached(world, sender(JOBS));
        let mut message = Vec::new();
        header.encode(&mut message);
        client.send(world, to, &[message, numbered(0)].concat());
        crate::script::device::publish(world, 0, "$queue/jobs", 1..2);

        let link = client.attach(world, receiver(JOBS)).unwrap();
        let first = client.drain(world, link, 2);
        first.iter().for_each(|one| client.settle(world, one, modified(true, false)));
        let second = client.drain(world, link, 2);
        assert_eq!(Vec::from_iter(second.iter().map(Received::delivery_count)), [3, 1]);
        for (first, second) in first.iter().zip(&second) {
            let [before, after] = [first, second].map(|one| one.message.header.clone().unwrap());
            assert_eq!(
                after.value,
                Header { delivery_count: second.delivery_count(), ..before.value }
            );
            assert_eq!(
                first.message.bytes[before.range.end..],
                second.message.bytes[after.range.end..]
            );
        }
    });
}

#[test]
fn one_disposition_settles_its_whole_range_over_several_links() {
    on_any_cores(|world| {
        let (mut client, first, held) = holding(world, receiver(JOBS), 4);
        fill(world, JOBS, 4..8);
        let second = client.attach(world, receiver(JOBS)).unwrap();
        let more = client.drain(world, second, 100);
        client.write(world, settlement(held[2].id, Some(more[1].id), Some(ACCEPTED)));
        // These begin before the wrap of ids, and end far beyond the last delivery.
        client.write(world, settlement(Serial(u32::MAX - 9), Some(held[0].id), Some(ACCEPTED)));
        client.write(world, settlement(more[3].id, Some(Serial(1 << 30)), Some(ACCEPTED)));
        client.write(world, settlement(held[0].id, None, Some(RELEASED)));
        for link in [first, second] {
            assert_eq!(client.detach(world, link, true), None);
        }
        assert_eq!(numbers(&take_all(world, source(JOBS))), [1, 6]);
    });
}

#[test]
fn a_range_that_runs_backward_ends_the_session_and_settles_nothing() {
    on_any_cores(|world| {
        let (mut client, _, held) = holding(world, receiver(JOBS), 3);
        client.write(world, settlement(held[2].id, Some(held[0].id), Some(ACCEPTED)));
        let error = client.take(world, |frame| match frame {
            Performative::End(end) => end.error,
            _ => None,
        });
        assert_eq!(error.condition, Condition::InvalidField);
        assert_eq!(numbers(&take_all(world, source(JOBS))), [0, 1, 2]);
    });
}

#[test]
fn what_is_unsettled_goes_back_however_its_link_ends() {
    let ends: [fn(&mut World, &mut Amqp, Handle); 5] = [
        |world, client, link| assert_eq!(client.detach(world, link, true), None),
        |world, client, link| assert_eq!(client.detach(world, link, false), None),
        |world, client, _| client.write(world, End::default()),
        |world, client, _| client.write(world, Close::default()),
        |world, client, _| world.network.cut(client.wire),
    ];
    on_any_cores(|world| {
        for end in ends {
            let (mut client, link, held) = holding(world, receiver(JOBS), 3);
            client.settle(world, &held[1], ACCEPTED);
            world.run_for(MOMENT);
            end(world, &mut client, link);
            assert_eq!(counted(&take_all(world, source(JOBS))), [(0, 1), (2, 1)]);
        }
    });
}

#[test]
fn the_default_outcome_is_for_what_is_settled_with_none_or_left_unsettled() {
    on_any_cores(|world| {
        for (default_outcome, left) in [
            (None, &[(0, 1), (1, 1)][..]),
            (Some(RELEASED), &[(0, 0), (1, 0)]),
            (Some(ACCEPTED), &[]),
        ] {
            let attach = receiver_of(Source { default_outcome, ..source(JOBS) });
            let (mut client, link, held) = holding(world, attach, 2);
            let stated = client.answer.source.unwrap().default_outcome;
            assert_eq!(stated, default_outcome.or(Some(modified(true, false))));
            client.write(world, settlement(held[0].id, None, None));
            client.detach(world, link, true);
            assert_eq!(counted(&take_all(world, source(JOBS))), left);
        }
    });
}

#[test]
fn a_message_that_is_undeliverable_here_or_too_large_waits_for_another_link() {
    on_any_cores(|world| {
        assert!(send(world, JOBS, &[b'0'; 200]));
        fill(world, JOBS, 1..3);
        let (mut client, link) =
            attached(world, Attach { max_message_size: Some(100), ..receiver(JOBS) });
        let held = client.drain(world, link, 2);
        assert_eq!(numbers(&held), [1, 2]);
        client.settle(world, &held[0], modified(true, true));
        assert_eq!(numbers(&client.drain(world, link, 10)), NOTHING);
        assert_eq!(counted(&take_all(world, source(JOBS))), [(0, 0), (1, 1)]);
    });
}

#[test]
fn in_mode_second_the_broker_settles_each_outcome() {
    on_any_cores(|world| {
        let second = Attach { rcv_settle_mode: ReceiverSettleMode::Second, ..receiver(JOBS) };
        let (mut client, link, held) = holding(world, second, 3);
        assert_eq!(client.answer.rcv_settle_mode, ReceiverSettleMode::Second);
        let unfinished = Some(tercet::unstable::codec::amqp::Received::default().into());
        client.write(
            world,
            Disposition { settled: false, ..settlement(held[2].id, None, unfinished) },
        );
        let outcome = settlement(held[0].id, Some(held[1].id), Some(ACCEPTED));
        client.write(world, Disposition { settled: false, ..outcome });
        assert_eq!(client.disposition(world), Disposition { role: Role::Sender, ..outcome });
        client.detach(world, link, true);
        assert_eq!(numbers(&take_all(world, source(JOBS))), [2]);
    });
}

#[test]
fn a_settled_receiver_removes_what_it_is_sent_and_no_more() {
    on_any_cores(|world| {
        fill(world, JOBS, 0..4);
        let settled = Attach { snd_settle_mode: SenderSettleMode::Settled, ..receiver(JOBS) };
        let (mut client, link) = attached(world, settled);
        assert!(client.drain(world, link, 2).iter().all(|one| one.is_settled));
        world.network.cut(client.wire);
        assert_eq!(counted(&take_all(world, source(JOBS))), [(2, 0), (3, 0)]);
    });
}

#[test]
fn a_browser_reads_what_matches_and_removes_nothing() {
    on_any_cores(|world| {
        fill(world, JOBS, 0..6);
        let browser = Source { distribution_mode: Some(DistributionMode::Copy), ..source(JOBS) };
        assert_eq!(
            numbers(&take_all(world, Source { filter: selector("n > 3"), ..browser })),
            [4, 5]
        );

        let unsettled =
            Attach { snd_settle_mode: SenderSettleMode::Unsettled, ..receiver_of(browser) };
        let (mut client, link) = attached(world, unsettled);
        assert_eq!(client.answer.source.unwrap().distribution_mode, Some(DistributionMode::Copy));
        let seen = [4, 4, 4].map(|credit| client.drain(world, link, credit));
        assert_eq!(seen.each_ref().map(|page| numbers(page)), [&[0, 1, 2, 3][..], &[4, 5], &[]]);
        client.settle(world, &seen[0][0], ACCEPTED);
        client.detach(world, link, true);
        assert_eq!(counted(&take_all(world, source(JOBS))), Vec::from_iter((0..6).map(|n| (n, 0))));
    });
}

#[test]
fn a_selector_leaves_the_rest_of_a_queue_to_others() {
    on_any_cores(|world| {
        fill(world, JOBS, 0..6);
        let even = Source { filter: selector("n / 2 * 2 = n AND JMSType IS NULL"), ..source(JOBS) };
        assert_eq!(numbers(&take_all(world, even)), [0, 2, 4]);
        assert_eq!(numbers(&take_all(world, source(JOBS))), [1, 3, 5]);
    });
}

#[test]
fn the_timeout_takes_back_a_message_that_a_shut_window_never_let_out() {
    on_any_cores(|world| {
        let timeout = std::time::Duration::from_secs(5);
        let ack_timeout = Some(timeout);
        world.create_queue("timed", QueueSpec { ack_timeout, ..QueueSpec::default() });
        fill(world, "/queues/timed", 0..1);
        let mut stuck = Amqp::connect_with(world, Open::default(), 0);
        let link = stuck.attach(world, receiver("/queues/timed")).unwrap();
        stuck.grant(world, link, 1);
        assert!(take_all(world, source("/queues/timed")).is_empty());
        world.run_for(timeout);
        assert_eq!(counted(&take_all(world, source("/queues/timed"))), [(0, 1)]);
        stuck.expect_nothing(world);
    });
}
