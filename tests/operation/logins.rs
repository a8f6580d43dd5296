//! Logins that the broker does not check by itself: tokens, a login service and the hook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;
use tercet::client::{Client, Error, Options, Qos};
use tercet::{Action, Broker, Builder, Config, Decision, Message, Resource, Rule, User};

const WRONG: u8 = 0x86;
const UNAVAILABLE: u8 = 0x88;
const SECRET: &str = "a secret of at least thirty-two bytes";

/// Each user may publish on its own name, which shows who a client has become.
fn builder(directory: &TempDir) -> Builder {
    let own_name = Rule::allow(Action::Publish, Resource::Topic, "{user}").unwrap();
    Broker::builder()
        .data_dir(directory.path().join("data"))
        .cores(1)
        .set("mqtt", "0")
        .rule(own_name)
}

/// Logs in, and publishes on `topic`. Gives the reason for a refusal of either.
fn try_as(broker: &Broker, (user, password): (&str, &str), topic: &str) -> Result<(), u8> {
    let mut options = Options::new(broker.addresses().mqtt.unwrap().to_string());
    (options.user, options.password) = (Some(user.into()), Some(password.into()));
    options.reconnect_for = Duration::ZERO;
    let attempt = Client::connect(options).and_then(|client| {
        client.publish(Message::new(topic, "x", Qos::AtLeastOnce))?;
        client.disconnect()
    });
    attempt.map_err(|error| match error {
        Error::Refused(reason) => reason.code(),
        other => panic!("{other:?}"),
    })
}

fn new_pair() -> rcgen::KeyPair {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn token(algorithm: Algorithm, key: &EncodingKey, changes: Value) -> String {
    let mut claims =
        json!({ "sub": "ann", "iss": "us", "aud": "tercet", "exp": get_current_timestamp() + 600 });
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap()
}

#[test]
fn a_token_must_be_signed_by_a_configured_key_and_be_for_this_broker_now() {
    let (directory, pair) = (TempDir::new().unwrap(), new_pair());
    let [public, secret] = ["public.pem", "secret"].map(|name| directory.path().join(name));
    fs::write(&public, pair.public_key_pem()).unwrap();
    fs::write(&secret, format!("{SECRET}\r\n")).unwrap();
    let broker = builder(&directory)
        .set("jwt_keys", public.to_str().unwrap())
        .set("jwt_secret_file", secret.to_str().unwrap())
        .set("jwt_issuer", "us")
        .set("jwt_audience", "tercet")
        .start()
        .unwrap();
    let key_of =
        |pair: &rcgen::KeyPair| EncodingKey::from_ec_pem(pair.serialize_pem().as_bytes()).unwrap();
    let signed = |changes| token(Algorithm::ES256, &key_of(&pair), changes);
    let with_secret = |secret: &str| {
        token(Algorithm::HS256, &EncodingKey::from_secret(secret.as_bytes()).unwrap(), json!({}))
    };
    let attempt = |token: &str| try_as(&broker, ("ignored", token), "ann");

    assert_eq!([attempt(&signed(json!({}))), attempt(&with_secret(SECRET))], [Ok(()); 2]);
    assert_eq!(attempt(&signed(json!({ "sub": "bob" }))), Err(0x87));
    let (now, good) = (get_current_timestamp(), signed(json!({})));
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    for bad in [
        signed(json!({ "exp": now - 5 })),
        signed(json!({ "exp": null })),
        signed(json!({ "nbf": now + 300 })),
        signed(json!({ "iss": "them" })),
        signed(json!({ "iss": null })),
        signed(json!({ "aud": "other" })),
        signed(json!({ "aud": null })),
        signed(json!({ "sub": null })),
        signed(json!({ "sub": "(in-process)" })),
        token(Algorithm::ES256, &key_of(&new_pair()), json!({})),
        with_secret(&pair.public_key_pem()),
        unsigned,
    ] {
        assert_eq!(attempt(&bad), Err(WRONG), "{bad}");
    }

    let next = new_pair();
    let mut jwk =
        jsonwebtoken::jwk::Jwk::from_encoding_key(&key_of(&next), Algorithm::ES256).unwrap();
    jwk.common.key_id = Some("2".into());
    fs::write(&public, json!({ "keys": [jwk] }).to_string()).unwrap();
    broker.reload(broker.config()).unwrap();
    assert_eq!(
        [attempt(&token(Algorithm::ES256, &key_of(&next), json!({}))), attempt(&good)],
        [Ok(()), Err(WRONG)]
    );

    fs::write(&secret, "short").unwrap();
    let error = broker.reload(broker.config()).unwrap_err().to_string();
    assert!(error.contains("jwt_secret_file: expected a secret of at least 32 bytes"), "{error}");
    assert_eq!(attempt(&with_secret(SECRET)), Ok(()));
}

/// Answers each question with the status and body that its password gives, as `STATUS BODY`.
fn login_service() -> (String, mpsc::Receiver<Value>) {
    let (listener, (tell, questions)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/login", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming() {
            let mut socket = BufReader::new(socket.unwrap());
            let head: Vec<_> =
                (&mut socket).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let question: Value =
                serde_json::from_reader((&mut socket).take(length.parse().unwrap())).unwrap();
            let (status, body) = question["password"].as_str().unwrap().split_once(' ').unwrap();
            let head = format!(
                "HTTP/1.1 {status} -\r\nLocation: /login\r\nConnection: close\r\nContent-Length"
            );
            let answer = format!("{head}: {}\r\n\r\n{body}", body.len());
            tell.send(question).unwrap();
            socket.get_mut().write_all(answer.as_bytes()).unwrap();
        }
    });
    (url, questions)
}

