//! A JSON Web Token in place of a password (RFC 7519).

use std::path::Path;

use jsonwebtoken::jwk::{JwkSet, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde_json::{Map, Value};

use crate::auth::{Identity, LoginError, Proof, Verified};
use crate::config::{Config, ConfigError};
use crate::time::Timestamp;

/// RFC 7518, section 3.2.
const SHORTEST_SECRET: usize = 32;
/// For an issuer whose clock is ahead. It does not count for the expiry.
const LEEWAY_SECONDS: u64 = 60;

pub struct Tokens {
    /// Each with its `kid`, if it has one.
    keys: Vec<(Option<String>, DecodingKey)>,
    issuer: Option<String>,
    audience: Option<String>,
    user_claim: String,
}

/// Its header is JSON in base64, and so begins with these letters.
pub fn is_one(password: &[u8]) -> bool {
    password.starts_with(b"ey") && memchr::memchr_iter(b'.', password).count() == 2
}

impl Tokens {
    pub fn read(config: &Config) -> Result<Option<Self>, ConfigError> {
        // An embedding program may have chosen another already.
        jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default().ok();
        let mut keys = Vec::new();
        for file in &config.jwt_keys {
            keys.extend(public_keys(&read("jwt_keys", file)?).ok_or_else(|| {
                let expected =
                    "expected an RSA, EC or Ed25519 public key in PEM, or a JWK set of them";
                ConfigError::new(format!("cannot use {file:?} in jwt_keys: {expected}"))
            })?);
        }
        if let Some(file) = &config.jwt_secret_file {
            let bytes = read("jwt_secret_file", file)?;
            let secret = bytes
                .strip_suffix(b"\n")
                .map_or(&bytes[..], |it| it.strip_suffix(b"\r").unwrap_or(it));
            // Anyone who has a public key could sign with it as a secret.
            let is_fit = secret.len() >= SHORTEST_SECRET && !secret.starts_with(b"-----BEGIN");
            let key =
                DecodingKey::from_secret(secret).ok().filter(|_| is_fit).ok_or_else(|| {
                    let expected = format!(
                        "expected a secret of at least {SHORTEST_SECRET} bytes, and no key in PEM"
                    );
                    ConfigError::new(format!("cannot use {file:?} as jwt_secret_file: {expected}"))
                })?;
            keys.push((None, key));
        }
        let (issuer, audience) = (config.jwt_issuer.clone(), config.jwt_audience.clone());
        match keys.is_empty() {
            true if issuer.is_some() || audience.is_some() => Err(ConfigError::new(
                "jwt_issuer and jwt_audience need jwt_keys or jwt_secret_file",
            )),
            true => Ok(None),
            false => {
                Ok(Some(Self { keys, issuer, audience, user_claim: config.jwt_user_claim.clone() }))
            }
        }
    }

    pub fn verify(&self, token: &[u8]) -> Verified {
        let refusal = |why: String| LoginError::Wrong(format!("a token is refused: {why}"));
        let claims = self.claims(token).map_err(refusal)?;
        let user = claims.get(&self.user_claim).and_then(Value::as_str);
        let user = user.ok_or_else(|| refusal(format!("it has no claim {:?}", self.user_claim)))?;
        let expiry = claims.get("exp").and_then(Value::as_f64).unwrap_or_default();
        Identity::named(user, Proof::Token(Timestamp((expiry * 1000.0) as i64)))
    }

    /// A key is used only with algorithms of its own kind, whatever the token says.
    fn claims(&self, token: &[u8]) -> Result<Map<String, Value>, String> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| "its header cannot be read")?;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (LEEWAY_SECONDS, true);
        validation.reject_tokens_expiring_in_less_than = LEEWAY_SECONDS;
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = &self.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        let mut failure = "no key fits its algorithm and its kid".to_owned();
        for (id, key) in &self.keys {
            let is_named = id.is_none() || header.kid.is_none() || *id == header.kid;
            if is_named && key.family().algorithms().contains(&header.alg) {
                match jsonwebtoken::decode(token, key, &validation) {
                    Ok(decoded) => return Ok(decoded.claims),
                    Err(error) => failure = error.to_string(),
                }
            }
        }
        Err(failure)
    }
}

fn read(setting: &str, file: &Path) -> Result<Vec<u8>, ConfigError> {
    let bytes = std::fs::read(file)
        .map_err(|error| ConfigError::new(format!("cannot use {file:?} as {setting}: {error}")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn public_keys(bytes: &[u8]) -> Option<Vec<(Option<String>, DecodingKey)>> {
    let keys: Vec<_> = match serde_json::from_slice::<JwkSet>(bytes) {
        Ok(set) => (set.keys.iter())
            .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))
            .filter_map(|jwk| Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(jwk).ok()?)))
            .filter(|(_, key)| key.family() != AlgorithmFamily::Hmac)
            .collect(),
        Err(_) if memchr::memmem::find(bytes, b"PUBLIC KEY-----").is_none() => return None,
        Err(_) => [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
            .iter()
            .filter_map(|parse| Some((None, parse(bytes).ok()?)))
            .collect(),
    };
    Some(keys).filter(|keys| !keys.is_empty())
}
