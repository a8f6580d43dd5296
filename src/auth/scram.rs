//! The server's side of SCRAM (RFC 5802), without channel binding. The client does the slow part,
//! so a shard can run this.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::password::{Keys, LONGEST_PASSWORD, are_equal};
use super::user::quoted;
use super::{Hash, Identity, LoginError, PasswordHash, Policy, Proof};

const MALFORMED: LoginError = LoginError::Malformed("a SCRAM message is malformed");

/// What the server must remember between the client's two messages.
pub struct Exchange {
    hash: Hash,
    user: Arc<str>,
    keys: Keys,
    /// The stamp of the user's password, or why no proof can be right.
    stamp: Result<u64, &'static str>,
    header: String,
    nonce: String,
    transcript: String,
}

impl std::fmt::Debug for Exchange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Exchange").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Exchange {
    /// Answers the client's first message. `nonce` is new and unguessable, and `secret` lasting.
    pub fn begin(
        hash: Hash,
        message: &[u8],
        policy: &Policy,
        (nonce, secret): (&[u8], &[u8]),
    ) -> Result<(Self, String), LoginError> {
        let message = text(message)?;
        let mut parts = message.splitn(3, ',');
        let (Some(binding), Some(acting_for), Some(bare)) =
            (parts.next(), parts.next(), parts.next())
        else {
            return Err(MALFORMED);
        };
        if !matches!(binding, "n" | "y") {
            return Err(LoginError::Malformed("SCRAM's channel binding is not offered"));
        }
        let mut attributes = bare.split(',');
        let mut next =
            |name| attributes.next().and_then(|it| it.strip_prefix(name)).ok_or(MALFORMED);
        let (name, own_nonce) = (next("n=")?, next("r=")?);
        if !acting_for.is_empty() && acting_for.strip_prefix("a=") != Some(name) {
            return Err(LoginError::ActingForOther);
        }

        let user = unescape(name).ok_or(MALFORMED)?;
        let decoy = PasswordHash::decoy(&user, secret);
        let found = match policy.password_of(&user) {
            Some(password) if password.verifier(hash).is_some() => Ok(password),
            Some(_) => Err("has an imported password, which must be set again for this mechanism"),
            None => Err("does not exist, or has no password"),
        };
        let verifier = found.unwrap_or(&decoy).verifier(hash);
        let (salt, iterations, keys) = verifier.expect("a decoy has every verifier");
        let nonce = format!("{own_nonce}{}", BASE64.encode(nonce));
        let challenge = format!("r={nonce},s={},i={iterations}", BASE64.encode(salt));
        let exchange = Self {
            hash,
            user: user.into(),
            keys: keys.clone(),
            stamp: found.map(PasswordHash::stamp),
            header: BASE64.encode(&message[..message.len() - bare.len()]),
            nonce,
            transcript: format!("{bare},{challenge}"),
        };
        Ok((exchange, challenge))
    }

    /// Checks the client's proof, and gives the server's own.
    pub fn finish(self, message: &[u8]) -> Result<(Identity, String), LoginError> {
        let (signed, proof) = text(message)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        let mut attributes = signed.split(',');
        let mut next =
            |name| attributes.next().and_then(|it| it.strip_prefix(name)).ok_or(MALFORMED);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if next("c=")? != self.header || !next("r=")?.ends_with(&self.nonce) {
            return Err(LoginError::Malformed("a SCRAM proof belongs to another exchange"));
        }
        let transcript = format!("{},{signed}", self.transcript);
        let signature = self.hash.sign(self.keys.stored(), transcript.as_bytes());
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == signature.len());
        let key: Vec<u8> =
            proof.ok_or(MALFORMED)?.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        let is_right = are_equal(&self.hash.digest(&key), self.keys.stored());
        let stamp = (self
            .stamp
            .and_then(|stamp| is_right.then_some(stamp).ok_or("gave a wrong password")))
        .map_err(|why| LoginError::Wrong(format!("the user {} {why}", quoted(&self.user))))?;
        let own = self.hash.sign(self.keys.server(), transcript.as_bytes());
        let identity = Identity { user: self.user, proof: Proof::Password(stamp) };
        Ok((identity, format!("v={}", BASE64.encode(own))))
    }
}

