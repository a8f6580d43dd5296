//! A session on disk: a header, and then one checksummed record for each commit.
//!
//! ```text
//! file   = "TRCTSESS" version:u32 record(client id) record(changes)*
//! record = crc32:u32 length:u64 body        little-endian; the checksum covers length and body
//! change = kind:u8 packet-id:u16 [an MQTT 5 PUBLISH]
//! ```
//!
//! Each record is synced before the next is written, so only the last can be torn. The file is made
//! and compacted by a rename, which is why the lock is on a second file that is never replaced.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::message::Prepared;
use super::session::{Change, Session};
use crate::codec::mqtt::{Packet, PacketId, Version};

const MAGIC: &[u8; 8] = b"TRCTSESS";
const FORMAT: u32 = 1;
const CHECKSUM_LEN: usize = size_of::<u32>();
const RECORD_HEAD_LEN: usize = CHECKSUM_LEN + size_of::<u64>();
/// The file is compacted once it is this much above twice its last compacted size.
const SLACK: usize = 1 << 20;

const SENT: u8 = 1;
const RELEASED: u8 = 2;
const SETTLED: u8 = 3;
const RECEIVED: u8 = 4;
const FORGOTTEN: u8 = 5;

pub struct SessionFile {
    path: PathBuf,
    client_id: String,
    session: Session,
    file: File,
    len: usize,
    compacted_len: usize,
    _lock: File,
}