#[test]
fn a_login_service_lets_a_client_in_only_by_saying_so() {
    let (directory, (url, questions)) = (TempDir::new().unwrap(), login_service());
    let own = User::new("own").unwrap().with_password("pencil").unwrap();
    let broker = builder(&directory).set("login_url", &url).user(own).start().unwrap();
    for (answer, topic, expected) in [
        ("204 ", "ann", Ok(())),
        ("200 allow\n", "ann", Ok(())),
        (r#"200 {"result": "allow", "user": "bob"}"#, "bob", Ok(())),
        (r#"200 {"result": "ignore"}"#, "ann", Err(WRONG)),
        ("200 deny", "ann", Err(WRONG)),
        ("403 ", "ann", Err(WRONG)),
        ("200 <html>", "ann", Err(UNAVAILABLE)),
        (r#"200 {"allowed": false}"#, "ann", Err(UNAVAILABLE)),
        ("307 ", "ann", Err(UNAVAILABLE)),
        ("500 ", "ann", Err(UNAVAILABLE)),
    ] {
        assert_eq!(try_as(&broker, ("ann", answer), topic), expected, "{answer}");
        let asked: Vec<_> = questions.try_iter().collect();
        let question = json!({ "user": "ann", "password": answer, "client": "", "protocol": "mqtt", "address": "127.0.0.1" });
        assert_eq!(asked, [question]);
    }
    assert_eq!(try_as(&broker, ("own", "204 "), "own"), Err(WRONG));
    assert!(
        questions.try_recv().is_err(),
        "a password for one of the broker's own users stays here"
    );
}

#[test]
fn a_hook_decides_and_its_panic_lets_nobody_in() {
    let directory = TempDir::new().unwrap();
    let broker = builder(&directory)
        .authenticate(|login| match &login.password[..] {
            b"pencil" => Decision::Allow,
            b"key" => Decision::AllowAs("bob".into()),
            b"panic" => panic!("the hook has a fault"),
            _ => Decision::Deny,
        })
        .start()
        .unwrap();
    assert_eq!(try_as(&broker, ("ann", "panic"), "ann"), Err(UNAVAILABLE));
    assert_eq!(try_as(&broker, ("ann", "pen"), "ann"), Err(WRONG));
    assert_eq!(try_as(&broker, ("ann", "pencil"), "ann"), Ok(()));
    assert_eq!(try_as(&broker, ("ann", "key"), "bob"), Ok(()));
    // The program's own client is above the rules.
    let own = broker.client().unwrap();
    own.publish(Message::new("anything", "x", Qos::AtLeastOnce)).unwrap();
    own.disconnect().unwrap();
    broker.shutdown().unwrap();
}

#[test]
fn a_reload_does_not_take_the_last_rule_away() {
    let directory = TempDir::new().unwrap();
    let broker = builder(&directory).start().unwrap();
    let error = broker.reload(Config::default()).unwrap_err().to_string();
    assert!(error.contains("no rule would be left"), "{error}");
    assert_eq!(try_as(&broker, ("", ""), "t"), Err(0x87));
}
