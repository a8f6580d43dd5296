//! Creating, peeking at, purging and deleting a queue.

use tercet::unstable::engine::{QueueError, QueueReply, QueueRequest};

use super::*;

const DELETE: QueueRequest = QueueRequest::Delete { if_unused: false };

fn removed(world: &mut World, request: QueueRequest) -> usize {
    match world.ask_queue("jobs", request) {
        Ok(QueueReply::Removed(count)) => count,
        other => panic!("a removal was answered with {other:?}"),
    }
}

#[test]
fn once_a_queue_is_created_a_publish_on_any_core_finds_it_and_a_power_cut_leaves_it() {
    let world = &mut World::started(world::settings(3));
    let mut publishers = [0, 1, 2].map(|core| Mqtt::on(world, core, "p"));
    for round in 0..10 {
        let name = format!("q{round}");
        world.create_queue(&name, filtered(&format!("{name}/+")));
        for topic in [format!("{name}/x"), format!("$queue/{name}")] {
            publishers
                .iter_mut()
                .for_each(|client| client.publish(world, &topic, b"", AtLeastOnce));
        }
        for client in [0, 0, 1, 1, 2, 2] {
            assert_eq!(publishers[client].outcome(world), ReasonCode::Success);
        }
        assert_eq!(world.peek(&name).len(), 6);
    }
    world.create_queue("last", QueueSpec::default());
    restart(world, 1);
    assert_eq!(world.peek("last"), []);
}

#[test]
fn a_bad_or_second_definition_is_refused_and_so_is_one_queue_too_many() {
    let mut settings = world::settings(2);
    settings.limits.queues = 2;
    let world = &mut World::started(settings);
    let mut create = |name, spec| world.ask_queue(name, QueueRequest::Create(spec)).err();
    for name in ["", "a/b", "..", "é"] {
        assert_eq!(create(name, QueueSpec::default()), Some(QueueError::BadName));
    }
    assert!(matches!(create("q", filtered("a/#/b")), Some(QueueError::BadFilter(_))));
    for spec in [
        filtered("$queue/other"),
        QueueSpec { dead_letter: Some("q".into()), ..QueueSpec::default() },
        QueueSpec { ack_timeout: Some(Duration::MAX), ..QueueSpec::default() },
        QueueSpec { max_bytes: Some(0), ..QueueSpec::default() },
    ] {
        assert!(matches!(create("q", spec), Some(QueueError::BadSetting(_))));
    }
    let results = ["a", "a", "b", "c"].map(|name| create(name, QueueSpec::default()));
    assert_eq!(results, [None, Some(QueueError::Exists), None, Some(QueueError::TooManyQueues)]);
}

#[test]
fn a_purge_removes_what_waits_for_good_and_leaves_what_a_consumer_has() {
    let world = &mut with_queue(QueueSpec::default());
    fill(world, 0..1500);
    worker(world, 1, 1).message(world);
    assert_eq!(world.peek("jobs").len(), 1000);
    assert_eq!(removed(world, QueueRequest::Purge), 1499);
    restart(world, 3);
    assert_eq!(drain(world), [0]);
}

#[test]
fn a_deleted_queue_ends_its_consumers_and_one_of_the_same_name_begins_empty() {
    let world = &mut with_queue(QueueSpec { max_bytes: Some(1070), ..QueueSpec::default() });
    fill(world, 0..1);
    let mut device = Mqtt::accepted(world, lasting(V5, "device", 600), false);
    device.subscribe(world, JOBS, AtLeastOnce);
    device.message(world);
    assert_eq!(removed(world, DELETE), 1);
    device.expect_close(world, Some(ReasonCode::AdministrativeAction));
    assert_eq!(world.ask_queue("jobs", DELETE).err(), Some(QueueError::NoSuchQueue));
    world.create_queue("jobs", QueueSpec::default());
    fill(world, 1..2);
    restart(world, 2);
    Mqtt::accepted(world, lasting(V5, "device", 600), true).expect_nothing(world);
    assert_eq!(drain(world), [1]);
    world.run_for(MOMENT);
    assert_eq!(world.status().iter().map(|core| core.queued).sum::<usize>(), 0);
}
