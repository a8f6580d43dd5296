//! What goes wrong in a seed, and how the broker is started again after it.

use std::time::Duration;

use tercet::unstable::engine::Request;
use tercet::unstable::engine::stream::Edit;
use tercet::unstable::log::{FileName, StorageError};
use tercet::unstable::mesh::Core;
use tercet::unstable::shard::Command;

use super::{AUDIT, LAZY, MOST_CORES, Run, SCRATCH};
use crate::world::{self, World};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    CutPower,
    Kill,
    Stop,
    CutConnection,
    StickRing,
    StallClient,
    JumpClock,
    FillDisk,
    FailDisk,
    Pause,
    Rot,
    Administer,
}

impl Fault {
    /// The kinds that one seed uses. A kind that stands twice comes more often.
    pub fn choose(random: &mut fastrand::Rng) -> Vec<Self> {
        use Fault::*;
        let all = [
            CutPower,
            CutPower,
            Kill,
            Stop,
            CutConnection,
            StickRing,
            StallClient,
            JumpClock,
            FillDisk,
            FailDisk,
            Pause,
            Pause,
            Administer,
            Administer,
        ];
        let mut faults: Vec<_> = all.into_iter().filter(|_| random.u8(..3) > 0).collect();
        faults.extend((random.u8(..8) == 0).then_some(Rot));
        faults
    }

    pub fn is_of_the_disk(self) -> bool {
        matches!(self, Self::FillDisk | Self::FailDisk | Self::Rot)
    }
}

impl Run {
    pub(super) fn heal_disk_if_due(&mut self) {
        if self.world.now().instant >= self.disk_heals_at {
            (self.world.disk.is_filled, self.world.disk.failure_rate) = (false, 0.0);
        }
    }

    /// Starts the broker if it is off, perhaps on other cores, and perhaps crashing it meanwhile.
    pub(super) fn ensure_serving(&mut self) {
        while !self.world.is_on() {
            if self.world.random.bool() {
                self.world.settings.cores = self.world.random.usize(1..=MOST_CORES);
            }
            if self.is_sending && self.world.random.u8(..3) == 0 {
                self.world.boot();
                let stop_at = self.world.disk.operations
                    + self.world.random.u64(..15 * self.world.settings.cores as u64 + 15);
                let is_over = |world: &mut World| world.is_serving() || world.failure().is_some();
                self.world.run_until("recovery", |world| {
                    world.disk.operations >= stop_at || is_over(world)
                });
                let fault = *self.world.random.choice(&[Fault::CutPower, Fault::Kill]).unwrap();
                self.count("crashes in recovery", usize::from(!self.world.is_serving()));
                self.crash(fault);
                continue;
            }
            match self.world.start() {
                Ok(()) => self.count("starts", 1),
                Err(StorageError::Io { .. })
                    if self.world.disk.is_filled || self.world.disk.failure_rate > 0.0 =>
                {
                    self.world.run_for(Duration::from_millis(100));
                    self.heal_disk_if_due();
                }
                Err(error) => panic!("the directory does not open: {error}"),
            }
        }
    }

    pub(super) fn crash(&mut self, fault: Fault) {
        match fault {
            Fault::CutPower => self.world.cut_power(),
            _ => self.world.kill(),
        }
        self.history.crashes.push(self.world.now().instant);
        self.history.excuse_unread(LAZY);
    }

    pub(super) fn inject(&mut self) {
        let (now, random) = (self.world.now().instant, &mut self.world.random);
        let Some(&fault) = random.choice(&self.faults) else { return };
        let (brief, long) = (
            Duration::from_micros(random.u64(..20_000)),
            Duration::from_millis(random.u64(..1500)),
        );
        let [from, to] = [(); 2].map(|()| Core(random.usize(..self.world.settings.cores) as u8));
        let is_disk_sound = now >= self.disk_heals_at;
        match fault {
            Fault::CutPower | Fault::Kill => self.crash(fault),
            Fault::Stop if is_disk_sound => self.stop(),
            Fault::Stop => {}
            Fault::CutConnection => self.world.network.cut_any(),
            Fault::StickRing => self.world.stick_ring(from, to, brief),
            Fault::StallClient => {
                let index = random.usize(..self.clients.len());
                self.clients[index].asleep_until = now + brief * 5;
            }
            Fault::JumpClock => {
                let millis = random.i64(-100_000_000..100_000_000) >> random.u32(..20);
                self.world.jump_wall_clock(millis);
            }
            Fault::FillDisk => {
                (self.world.disk.is_filled, self.disk_heals_at) = (true, now + brief)
            }
            Fault::FailDisk => {
                (self.world.disk.failure_rate, self.disk_heals_at) =
                    (random.f64() / 3.0, now + brief)
            }
            // Long enough for retries, sweeps and compaction to begin among the next messages.
            Fault::Pause => self.world.run_for(long),
            Fault::Rot => self.rot(),
            Fault::Administer => self.administer(),
        }
    }

    /// A clean stop loses nothing, even where the acknowledgement came first and the power then goes.
    fn stop(&mut self) {
        self.world.stop();
        if self.world.random.bool() {
            self.world.cut_power();
        }
    }

    fn rot(&mut self) {
        let is_segment =
            |(file, len): &(FileName, u64)| matches!(file, FileName::Segment(_)) && *len > 0;
        let segments: Vec<_> = self.world.disk.files().filter(is_segment).collect();
        let Some(&(file, len)) = self.world.random.choice(&segments) else { return };
        let (at, bit) = (self.world.random.usize(..len as usize), self.world.random.u8(..8));
        self.world.disk.edit(file, |bytes| bytes[at] ^= 1 << bit);
        self.history.has_rot = true;
    }

    /// Grows the stream that collects from all the others, or creates or deletes another like it.
    /// Nothing waits for the answer, so any other fault may come in the middle.
    fn administer(&mut self) {
        let streams = self.world.ask(Core(0), Command::ListStreams);
        let named = |name| streams.iter().find(|stream| stream.name() == name);
        let request = match (self.world.random.bool(), named(SCRATCH), named(AUDIT).unwrap()) {
            (true, _, audit) => audit.change(Edit::Grow(audit.definition.partitions + 1), false),
            (false, Some(scratch), _) => scratch.change(Edit::Delete, false),
            (false, None, _) => {
                let configs = [("mq.filters", "live/#"), ("segment.bytes", "8000")];
                Request::CreateStream(world::new_stream(SCRATCH, 2, &configs).into())
            }
        };
        self.world.send(Core(0), |answer| Command::Ask(request, answer));
    }
}
