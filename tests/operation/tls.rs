//! TLS on the listeners. Outside clients have their turn in `interop/test_tls.py`.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;

use rcgen::SanType;
use rustls::version::{TLS12, TLS13};
use rustls::{HandshakeKind, StreamOwned};
use tercet::client::{Client, Options, Qos, Subscription, Tls};
use tercet::unstable::codec::kafka::messages::MetadataRequest;
use tercet::unstable::shard::certified_name;
use tercet::{Broker, Builder, Message};

use crate::authority::{Authority, Secured, begin, secure};
use crate::support::binary::{Process, serve, tercet};
use crate::support::kafka::Kafka;
use crate::wire::{Wire, connect_packet, dial};

fn builder(authority: &Authority) -> Builder {
    let broker = Broker::builder().data_dir(authority.path("data")).cores(2);
    broker.set("tls_certificate", &authority.file("server.pem"))
}

fn addresses<const N: usize>(broker: &Broker) -> [SocketAddr; N] {
    broker.listeners().iter().map(|it| it.address).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn messages_of_every_size_cross_between_tls_clients_on_all_cores() {
    let authority = Authority::new();
    let broker = builder(&authority).set("mqtt", "tls://0").start().unwrap();
    let connect = |number: usize| {
        let mut options = Options::new(broker.addresses().mqtt.unwrap().to_string());
        options.client_id = format!("client-{number}");
        options.reconnect_for = Default::default();
        options.tls.insert(Tls::default()).ca_file = Some(authority.path("ca.pem"));
        let client = Client::connect(options).unwrap();
        client.subscribe(Subscription::new("all", Qos::AtLeastOnce)).unwrap();
        client
    };
    let clients: Vec<_> = (0..6).map(connect).collect();
    let payload = |len: usize| (0..len).map(|at| (at % 251) as u8).collect::<Vec<_>>();
    let payloads = [0, 1, 16_384, 131_072, 2_000_000, 5, 131_073, 9].map(payload);
    for payload in &payloads {
        clients[0].enqueue(Message::new("all", payload.clone(), Qos::AtLeastOnce)).unwrap();
    }
    for client in &clients {
        payloads.iter().for_each(|payload| assert!(client.recv().unwrap().payload == payload));
    }
}

#[test]
fn a_handshake_and_its_header_may_come_a_byte_at_a_time_or_all_at_once() {
    let authority = Authority::new();
    let broker = builder(&authority)
        .set("mqtt", "tls://0?proxy")
        .set("allow_anonymous", "true")
        .start()
        .unwrap();
    for (version, part) in [(&TLS12, 1), (&TLS13, 1), (&TLS12, 1 << 20), (&TLS13, 1 << 20)] {
        let mut socket = dial(broker.addresses().mqtt.unwrap());
        let mut tls = begin(&authority.client(None, version));
        tls.writer().write_all(&connect_packet("slow")).unwrap();
        let mut bytes = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n".to_vec();
        loop {
            while tls.wants_write() {
                tls.write_tls(&mut bytes).unwrap();
            }
            std::mem::take(&mut bytes).chunks(part).for_each(|it| socket.write_all(it).unwrap());
            if !tls.is_handshaking() {
                break;
            }
            assert_ne!(tls.read_tls(&mut socket).unwrap(), 0);
            tls.process_new_packets().unwrap();
        }
        let mut stream = StreamOwned::new(tls, socket);
        assert!(stream.is_answered(&[], &[0x20, 2, 0, 0]));
        if version == &TLS13 {
            stream.conn.refresh_traffic_keys().unwrap();
        }
        assert!(stream.pings());
        stream.write_all(&[0xe0, 0]).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0, "it ends with close_notify");
    }
}

#[test]
fn a_crowd_of_handshakes_is_served_beside_a_live_client() {
    let authority = Authority::new();
    let broker =
        builder(&authority).set("mqtt", "tls://0").set("connect_timeout", "1min").start().unwrap();
    let (client, [address]) = (authority.client(None, &TLS13), addresses(&broker));
    let mut live = secure(&client, address);
    assert!(live.connects("live"));
    let mut crowd: Vec<_> = (0..200).map(|_| secure(&client, address)).collect();
    crowd.iter_mut().for_each(|it| _ = it.conn.write_tls(&mut it.sock).unwrap());
    for (number, stream) in crowd.iter_mut().enumerate() {
        assert!(live.pings() && stream.connects(&number.to_string()));
    }
}