fn text(message: &[u8]) -> Result<&str, LoginError> {
    str::from_utf8(message).ok().filter(|text| text.len() <= LONGEST_PASSWORD).ok_or(MALFORMED)
}

fn unescape(name: &str) -> Option<String> {
    let mut parts = name.split('=');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        match part.split_at_checked(2)? {
            ("2C", rest) => plain.extend([",", rest]),
            ("3D", rest) => plain.extend(["=", rest]),
            _ => return None,
        }
    }
    Some(plain)
}

/// The client's last message, and the answer that it expects.
#[cfg(feature = "unstable")]
pub fn prove(
    hash: Hash,
    password: &[u8],
    first: &str,
    challenge: &str,
) -> Option<(String, String)> {
    let field = |name| challenge.split(',').find_map(|it| it.strip_prefix(name));
    let salted =
        hash.stretch(password, &BASE64.decode(field("s=")?).ok()?, field("i=")?.parse().ok()?);
    let signed = format!("c=biws,r={}", field("r=")?);
    let transcript = format!("{},{challenge},{signed}", first.strip_prefix("n,,")?);
    let key = hash.sign(&salted, b"Client Key");
    let signature = hash.sign(&hash.digest(&key), transcript.as_bytes());
    let proof: Vec<u8> = key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
    let answer = hash.sign(&hash.sign(&salted, b"Server Key"), transcript.as_bytes());
    Some((format!("{signed},p={}", BASE64.encode(proof)), format!("v={}", BASE64.encode(answer))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::{AccessEdit, User};

    const FIRST: &str = "n,,n=a=2Cb=3D,r=abc";

    fn begin(hash: Hash, first: &str) -> Result<(Exchange, String), LoginError> {
        let user = User::new("a,b=").unwrap().with_password("pencil").unwrap();
        let policy = Policy::default().edited(&[AccessEdit::AddUser(user)]).unwrap();
        Exchange::begin(hash, first.as_bytes(), &policy, (b"nonce", b"secret"))
    }

    /// The exchange in section 3 of RFC 7677.
    #[test]
    fn the_proofs_are_those_of_the_specification() {
        let nonce = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("{nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let first = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
        let (last, answer) = prove(Hash::Sha256, b"pencil", first, &challenge).unwrap();
        assert_eq!(last, format!("c=biws,{nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(answer, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn only_the_right_password_gives_an_identity() {
        for hash in [Hash::Sha256, Hash::Sha512] {
            let attempt = |password: &[u8]| {
                let (exchange, challenge) = begin(hash, FIRST).unwrap();
                let (last, answer) = prove(hash, password, FIRST, &challenge).unwrap();
                exchange.finish(last.as_bytes()).map(|(who, own)| (who.user, own == answer))
            };
            assert_eq!(attempt(b"pencil"), Ok(("a,b=".into(), true)));
            assert!(matches!(attempt(b"pen"), Err(LoginError::Wrong(_))));
        }
    }

    #[test]
    fn a_proof_cannot_be_replayed_or_be_for_another_user() {
        let (_, challenge) = begin(Hash::Sha256, FIRST).unwrap();
        let (last, _) = prove(Hash::Sha256, b"pencil", FIRST, &challenge).unwrap();
        let (other, _) = begin(Hash::Sha256, "n,,n=a=2Cb=3D,r=xyz").unwrap();
        assert!(other.finish(last.as_bytes()).is_err());
        assert_eq!(begin(Hash::Sha256, "n,a=root,n=a,r=x").err(), Some(LoginError::ActingForOther));
    }

    #[test]
    fn a_stranger_is_challenged_like_a_user() {
        let challenge = |first| begin(Hash::Sha256, first).unwrap().1;
        let stranger = challenge("n,,n=nobody,r=abc");
        assert_eq!(stranger.len(), challenge(FIRST).len());
        assert_eq!(stranger, challenge("n,,n=nobody,r=abc"));
    }
}
