//! One core's loop: gather what is ready, run the shard's turn, submit what it asked for, sleep.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use core_affinity::CoreId;
use crossbeam::channel::Receiver;
use io_uring::types::Fd;
use io_uring::{cqueue, opcode};

use super::background::{self, Background};
use super::clock::Clock;
use super::doorbell::Doorbell;
use super::files::Files;
use super::kernel::{Allowance, cpu_set};
use super::ring::{Ring, Tag};
use super::sockets::{Sockets, Started, take_stream};
use super::waiting::{CROWD, Gathering, Waiting};
use super::{Checker, Control, DataDirectory, Gate, Service, StartError};
use crate::auth::LoginError;
use crate::log::{Priority, Submission};
use crate::mesh::{Core, Port};
use crate::shard::{Applicant, Command, Envelope, Phase, Settings, Shard};
use crate::time::{Instant, earliest};

/// How soon a full ring is tried again. Its reader is awake, but does not say when it has room.
const RING_RETRY: Duration = Duration::from_micros(100);
/// A send that nothing awaits does not end a sleep, so this is how late it may be found that its
/// socket was full.
const SEND_RETRY: Duration = Duration::from_millis(50);
/// How long a stop waits for a disk that does not answer.
const STOP_WITHIN: Duration = Duration::from_secs(10);

/// What all the threads of a broker have in common.
pub(super) struct Shared {
    pub settings: Settings,
    pub waiting: Waiting,
    pub directory: Arc<DataDirectory>,
    pub allowance: Allowance,
    pub cpus: Vec<CoreId>,
    pub doorbells: Arc<[Doorbell]>,
    pub clock: Clock,
    pub gate: Gate,
    pub checker: Checker,
}

/// What one thread has to itself.
pub(super) struct Own {
    pub core: Core,
    pub port: Port<Envelope>,
    pub commands: Receiver<Command>,
    pub control: Control,
    pub listeners: Vec<Service>,
}

struct Driver<'a> {
    shared: &'a Shared,
    core: Core,
    port: Port<Envelope>,
    commands: Receiver<Command>,
    control: Control,
    /// Those whose passwords there was no room to check.
    turned_away: Vec<Applicant>,
    ring: Ring,
    shard: Shard,
    sockets: Sockets,
    files: Files,
    background: Option<Background>,
    gathering: Gathering,
    /// What the read of the doorbell writes to.
    rings_heard: Box<u64>,
}

/// Runs the shard on this thread until it stops. `ready` is called once it serves.
pub(super) fn run(shared: &Shared, own: Own, ready: impl FnOnce()) -> Result<(), StartError> {
    let Own { core, port, commands, control, listeners } = own;
    let allowance = &shared.allowance;
    let ring = Ring::new(allowance).map_err(|error| allowance.explain(error))?;
    let sockets = Sockets::new(&ring, listeners, allowance.socket_limit, shared.gate.clone())
        .map_err(|error| allowance.explain(error))?;
    let executor = allowance.has_executor.then(background::executor).and_then(|made| {
        made.inspect_err(|error| tracing::warn!("background I/O shares the shard's ring: {error}"))
            .ok()
    });
    // Pinned last, so that the executor's helper thread and the kernel's workers are not.
    if !shared.cpus.is_empty() {
        ring.submitter().register_iowq_aff(&cpu_set(&shared.cpus)).ok();
        core_affinity::set_for_current(shared.cpus[core.index() % shared.cpus.len()]);
    }
    let mut driver = Driver {
        shared,
        core,
        port,
        commands,
        control,
        turned_away: Vec::new(),
        ring,
        shard: Shard::new(core, shared.settings.clone()),
        sockets,
        files: Files::new(shared.directory.clone(), allowance.open_files),
        background: None,
        gathering: Gathering::new(shared.waiting.gather_time),
        rings_heard: Box::new(0),
    };
    match executor {
        Some(executor) => executor.run(async move {
            driver.background = Some(
                Background::new(&mut driver.ring).map_err(StartError::kernel("make an eventfd"))?,
            );
            let result = driver.serve(ready).await;
            // Nothing may touch the directory once its lock is released.
            if let Some(background) = driver.background.take() {
                background.finish().await;
            }
            result
        }),
        None => match std::pin::pin!(driver.serve(ready))
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(result) => result,
            Poll::Pending => unreachable!("only background work is awaited"),
        },
    }
}

