//! The figures under `$SYS/broker/`, with the names and in the forms that Mosquitto gives them.

use std::fmt::{Arguments, Write};

use crate::time::Instant;

const PREFIX: &str = "$SYS/broker/";
/// The spans of the moving averages.
const MINUTES: [u8; 3] = [1, 5, 15];

macro_rules! counts {
    ($($(#[$meta:meta])* $name:ident,)*) => {
        /// Of one core, or of all together.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Counts {
            $($(#[$meta])* pub $name: u64,)*
        }

        impl Counts {
            pub(super) fn add(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counts! {
    /// Clients that have said who they are, and are still there.
    connected,
    offline_sessions,
    subscriptions,
    retained,
    queued,
    /// This and the rest count from the start.
    sockets,
    connections,
    bytes_received,
    bytes_sent,
    packets_received,
    packets_sent,
    publishes_received,
    publishes_sent,
    publishes_dropped,
}

const LOADS: usize = 9;

impl Counts {
    fn loads(&self) -> [(&'static str, u64); LOADS] {
        [
            ("sockets", self.sockets),
            ("connections", self.connections),
            ("bytes/received", self.bytes_received),
            ("bytes/sent", self.bytes_sent),
            ("messages/received", self.packets_received),
            ("messages/sent", self.packets_sent),
            ("publish/received", self.publishes_received),
            ("publish/sent", self.publishes_sent),
            ("publish/dropped", self.publishes_dropped),
        ]
    }
}

#[derive(Debug, Default)]
pub(super) struct Figures {
    started: Instant,
    last: (Instant, Counts),
    most_connected: u64,
    /// For each minute.
    averages: [[f64; MINUTES.len()]; LOADS],
    /// Each figure's topic and last value, in the order that `update` comes to them.
    published: Vec<(String, String)>,
    value: String,
}

impl Figures {
    pub fn new(started: Instant) -> Self {
        Self { started, last: (started, Counts::default()), ..Self::default() }
    }

    /// Calls `publish` with the topic and value of each figure that has changed.
    pub fn update(&mut self, counts: Counts, now: Instant, mut publish: impl FnMut(&str, &str)) {
        self.average(counts, now);
        self.most_connected = self.most_connected.max(counts.connected);
        let mut index = 0;
        let mut set = |name: Arguments<'_>, value: Arguments<'_>| {
            if index == self.published.len() {
                self.published.push((format!("{PREFIX}{name}"), String::new()));
            }
            let (topic, last) = &mut self.published[index];
            index += 1;
            self.value.clear();
            self.value.write_fmt(value).expect("a string takes any text");
            if self.value != *last {
                last.clone_from(&self.value);
                publish(topic, last);
            }
        };
        set(format_args!("version"), format_args!("tercet version {}", env!("CARGO_PKG_VERSION")));
        set(format_args!("uptime"), format_args!("{} seconds", (now - self.started).as_secs()));
        for (name, count) in [
            ("clients/connected", counts.connected),
            ("clients/active", counts.connected),
            ("clients/disconnected", counts.offline_sessions),
            ("clients/inactive", counts.offline_sessions),
            ("clients/total", counts.connected + counts.offline_sessions),
            ("clients/maximum", self.most_connected),
            ("subscriptions/count", counts.subscriptions),
            ("retained messages/count", counts.retained),
            ("store/messages/count", counts.queued + counts.retained),
            ("bytes/received", counts.bytes_received),
            ("bytes/sent", counts.bytes_sent),
            ("messages/received", counts.packets_received),
            ("messages/sent", counts.packets_sent),
            ("publish/messages/received", counts.publishes_received),
            ("publish/messages/sent", counts.publishes_sent),
            ("publish/messages/dropped", counts.publishes_dropped),
        ] {
            set(format_args!("{name}"), format_args!("{count}"));
        }
        for ((name, _), averages) in counts.loads().iter().zip(&self.averages) {
            for (minutes, average) in MINUTES.iter().zip(averages) {
                set(format_args!("load/{name}/{minutes}min"), format_args!("{average:.2}"));
            }
        }
    }

    /// Moves each average toward the rate since the last update, as a system's load average moves.
    fn average(&mut self, counts: Counts, now: Instant) {
        let elapsed = (now - self.last.0).as_secs_f64() / 60.0;
        if elapsed == 0.0 {
            return;
        }
        let changes = counts.loads().into_iter().zip(self.last.1.loads());
        for (((_, count), (_, before)), averages) in changes.zip(&mut self.averages) {
            let rate = (count - before) as f64 / elapsed;
            for (minutes, average) in MINUTES.into_iter().zip(averages) {
                *average += (rate - *average) * (1.0 - (-elapsed / f64::from(minutes)).exp());
            }
        }
        self.last = (now, counts);
    }
}
