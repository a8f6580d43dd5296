//! Wills that wait for a Will Delay Interval.

use super::*;

fn device(world: &mut World, delay: u32, session_expiry: u32) -> Mqtt {
    let will =
        Will { properties: properties(&[Property::WillDelayInterval(delay)]), ..will("gone") };
    let connect = Connect { will: Some(will), ..lasting(V5, "device", session_expiry) };
    Mqtt::accepted(world, connect, false)
}

/// The will comes once, within half a second of `due` from now.
#[track_caller]
fn expect_will_after(world: &mut World, watcher: &mut Mqtt, due: Duration) {
    world.run_for(due - Duration::from_millis(500));
    watcher.expect_nothing(world);
    world.run_for(Duration::from_millis(900));
    assert_eq!(received(world, watcher), ["gone"]);
    world.run_for(seconds(1000));
    watcher.expect_nothing(world);
}

#[test]
fn a_will_waits_for_its_delay_or_the_sessions_end_whichever_is_first() {
    for (delay, session_expiry, due) in [(60, 2, 2), (5, 60, 5), (7, 7, 7)] {
        let world = &mut three_cores();
        let mut watcher = watcher(world, "wills");
        let device = device(world, delay, session_expiry);
        world.run_for(seconds(100));
        world.network.cut(device.wire);
        expect_will_after(world, &mut watcher, seconds(due));
    }
}

#[test]
fn resuming_the_session_in_time_cancels_the_will() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        let device = device(world, 60, 2);
        outage.strike(world, [device]);
        let mut watcher = watcher(world, "wills");
        world.run_for(seconds(1));
        Mqtt::accepted(world, lasting(V5, "device", 2), true).vanish(world);
        world.run_for(seconds(100));
        watcher.expect_nothing(world);
    }
}

#[test]
fn a_clean_start_ends_the_session_and_so_sends_its_will() {
    let world = &mut three_cores();
    let mut watcher = watcher(world, "wills");
    device(world, 60, 60).vanish(world);
    Mqtt::accepted(world, Connect::new(V5, "device"), false);
    assert_eq!(received(world, &mut watcher), ["gone"]);
    world.run_for(seconds(100));
    watcher.expect_nothing(world);
}

#[test]
fn a_takeover_sends_the_will_at_once_unless_it_has_a_delay_and_the_session_is_resumed() {
    for (delay, clean_start, count) in [(0, false, 1), (0, true, 1), (60, true, 1), (60, false, 0)]
    {
        println!("a delay of {delay} s, and Clean Start {clean_start}");
        let world = &mut three_cores();
        let mut watcher = watcher(world, "wills");
        let mut first = device(world, delay, 600);
        Mqtt::accepted(world, Connect { clean_start, ..lasting(V5, "device", 600) }, !clean_start);
        first.expect_close(world, Some(ReasonCode::SessionTakenOver));
        assert_eq!(watcher.take_all(world).len(), count);
        world.run_for(seconds(1000));
        watcher.expect_nothing(world);
    }
}

#[test]
fn a_will_that_waits_survives_an_outage_and_is_gone_once_it_is_sent() {
    for outage in OUTAGES {
        println!("{outage:?}");
        let world = &mut three_cores();
        device(world, 60, 6000).vanish(world);
        world.run_for(seconds(20));
        outage.strike(world, []);
        let mut watcher = Mqtt::accepted(world, lasting(V5, "watcher", 6000), false);
        watcher.subscribe(world, "wills", AtLeastOnce);
        expect_will_after(world, &mut watcher, seconds(40));

        outage.strike(world, [watcher]);
        world.run_for(seconds(100));
        Mqtt::accepted(world, Connect::new(V5, "device"), false);
        Mqtt::accepted(world, lasting(V5, "watcher", 6000), true).expect_nothing(world);
    }
}

#[test]
fn the_delayed_will_of_a_client_that_an_outage_cut_off_goes_out_if_it_stays_away() {
    for outage in OUTAGES {
        println!("{outage:?}");
        let world = &mut three_cores();
        let device = device(world, 60, 600);
        world.run_for(seconds(100));
        outage.strike(world, [device]);
        let mut watcher = watcher(world, "wills");
        expect_will_after(world, &mut watcher, seconds(60));
    }
}