#[test]
fn each_listener_asks_for_certificates_as_it_is_told() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    authority.issue("known.pem", 2, Some("known"), &[]);
    stranger.issue("unknown.pem", 2, Some("known"), &[]);
    let mqtt = "tls://0, tls://0?client_certificates=optional, tls://0?client_certificates=off";
    let broker = builder(&authority).set("tls_client_ca", &authority.file("ca.pem"));
    let broker = broker.set("mqtt", mqtt).set("http", "https://0").start().unwrap();
    let [required, optional, off, http] = addresses(&broker);
    for version in [&TLS12, &TLS13] {
        for (own, expected) in [
            (Some(authority.path("known.pem")), [true, true, true]),
            (None, [true, true, false]),
            (Some(stranger.path("unknown.pem")), [true, false, false]),
        ] {
            // In this order, each is offered the ticket of a listener that asks for less.
            let client = authority.client(own.as_deref(), version);
            let connected = [off, optional, required].map(|it| secure(&client, it).connects("c"));
            assert_eq!(connected, expected, "{own:?}");
            assert_eq!(secure(&client, http).gets_status(), expected[2]);
        }
    }
}

#[test]
fn a_certificate_is_named_by_its_common_name_or_else_its_first_other() {
    let authority = Authority::new();
    let address = SanType::IpAddress([192, 0, 2, 1].into());
    let uri = SanType::URI("spiffe://example/a".try_into().unwrap());
    let mail = SanType::Rfc822Name("a@example.com".try_into().unwrap());
    for (common, others, name) in [
        (Some("pump é"), vec![uri.clone()], Some("pump é")),
        (None, vec![address.clone(), uri, mail.clone()], Some("spiffe://example/a")),
        (None, vec![mail], Some("a@example.com")),
        (None, vec![address], None),
    ] {
        let certificate = authority.issue("any.pem", 2, common, &others);
        assert_eq!(certified_name(&[certificate]).as_deref(), name);
    }
}

#[test]
fn a_reload_changes_the_certificate_and_ends_only_what_is_revoked() {
    let authority = Authority::new();
    let clients = [("kept.pem", 2), ("lost.pem", 3)].map(|(file, serial)| {
        authority.issue(file, serial, Some(file), &[]);
        authority.client(Some(&authority.path(file)), &TLS13)
    });
    authority.revoke(&[]);
    let broker = builder(&authority).set("mqtt", "tls://0").set("http", "tls://0");
    let broker = broker.set("tls_client_ca", &authority.file("ca.pem"));
    let broker = broker.set("tls_crl", &authority.file("crl.pem")).start().unwrap();
    let [mqtt, http] = addresses(&broker);
    let [mut kept, mut lost] = clients.each_ref().map(|client| secure(client, mqtt));
    assert!(kept.connects("kept") && lost.connects("lost"));
    let mut resumed = secure(&clients[1], mqtt);
    assert!(resumed.connects("resumed"));
    assert_eq!(resumed.conn.handshake_kind(), Some(HandshakeKind::Resumed));
    // Its handshake begins before the reload, and ends after it.
    let mut late = secure(&clients[1], mqtt);
    late.conn.write_tls(&mut late.sock).unwrap();
    late.conn.read_tls(&mut late.sock).unwrap();
    late.conn.process_new_packets().unwrap();
    let [mut kept_http, mut lost_http] = clients.each_ref().map(|client| secure(client, http));
    assert!(kept_http.gets_status() && lost_http.gets_status());

    fs::write(authority.path("server.pem"), "half written").unwrap();
    authority.revoke(&[3]);
    let error = broker.reload(broker.config()).unwrap_err().to_string();
    assert!(error.contains("server.pem\" as tls_certificate: it holds no PEM"), "{error}");
    assert!(lost.pings() && secure(&clients[0], mqtt).connects("meanwhile"));

    let renewed = authority.renew_server();
    assert!(broker.reload(broker.config()).unwrap().is_empty());
    late.connects("late");
    [lost, resumed, late].iter_mut().for_each(Wire::await_end);
    assert!(kept.pings() && kept_http.gets_status() && !lost_http.gets_status());
    let [mut kept, mut lost] = clients.each_ref().map(|client| secure(client, mqtt));
    assert!(kept.connects("again") && !lost.connects("lost"));
    assert_eq!(kept.conn.peer_certificates().unwrap(), [renewed]);
}

impl Kafka for Secured {
    fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut frame = vec![0; 4];
        self.write_all(request).and_then(|()| self.read_exact(&mut frame)).ok()?;
        frame.resize(4 + u32::from_be_bytes(frame[..].try_into().unwrap()) as usize, 0);
        self.read_exact(&mut frame[4..]).ok().map(|()| frame)
    }
}

fn advertised(mut client: impl Kafka) -> String {
    let broker = client.call(12, &MetadataRequest::default()).unwrap().brokers.remove(0);
    format!("{}:{}", broker.host, broker.port)
}

