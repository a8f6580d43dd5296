//! The ways in which a session can lose its connection.

use super::*;

#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Network,
    Restart { cores: usize },
    PowerCut { cores: usize },
}

pub const OUTAGES: [Outage; 5] = [
    Outage::Network,
    Outage::Restart { cores: 2 },
    Outage::PowerCut { cores: 3 },
    Outage::PowerCut { cores: 1 },
    Outage::PowerCut { cores: 5 },
];

impl Outage {
    /// Ends the connections of `clients` at once, and leaves the broker serving.
    pub fn strike(self, world: &mut World, clients: impl IntoIterator<Item = Mqtt>) {
        world.settings.cores = match self {
            Self::Network => return clients.into_iter().for_each(|client| client.vanish(world)),
            Self::Restart { cores } => {
                world.stop();
                cores
            }
            Self::PowerCut { cores } => {
                world.cut_power();
                cores
            }
        };
        world.start().unwrap();
    }
}

/// Runs `test` on a new broker for each version and outage.
pub fn across_each_outage(mut test: impl FnMut(&mut World, Version, Outage)) {
    for outage in OUTAGES {
        println!("with {outage:?}");
        in_each_version(|world, version| test(world, version, outage));
    }
}