impl Driver<'_> {
    async fn serve(&mut self, ready: impl FnOnce()) -> Result<(), StartError> {
        let (mut ready, mut stop_by, mut completions) = (Some(ready), None, Vec::new());
        self.listen_to_doorbell();
        loop {
            let now = self.shared.clock.now();
            self.shard.begin_turn(now);
            self.ring.take_completions(&mut completions);
            completions.iter().for_each(|completion| self.complete(completion, now.instant));
            let is_receive = |it: &&cqueue::Entry| matches!(Tag::of(it), Tag::Receive(_));
            self.gathering.begin_turn(completions.iter().filter(is_receive).count(), now.instant);
            self.take_mail();
            self.shard.end_turn();
            let mut deadline = self.dispatch(now.instant);

            match self.shard.phase() {
                Phase::Starting => {}
                Phase::Serving => {
                    ready.take().into_iter().for_each(|ready| ready());
                    if self.shard.server().is_some_and(|server| server.is_accepting) {
                        let again = self.sockets.accept(&mut self.ring, now.instant);
                        deadline = earliest(deadline, again);
                    }
                }
                Phase::Stopping
                    if *stop_by.get_or_insert(now.instant + STOP_WITHIN) > now.instant =>
                {
                    deadline = earliest(deadline, stop_by);
                }
                Phase::Stopping => return Err(StartError::Unsynced(self.core.0)),
                Phase::Stopped => return Ok(()),
                Phase::Failed(error) => {
                    return Err(StartError::Storage {
                        path: self.shared.directory.path().into(),
                        source: error.clone(),
                    });
                }
            }
            self.wait(earliest(deadline, self.shard.deadline()), now.instant).await;
        }
    }

    fn complete(&mut self, completion: &cqueue::Entry, now: Instant) {
        match (Tag::of(completion), self.shard.server()) {
            (Tag::Receive(id), Some(server)) => self.sockets.received(id, completion, server),
            (Tag::Send(key), Some(server)) => {
                self.sockets.sent(key, completion, &mut self.ring, server)
            }
            (Tag::Accept(listener), Some(server)) => {
                self.sockets.accepted(listener, completion, server, now)
            }
            (Tag::File(key), _) => self.files.completed(key, completion, &mut self.ring),
            (Tag::Doorbell, _) => self.listen_to_doorbell(),
            _ => {}
        }
    }

    fn doorbell(&self) -> &Doorbell {
        &self.shared.doorbells[self.core.index()]
    }

    fn listen_to_doorbell(&mut self) {
        let read =
            opcode::Read::new(Fd(self.doorbell().fd()), (&raw mut *self.rings_heard).cast(), 8);
        // SAFETY: the box is not freed before `drop` has cancelled the read.
        unsafe { self.ring.push(read.build(), Tag::Doorbell) };
    }

    /// Hands the shard what has come other than through the ring.
    fn take_mail(&mut self) {
        while let Some((id, result)) =
            self.files.finished.pop_front().or_else(|| self.background.as_mut()?.poll())
        {
            self.shard.file_done(id, result);
        }
        for from in Core::all(self.shared.settings.cores) {
            self.port.receive(from).for_each(|envelope| self.shard.receive(from, envelope));
        }
        for applicant in self.turned_away.drain(..) {
            self.shard.command(Command::Checked(applicant, Err(LoginError::busy())));
        }
        while let Ok(command) = self.commands.try_recv() {
            self.shard.command(command);
        }
    }

    /// Passes on what the turn produced. Returns when to try again with what a ring had no room for.
    fn dispatch(&mut self, now: Instant) -> Option<Instant> {
        let mut retry = None;
        for (to, queue) in self.shard.outgoing() {
            let is_urgent = queue.iter().any(Envelope::is_urgent);
            self.port.send(to, queue);
            if is_urgent || !queue.is_empty() {
                self.shared.doorbells[to.index()].ring();
            }
            retry = retry.or((!queue.is_empty()).then(|| now + RING_RETRY));
        }
        while let Some(Submission { id, op, priority }) = self.shard.poll_file() {
            self.files.forget(&op);
            let op = match &mut self.background {
                Some(background) if priority == Priority::Background && self.files.is_direct() => {
                    background.start(id, op, &self.shared.directory)
                }
                _ => Some(op),
            };
            op.into_iter().for_each(|op| self.files.start(id, op, &mut self.ring));
        }
        if let Some(server) = self.shard.server() {
            self.sockets.carry_out(&mut self.ring, server);
            while let Some((applicant, check)) = server.poll_check() {
                let (control, core) = (self.control.clone(), self.core);
                let answer =
                    move |verified| _ = control.post(core, Command::Checked(applicant, verified));
                if !(self.shared.checker)(check, Box::new(answer)) {
                    self.turned_away.push(applicant);
                    retry = Some(now);
                }
            }
        }
        retry
    }

    /// Submits the turn's operations, and sleeps unless there is more to do.
    async fn wait(&mut self, deadline: Option<Instant>, now: Instant) {
        let (sends, timeout) = (self.sockets.take_started(), deadline.map(|due| due - now));
        let has_work = timeout.is_some_and(|it| it.is_zero()) || !self.files.finished.is_empty();
        if has_work || self.gather(sends, timeout) || self.spin(timeout) {
            if has_work {
                self.ring.submit();
            }
            if let Some(background) = self.background.as_mut().filter(|it| it.is_busy()) {
                background.give_way().await;
            }
            return;
        }
        let timeout = match self.shared.waiting.spin_time {
            Duration::ZERO => timeout,
            _ => deadline.map(|due| due - self.shared.clock.instant()),
        };
        self.doorbell().announce_sleep();
        let may_sleep = !self.has_mail();
        match self.background.as_mut().filter(|background| background.is_busy()) {
            Some(background) if may_sleep => background.sleep(&mut self.ring, timeout).await,
            Some(background) => {
                self.ring.submit();
                background.give_way().await;
            }
            None if may_sleep && sends.unawaited > 0 => {
                let timeout = timeout.map_or(SEND_RETRY, |timeout| timeout.min(SEND_RETRY));
                self.ring.submit_and_wait(sends.unawaited + 1, Some(timeout));
            }
            None if may_sleep => self.ring.submit_and_wait(1, timeout),
            None => self.ring.submit(),
        }
        self.doorbell().announce_waking();
    }

    fn has_mail(&self) -> bool {
        self.port.has_mail() || !self.commands.is_empty()
    }

    /// Returns whether it has waited for a crowd. Mail waits too, and rings no doorbell.
    #[inline]
    fn gather(&mut self, sends: Started, timeout: Option<Duration>) -> bool {
        let now = || self.shared.clock.instant();
        let time = (!sends.has_more).then(|| self.gathering.begin(timeout, now)).flatten();
        time.map(|time| self.ring.submit_and_wait(sends.all + CROWD, Some(time))).is_some()
    }

    /// Returns whether work came. Glommio's is found only by giving way, so that is not spun for.
    #[inline]
    fn spin(&mut self, timeout: Option<Duration>) -> bool {
        let (spin_time, clock) = (self.shared.waiting.spin_time, self.shared.clock);
        if spin_time.is_zero() || self.background.as_ref().is_some_and(Background::is_busy) {
            return false;
        }
        self.ring.submit();
        let until = clock.instant() + timeout.map_or(spin_time, |timeout| timeout.min(spin_time));
        while !self.ring.has_completions() && !self.has_mail() {
            if self.ring.has_news() {
                self.ring.submit();
            } else if clock.instant() >= until {
                return false;
            }
            std::hint::spin_loop();
        }
        true
    }
}

impl Drop for Driver<'_> {
    /// The kernel must be done with the buffers before they are freed, in a panic too.
    fn drop(&mut self) {
        self.ring.cancel_all(|completion| match Tag::of(completion) {
            Tag::Accept(_) => drop(take_stream(completion)),
            Tag::File(key) => self.files.abandon(key, completion),
            _ => {}
        });
    }
}
