//! What is kept of a password: SCRAM's verifiers (RFC 5802), which check a plain password too.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::AccessError;

pub(super) const LONGEST_PASSWORD: usize = 8 << 10;
/// The least that SCRAM clients accept (RFC 7677), and the most that a login may be made to cost.
const USUAL_ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
const MOST_ITERATIONS: u32 = 1_000_000;
const SALT_LEN: usize = 16;
const LONGEST_SALT: usize = 64;

/// The hash function of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha512,
}

impl Hash {
    fn algorithms(self) -> (&'static digest::Algorithm, hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (&digest::SHA256, hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (&digest::SHA512, hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    fn len(self) -> usize {
        self.algorithms().0.output_len()
    }

    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0, bytes).as_ref().into()
    }

    pub fn sign(self, key: &[u8], bytes: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().1, key), bytes).as_ref().into()
    }

    /// SCRAM's `SaltedPassword`.
    pub fn stretch(self, password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Vec<u8> {
        let mut salted = vec![0; self.len()];
        pbkdf2::derive(self.algorithms().2, iterations, salt, password, &mut salted);
        salted
    }
}

pub(super) fn are_equal(a: &[u8], b: &[u8]) -> bool {
    verify_slices_are_equal(a, b).is_ok()
}

/// `StoredKey`, and then `ServerKey`.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Keys(Box<[u8]>);

impl Keys {
    fn of(hash: Hash, salted: &[u8]) -> Self {
        let stored = hash.digest(&hash.sign(salted, b"Client Key"));
        Self([stored, hash.sign(salted, b"Server Key")].concat().into())
    }

    pub fn stored(&self) -> &[u8] {
        &self.0[..self.0.len() / 2]
    }

    pub fn server(&self) -> &[u8] {
        &self.0[self.0.len() / 2..]
    }
}

/// The salted hash of a password.
///
/// Its text is what `tercet user hash` prints. It is also parsed from Mosquitto's `$7$` and `$6$` forms.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PasswordHash {
    salt: Box<[u8]>,
    form: Form,
}

#[derive(Clone, PartialEq, Eq)]
enum Form {
    /// One from Mosquitto has no keys for SHA-256.
    Scram { iterations: NonZeroU32, sha512: Keys, sha256: Option<Keys> },
    /// Mosquitto's oldest: SHA-512 of the password and then the salt.
    Digest(Box<[u8]>),
}

impl PasswordHash {
    /// Hashes a password with a new salt, and 4,096 iterations.
    pub fn new(password: impl AsRef<[u8]>) -> Result<Self, AccessError> {
        Self::with_iterations(password, USUAL_ITERATIONS.get())
    }

    /// The same with more iterations, up to a million. Each login that sends the password pays for them.
    pub fn with_iterations(
        password: impl AsRef<[u8]>,
        iterations: u32,
    ) -> Result<Self, AccessError> {
        let iterations = NonZeroU32::new(iterations)
            .filter(|count| (USUAL_ITERATIONS.get()..=MOST_ITERATIONS).contains(&count.get()))
            .ok_or_else(|| AccessError::invalid("the iterations are from 4096 to 1000000"))?;
        Self::salted(password.as_ref(), &random_bytes(), iterations)
    }

    /// Gives the same hash for as long as the process runs, so that a password which is read from a
    /// file again does not seem to have changed.
    pub(super) fn repeatable(user: &str, password: &[u8]) -> Result<Self, AccessError> {
        static SECRET: std::sync::LazyLock<[u8; SALT_LEN]> = std::sync::LazyLock::new(random_bytes);
        Self::salted(password, &salt_for(user, &*SECRET), USUAL_ITERATIONS)
    }

