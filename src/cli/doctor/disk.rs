//! The file system under the data directory. It is tried with a file that has no name, so nothing
//! is left behind, and a broker may be running there.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rustix::fs::{Mode, OFlags, fcntl_setfl, open, statfs, statvfs};

use super::Finding;

const BLOCK: usize = 4096;
const SYNCS: usize = 200;
const LONGEST_TRIAL: Duration = Duration::from_secs(2);
const SLOW_SYNC: Duration = Duration::from_millis(10);
/// Storage counts as full below this, or below a tenth of the disk if that is less.
const RESERVE: u64 = 512 << 20;

/// From statfs(2), each with what is wrong with it.
const UNSUITED: [(u32, &str, &str); 6] = [
    (0x0102_1994, "tmpfs", "it is in memory, so a reboot loses everything"),
    (0x8584_58f6, "ramfs", "it is in memory, so a reboot loses everything"),
    (0x794c_7630, "overlayfs", "it goes when the container does"),
    (0x6969, "NFS", "every sync crosses the network"),
    (0xfe53_4d42, "SMB", "every sync crosses the network"),
    (0x6573_5546, "FUSE", "a sync may not reach a disk"),
];

#[repr(align(4096))]
struct Block([u8; BLOCK]);

pub(super) fn check(directory: &Path) -> Vec<Finding> {
    let absolute = std::path::absolute(directory).unwrap_or_else(|_| directory.into());
    // A start creates the rest.
    let place = absolute.ancestors().find(|path| path.exists()).unwrap_or(&absolute);
    let file = match scratch_file(place) {
        Ok(file) => file,
        Err(error) => {
            let finding =
                Finding::new("data directory", format!("cannot write to {place:?}: {error}"));
            return vec![finding.fail_if(true, "give this user access, or set data_dir")];
        }
    };
    let writable = Finding::new("data directory", format!("{absolute:?} can be written"));
    let is_direct = fcntl_setfl(&file, OFlags::DIRECT).is_ok();
    let found = [Some(writable), file_system(place, is_direct), space(place), Some(syncs(&file))];
    found.into_iter().flatten().collect()
}

fn scratch_file(directory: &Path) -> io::Result<File> {
    if let Ok(file) = open(directory, OFlags::TMPFILE | OFlags::RDWR, Mode::RUSR | Mode::WUSR) {
        return Ok(file.into());
    }
    let path = directory.join(format!(".tercet-doctor-{}", std::process::id()));
    let file = File::create_new(&path)?;
    std::fs::remove_file(path).map(|()| file)
}

fn file_system(place: &Path, is_direct: bool) -> Option<Finding> {
    let kind = statfs(place).ok()?.f_type as u32;
    Some(match UNSUITED.iter().find(|(magic, ..)| *magic == kind) {
        Some((_, name, fault)) => Finding::new("file system", name)
            .warn_if(true, format!("{fault}; put data_dir on a local disk or a volume")),
        None if is_direct => Finding::new("file system", "it has direct I/O"),
        None => Finding::new("file system", "it has no direct I/O")
            .warn_if(true, "syncs go through the page cache; put data_dir on ext4 or XFS"),
    })
}

fn space(place: &Path) -> Option<Finding> {
    let stats = statvfs(place).ok()?;
    let [free, all] = [stats.f_bavail, stats.f_blocks].map(|it| ByteSize(it * stats.f_frsize));
    let reserve = ByteSize(RESERVE.min(all.0 / 10));
    let fix =
        format!("messages are refused with less than {reserve} free; make room, or move data_dir");
    let finding = Finding::new("free space", format!("{free} of {all}"));
    Some(finding.fail_if(free < reserve, &fix).warn_if(free.0 < 4 * reserve.0, &fix))
}

fn syncs(file: &File) -> Finding {
    match time_syncs(file) {
        Ok(times) => {
            let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
            let count = times.len();
            let fix = "every acknowledgement waits this long; keep many messages in flight, use a faster disk, or set sync to interval if a crash may lose messages";
            Finding::new("sync time", format!("median {median:.1?}, worst {worst:.1?}, of {count}"))
                .warn_if(median > SLOW_SYNC, fix)
        }
        Err(error) => Finding::new("sync time", format!("a write failed: {error}"))
            .fail_if(true, "make room on the disk, or move data_dir to a sound one"),
    }
}

/// As the journal commits: a block at a time, into space that the file already has. Shortest first.
fn time_syncs(file: &File) -> io::Result<Vec<Duration>> {
    let block = Box::new(Block([0x5a; BLOCK]));
    let write = |index: usize| file.write_all_at(&block.0, (index * BLOCK) as u64);
    (0..SYNCS).try_for_each(write)?;
    file.sync_all()?;
    let (began, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || (times.len() < SYNCS && began.elapsed() < LONGEST_TRIAL) {
        let before = Instant::now();
        write(times.len())?;
        file.sync_data()?;
        times.push(before.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}