impl SessionFile {
    /// Opens or makes the file. Writing it afresh cuts a torn tail, and syncs what was found.
    pub fn open(path: &Path, client_id: &str) -> Result<Self, Error> {
        let open = || {
            let lock = lock(path)?;
            let session = match fs::read(path) {
                Ok(bytes) if !bytes.is_empty() => recover(&bytes, client_id)?,
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => Session::default(),
            };
            let (file, len) = replace(path, client_id, &session)?;
            let (path, client_id) = (path.into(), client_id.into());
            Ok(Self { path, client_id, session, file, len, compacted_len: len, _lock: lock })
        };
        open().map_err(|cause| failure(path, cause))
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Returns once the changes would survive a power cut. After an error, commit nothing more.
    pub fn commit(&mut self, changes: Vec<Change>) -> Result<(), Error> {
        self.append(changes).map_err(|cause| failure(&self.path, cause))
    }

    fn append(&mut self, changes: Vec<Change>) -> io::Result<()> {
        let mut record = Vec::new();
        put_record(&mut record, &encode(&changes)?);
        self.file.write_all(&record)?;
        self.file.sync_data()?;
        self.len += record.len();
        changes.into_iter().for_each(|change| self.session.apply(change));
        if self.len > self.compacted_len.saturating_mul(2).saturating_add(SLACK) {
            (self.file, self.len) = replace(&self.path, &self.client_id, &self.session)?;
            self.compacted_len = self.len;
        }
        Ok(())
    }
}

fn failure(path: &Path, cause: io::Error) -> Error {
    Error::SessionFile { path: path.into(), cause: Arc::new(cause) }
}

fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

fn damaged() -> io::Error {
    invalid("it is damaged; remove it to start a new session")
}

fn lock(path: &Path) -> io::Result<File> {
    let file = create(&path.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::new(io::ErrorKind::ResourceBusy, "another client is using it"))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // It holds the application's messages.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)
}

/// Gives the new file, positioned at its end, and its length.
fn replace(path: &Path, client_id: &str, session: &Session) -> io::Result<(File, usize)> {
    let mut bytes = [MAGIC.as_slice(), &FORMAT.to_le_bytes()].concat();
    put_record(&mut bytes, client_id.as_bytes());
    put_record(&mut bytes, &encode(&session.snapshot())?);
    let draft = path.with_added_extension("new");
    let mut file = create(&draft)?;
    file.write_all(&bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    // Elsewhere a directory cannot be opened as a file.
    if cfg!(unix) {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        File::open(directory.unwrap_or(Path::new(".")))?.sync_all()?;
    }
    Ok((file, bytes.len()))
}

fn recover(bytes: &[u8], client_id: &str) -> io::Result<Session> {
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| invalid("it is not a session file"))?;
    let (format, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    if u32::from_le_bytes(*format) != FORMAT {
        return Err(invalid("its format is not one that this release reads"));
    }
    let Some((Some(owner), rest)) = split_record(rest) else { return Err(damaged()) };
    if owner != client_id.as_bytes() {
        let owner = String::from_utf8_lossy(owner);
        return Err(invalid(format!("it belongs to the client id {owner:?}")));
    }
    // The snapshot was synced before the file had its name, so it cannot be a torn tail.
    let Some((Some(snapshot), mut rest)) = split_record(rest) else { return Err(damaged()) };
    let mut session = Session::default();
    replay(snapshot, &mut session).ok_or_else(damaged)?;
    while let Some((body, after)) = split_record(rest) {
        match body {
            Some(body) => replay(body, &mut session).ok_or_else(damaged)?,
            None if matches!(split_record(after), Some((Some(_), _))) => return Err(damaged()),
            None => break,
        }
        rest = after;
    }
    Ok(session)
}

/// Reads `bytes` as a file, and as the snapshot in one whose checksums hold.
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub fn read_session_file(bytes: &[u8]) -> [bool; 2] {
    let mut head = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
    put_record(&mut head, b"c");
    let mut sound = head.clone();
    put_record(&mut sound, bytes);
    [[&head, bytes].concat(), sound].map(|file| recover(&file, "c").is_ok())
}

fn put_record(out: &mut Vec<u8>, body: &[u8]) {
    let start = out.len();
    out.extend([0; CHECKSUM_LEN]);
    out.extend((body.len() as u64).to_le_bytes());
    out.extend_from_slice(body);
    let (checksum, covered) = out[start..].split_at_mut(CHECKSUM_LEN);
    checksum.copy_from_slice(&crc32fast::hash(covered).to_le_bytes());
}

/// The first record's body, if its checksum holds, and what follows. `None` if it is incomplete.
fn split_record(bytes: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (len, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
    let covered = &bytes[CHECKSUM_LEN..RECORD_HEAD_LEN + body.len()];
    Some(((crc32fast::hash(covered) == u32::from_le_bytes(*checksum)).then_some(body), rest))
}

fn encode(changes: &[Change]) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    for change in changes {
        let (kind, id) = match *change {
            Change::Sent(id, _) => (SENT, id),
            Change::Released(id) => (RELEASED, id),
            Change::Settled(id) => (SETTLED, id),
            Change::Received(id) => (RECEIVED, id),
            Change::Forgotten(id) => (FORGOTTEN, id),
        };
        body.push(kind);
        body.extend(id.get().to_le_bytes());
        if let Change::Sent(_, message) = change {
            message.to_wire(Some(id)).encode(Version::V5, &mut body).map_err(io::Error::other)?;
        }
    }
    Ok(body)
}

fn replay(mut body: &[u8], session: &mut Session) -> Option<()> {
    while !body.is_empty() {
        let (&[kind, low, high], rest) = body.split_first_chunk()?;
        let id = PacketId::new(u16::from_le_bytes([low, high]))?;
        body = rest;
        session.apply(match kind {
            SENT => {
                let (Packet::Publish(publish), len) = Packet::parse(body, Version::V5).ok()??
                else {
                    return None;
                };
                body = &body[len..];
                Change::Sent(publish.packet_id?, Arc::new(Prepared::from_wire(&publish)))
            }
            RELEASED => Change::Released(id),
            SETTLED => Change::Settled(id),
            RECEIVED => Change::Received(id),
            FORGOTTEN => Change::Forgotten(id),
            _ => return None,
        });
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::{self, Message, Qos};

    fn sent(number: u16, len: usize) -> Change {
        let mut message = Message::new("t", vec![7; len], Qos::ExactlyOnce);
        message.headers.push(("name".into(), "value".into()));
        let message = Prepared::new(message, client::Version::V5).unwrap();
        Change::Sent(PacketId::new(number).unwrap(), Arc::new(message))
    }

    fn place() -> (tempfile::TempDir, PathBuf) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("session");
        (directory, path)
    }

    fn refusal(path: &Path, client_id: &str) -> String {
        SessionFile::open(path, client_id).err().unwrap().to_string()
    }

    #[test]
    fn a_commit_torn_at_any_byte_is_cut_and_the_rest_is_kept() {
        let (_directory, path) = place();
        let kept =
            vec![sent(2, 3), Change::Released(PacketId::FIRST), Change::Received(PacketId::FIRST)];
        let mut file = SessionFile::open(&path, "id").unwrap();
        file.commit(kept.clone()).unwrap();
        let whole = file.len;
        file.commit(vec![sent(3, 3)]).unwrap();
        drop(file);
        let bytes = fs::read(&path).unwrap();
        for len in whole..bytes.len() {
            let zeroed = [&bytes[..len], &vec![0; bytes.len() - len]].concat();
            assert_eq!(recover(&bytes[..len], "id").unwrap().snapshot(), kept);
            assert_eq!(recover(&zeroed, "id").unwrap().snapshot(), kept);
        }
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        SessionFile::open(&path, "id").unwrap().commit(vec![sent(4, 3)]).unwrap();
        assert_eq!(SessionFile::open(&path, "id").unwrap().session.in_flight().count(), 3);
    }

    #[test]
    fn the_file_stays_small_however_much_passes_through() {
        let (_directory, path) = place();
        let mut file = SessionFile::open(&path, "id").unwrap();
        file.commit(vec![sent(2, 3)]).unwrap();
        for _ in 0..10 {
            file.commit(vec![sent(1, SLACK / 3), Change::Settled(PacketId::FIRST)]).unwrap();
            assert!(fs::read(&path).unwrap().len() < 2 * SLACK);
        }
        drop(file);
        assert_eq!(SessionFile::open(&path, "id").unwrap().session.snapshot(), [sent(2, 3)]);
    }

    #[test]
    fn a_file_that_is_in_use_foreign_or_damaged_is_refused_and_left_alone() {
        let (_directory, path) = place();
        let mut file = SessionFile::open(&path, "id").unwrap();
        file.commit(vec![sent(1, 3)]).unwrap();
        let first_end = file.len;
        file.commit(vec![sent(2, 3)]).unwrap();
        assert!(refusal(&path, "id").contains("another client"));
        drop(file);
        assert!(refusal(&path, "other").contains("belongs to"));
        let good = fs::read(&path).unwrap();
        for (at, why) in [(0, "not a session file"), (8, "format"), (first_end - 1, "damaged")] {
            let mut bytes = good.clone();
            bytes[at] ^= 2;
            fs::write(&path, &bytes).unwrap();
            assert!(refusal(&path, "id").contains(why));
            assert_eq!(fs::read(&path).unwrap(), bytes);
        }
    }
}