    fn salted(password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Result<Self, AccessError> {
        if !(1..=LONGEST_PASSWORD).contains(&password.len()) {
            return Err(AccessError::invalid(format!(
                "a password is 1 to {LONGEST_PASSWORD} bytes"
            )));
        }
        let keys = |hash: Hash| Keys::of(hash, &hash.stretch(password, salt, iterations));
        let form = Form::Scram {
            iterations,
            sha512: keys(Hash::Sha512),
            sha256: Some(keys(Hash::Sha256)),
        };
        Ok(Self { salt: salt.into(), form })
    }

    /// Stands for a user who does not exist, so that neither a challenge nor the time that a
    /// refusal takes gives that away. No password matches it.
    pub(super) fn decoy(user: &str, secret: &[u8]) -> Self {
        let keys = |hash: Hash| Keys(vec![0; 2 * hash.len()].into());
        let (sha512, sha256) = (keys(Hash::Sha512), Some(keys(Hash::Sha256)));
        let form = Form::Scram { iterations: USUAL_ITERATIONS, sha512, sha256 };
        Self { salt: salt_for(user, secret).into(), form }
    }

    /// It takes a millisecond or more, so a shard never calls it.
    pub fn matches(&self, password: &[u8]) -> bool {
        let check = |hash: Hash| {
            let (salt, iterations, keys) = self.verifier(hash)?;
            Some(are_equal(&Keys::of(hash, &hash.stretch(password, salt, iterations)).0, &keys.0))
        };
        match &self.form {
            Form::Scram { .. } => check(Hash::Sha256).or_else(|| check(Hash::Sha512)) == Some(true),
            Form::Digest(digest) => {
                are_equal(&Hash::Sha512.digest(&[password, &self.salt].concat()), digest)
            }
        }
    }

    pub(super) fn verifier(&self, hash: Hash) -> Option<(&[u8], NonZeroU32, &Keys)> {
        let Form::Scram { iterations, sha512, sha256 } = &self.form else { return None };
        let keys = if hash == Hash::Sha512 { sha512 } else { sha256.as_ref()? };
        Some((&self.salt, *iterations, keys))
    }

    /// Tells it from the hash that replaces it.
    pub(super) fn stamp(&self) -> u64 {
        let (Form::Scram { sha512: Keys(bytes), .. } | Form::Digest(bytes)) = &self.form;
        u64::from_le_bytes(*bytes.first_chunk().expect("every form has at least 64 bytes"))
    }

    fn parse(text: &str) -> Option<Self> {
        let bytes = |text: &str, len: usize| {
            BASE64.decode(text).ok().filter(|bytes| bytes.len() == len).map(Box::<[u8]>::from)
        };
        let count = |text: &str| {
            text.parse().ok().filter(|count: &NonZeroU32| count.get() <= MOST_ITERATIONS)
        };
        let keys = |text, hash: Hash| bytes(text, 2 * hash.len()).map(Keys);
        let (salt, form) = match text.splitn(7, '$').collect::<Vec<_>>()[..] {
            ["", "scram", iterations, salt, sha512, ref sha256 @ ..] if sha256.len() <= 1 => {
                let sha256 = match sha256.first() {
                    Some(text) => Some(keys(text, Hash::Sha256)?),
                    None => None,
                };
                let (iterations, sha512) = (count(iterations)?, keys(sha512, Hash::Sha512)?);
                (salt, Form::Scram { iterations, sha512, sha256 })
            }
            // PBKDF2 with SHA-512 is just what SCRAM begins with.
            ["", "7", iterations, salt, salted] => {
                let sha512 = Keys::of(Hash::Sha512, &bytes(salted, Hash::Sha512.len())?);
                (salt, Form::Scram { iterations: count(iterations)?, sha512, sha256: None })
            }
            ["", "6", salt, digest] => (salt, Form::Digest(bytes(digest, Hash::Sha512.len())?)),
            _ => return None,
        };
        let salt =
            BASE64.decode(salt).ok().filter(|salt| (1..=LONGEST_SALT).contains(&salt.len()))?;
        Some(Self { salt: salt.into(), form })
    }
}

fn random_bytes() -> [u8; SALT_LEN] {
    let mut bytes = [0; SALT_LEN];
    rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

fn salt_for(user: &str, secret: &[u8]) -> Vec<u8> {
    Hash::Sha256.sign(secret, user.as_bytes())[..SALT_LEN].into()
}

impl FromStr for PasswordHash {
    type Err = AccessError;

    fn from_str(text: &str) -> Result<Self, AccessError> {
        Self::parse(text).ok_or_else(|| {
            AccessError::invalid(
                "a password's hash is what `tercet user hash` prints, or Mosquitto's $7$ or $6$ form",
            )
        })
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = AccessError;

    fn try_from(text: String) -> Result<Self, AccessError> {
        text.parse()
    }
}

impl From<PasswordHash> for String {
    fn from(hash: PasswordHash) -> Self {
        hash.to_string()
    }
}

/// This text is on disk.
impl fmt::Display for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let salt = BASE64.encode(&self.salt);
        match &self.form {
            Form::Scram { iterations, sha512, sha256 } => {
                write!(f, "$scram${iterations}${salt}")?;
                let mut all = [sha512].into_iter().chain(sha256);
                all.try_for_each(|keys| write!(f, "${}", BASE64.encode(&keys.0)))
            }
            Form::Digest(digest) => write!(f, "$6${salt}${}", BASE64.encode(digest)),
        }
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PasswordHash").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_survives_its_text_and_matches_one_password() {
        let hash: PasswordHash = PasswordHash::new("pencil").unwrap().to_string().parse().unwrap();
        assert!(hash.matches(b"pencil"));
        assert!(!hash.matches(b"pencil ") && !hash.matches(b""));
        assert!(hash != PasswordHash::new("pencil").unwrap());
        assert!(!PasswordHash::decoy("ann", b"secret").matches(b""));
    }

    #[test]
    fn a_hash_that_is_cut_or_too_dear_is_refused() {
        let text = PasswordHash::new("pencil").unwrap().to_string();
        for bad in [&text[..text.len() - 4], &text.replace("$4096$", "$1000001$"), "", "pencil"] {
            assert!(bad.parse::<PasswordHash>().is_err(), "{bad}");
        }
    }
}