#[test]
fn kafka_advertises_the_listener_that_was_reached() {
    let authority = Authority::new();
    let kafka = "0, tls://0, tls://0?advertised=mq.example:443, 0?proxy";
    let broker =
        builder(&authority).set("kafka", kafka).set("allow_anonymous", "true").start().unwrap();
    let ([plain, tls, named, proxy], client) = (addresses(&broker), authority.client(None, &TLS13));
    assert_eq!(advertised(dial(plain)), plain.to_string());
    assert_eq!(advertised(secure(&client, tls)), format!("localhost:{}", tls.port()));
    assert_eq!(advertised(secure(&client, named)), "mq.example:443");
    let mut proxied = dial(proxy);
    proxied.write_all(b"PROXY TCP4 192.0.2.1 192.0.2.2 1 9092\r\n").unwrap();
    assert_eq!(advertised(proxied), "192.0.2.2:9092");

    // By its address, a client asks for no name. Nor does Java for `localhost`.
    let nameless = || {
        let name = rustls::pki_types::ServerName::from(tls.ip());
        StreamOwned::new(rustls::ClientConnection::new(client.clone(), name).unwrap(), dial(tls))
    };
    assert_eq!(advertised(nameless()), tls.to_string());

    let mut config = broker.config();
    config.set("kafka_advertised", "all.example").unwrap();
    broker.reload(config).unwrap();
    assert_eq!(advertised(secure(&client, tls)), format!("all.example:{}", tls.port()));
    assert_eq!(advertised(secure(&client, named)), "mq.example:443");
}

#[test]
fn files_that_cannot_be_used_are_named_with_the_cause() {
    let authority = Authority::new();
    authority.issue("other.pem", 2, None, &[]);
    authority.revoke(&[]);
    fs::write(authority.path("locked.pem"), "-----BEGIN ENCRYPTED PRIVATE KEY-----\n").unwrap();
    let server = fs::read_to_string(authority.path("server.pem")).unwrap();
    fs::write(authority.path("saved.pem"), format!("\u{feff}{}", server.replace('\n', "\r\n")))
        .unwrap();
    let check = |settings: &str| {
        let (mut config, text) =
            (tercet::Config::default(), format!("mqtt = 'tls://0'\n{settings}"));
        config.read_toml(text.as_bytes(), authority.path("tercet.toml")).unwrap();
        Broker::check(&config).map_err(|error| error.to_string())
    };
    assert_eq!(check("tls_certificate = 'saved.pem'"), Ok(()));
    assert!(check("").unwrap_err().contains("needs tls_certificate"));
    for (settings, cause) in [
        ("tls_key = 'missing'", "missing\" as tls_key: No such file"),
        ("tls_key = 'ca.pem'", "no PEM private key"),
        ("tls_key = 'other.pem'", "not the key of the first certificate"),
        ("tls_key = 'locked.pem'", "passphrase"),
        ("tls_client_certificates = 'optional'", "need tls_client_ca"),
        ("tls_crl = 'crl.pem'", "tls_crl needs tls_client_ca"),
        ("tls_client_ca = 'ca.pem'\ntls_crl = 'ca.pem'", "no revocation list"),
        ("tls_client_ca = 'ca.pem'\ntls_crl = ['crl.pem', 'crl.pem']", "has another list"),
    ] {
        let error = check(&format!("tls_certificate = 'server.pem'\n{settings}")).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_commands_reach_https_and_the_log_says_why_a_handshake_failed() {
    let authority = Authority::new();
    authority.issue("admin.pem", 2, Some("admin"), &[]);
    let [server, ca, admin] = ["server.pem", "ca.pem", "admin.pem"].map(|it| authority.file(it));
    let options = [
        ("http", "tls://0"),
        ("mqtt", "tls://0"),
        ("tls-certificate", &server),
        ("tls-client-ca", &ca),
        ("tls-min-version", "1.3"),
    ];
    let broker = Process::start(serve(&authority.path("data"), &options)).unwrap();
    let status = |scheme: &str, flags: &[&str]| {
        let http = format!("--http={scheme}{}", broker.addresses["http-tls"]);
        let output = tercet().args(["status", &http]).args(flags).output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(status("https://", &["--ca-file", &ca, "--cert-file", &admin]), (true, "".into()));
    for (scheme, flags, advice) in [
        ("", &[][..], "use --http=https://"),
        ("https://", &["--cert-file", &admin], "check --ca-file"),
        ("", &["--ca-file", &ca], "--cert-file"),
    ] {
        let (is_done, error) = status(scheme, flags);
        assert!(!is_done && error.contains(advice), "{error}");
    }

    let mqtt = broker.addresses["mqtt-tls"];
    assert!(!dial(mqtt).connects("plain"));
    broker.log_until(|line| line.contains("it does not speak TLS"));
    let old = authority.client(Some(admin.as_ref()), &TLS12);
    assert!(!secure(&old, mqtt).connects("old"));
    broker.log_until(|line| line.contains("TLS failed: peer is incompatible"));
}
