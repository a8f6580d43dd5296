use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;

use super::*;

const SAMPLE: &str = include_str!("../../deploy/tercet.toml");
const MANUAL: &str = include_str!("../../docs/configuration.md");

fn read(text: impl AsRef<[u8]>) -> Result<Config, String> {
    let mut config = Config::default();
    let read = config.read_toml(text.as_ref(), "/etc/tercet/t.toml");
    read.map(|()| config).map_err(|error| error.to_string().replace("/etc/tercet/t.toml, ", ""))
}

#[test]
fn the_manual_has_every_setting_with_its_default_and_no_other() {
    let rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| `"));
    let rows = rows.map(|row| row.split(" | ").map(|it| it.trim_matches('`')).collect::<Vec<_>>());
    let mut listed: Vec<_> = (rows
        .filter(|row| matches!(row.get(2), Some(&"reload" | &"restart"))))
    .map(|row| (row[0], row[1], row[2] == "restart"))
    .collect();
    let mut all: Vec<_> =
        Config::settings().iter().map(|it| (it.name, it.default, it.needs_restart())).collect();
    listed.sort_unstable();
    all.sort_unstable();
    assert_eq!(listed, all);
}

#[test]
fn the_default_limits_are_those_that_the_simulator_starts_from() {
    assert_eq!(
        format!("{:?}", Config::default().limits(1 << 40, 1)),
        format!("{:?}", Limits::default())
    );
}

#[test]
fn sizes_and_times_are_read_as_people_write_them() {
    for (text, bytes) in [
        ("\"10MB\"", 10_000_000),
        ("\"10 MiB\"", 10 << 20),
        ("' 1.5gib '", 3 << 29),
        ("4_096", 4096),
        ("0x100", 256),
    ] {
        assert_eq!(read(format!("backlog_size = {text}")).unwrap().backlog_size, bytes, "{text}");
    }
    for (text, millis) in
        [("'7d'", 604_800_000), ("'1h 30min'", 5_400_000), ("'5 s'", 5000), ("0", 0)]
    {
        let read = read(format!("sys_interval = {text}")).unwrap().sys_interval;
        assert_eq!(read, Duration::from_millis(millis), "{text}");
    }
}

#[test]
fn a_byte_order_mark_or_crlf_changes_nothing() {
    let text = format!("{SAMPLE}\n[[streams]]\nname = 's'\nfilters = [\n'a/#',\n]\n");
    let plain = format!("{:?}", read(&text).unwrap());
    let crlf = text.replace('\n', "\r\n");
    for saved in [format!("\u{feff}{text}"), format!("\u{feff}{crlf}"), crlf] {
        assert_eq!(format!("{:?}", read(saved).unwrap()), plain);
    }
}

#[test]
fn an_error_has_its_line_and_its_fix() {
    for (text, line, fix) in [
        ("\u{feff}\r\n\r\ncoers = 2\r\n", 3, "no setting \"coers\"; the nearest is cores"),
        ("data-dir = 'x'", 1, "the nearest is data_dir"),
        ("message_size = 1", 1, "the nearest is max_message_size"),
        ("\n[tls]\nkey = 'x'", 2, "not in sections, and there is no setting \"tls_key\""),
        ("[mqtt]\nport = 1", 1, "mqtt takes a value, and is no section"),
        ("sync = 'always'\nbacklog_size = 10MB", 2, "goes in quotes"),
        ("sync = “always”", 1, "straight"),
        ("cores = 1\ncores = 2", 2, "duplicate key"),
        ("backlog_size = '1,5 GB'", 1, "such as 10MB"),
        ("max_message_size = '1GB'", 1, "expected from 1.0 KiB to 64.0 MiB"),
        ("sys_interval = 10", 1, "a time with its unit"),
        ("cores = 0", 1, "cores is \"0\": expected a whole number from 1"),
        ("cores = [1]", 1, "one value, not a list"),
        ("mqtt = ['1883', 'ws://a:1']", 1, "mqtt is \"ws://a:1\": expected tcp:// or tls://"),
        ("mqtt = '1883?prxy'", 1, "the nearest is proxy"),
        ("[streams]\nname = 'a'", 1, "a line [[streams]]"),
        ("[[streams]]\nname = 'a'\nfilter = 'x'", 3, "the nearest is filters"),
        ("[[streams]]\nname = 'a'\n\ncores = 1", 4, "move it above"),
        ("[[queues]]\nname = 'a'\n[[queues]]\nmax_age = '1h'", 3, "name is missing"),
        ("[[queues]]\nname = 'a'\n[[queues]]\nname = 'a'", 3, "\"a\" is declared twice"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(fix), "{error}");
    }
    assert!(read(b"\xff\xfec\0").unwrap_err().contains("UTF-16"));
    assert!(read(b"\n# caf\xe9").unwrap_err().starts_with("line 2: this is not UTF-8"));
}

#[test]
fn a_file_with_an_error_sets_nothing() {
    let mut config = Config::default();
    assert!(config.read_toml(b"cores = 3\nsync = 'never'", "").is_err());
    assert_eq!(config.cores, None);
}

#[test]
fn a_relative_path_starts_at_the_file() {
    let config = read("data_dir = 'data'\ntls_crl = ['a,b', '/c']").unwrap();
    assert_eq!(config.data_dir, PathBuf::from("/etc/tercet/data"));
    assert_eq!(config.tls_crl, ["/etc/tercet/a,b", "/c"].map(PathBuf::from));
}

#[test]
fn a_variable_that_is_no_setting_is_no_error_and_a_misspelt_one_is_named() {
    let others = ["PASSWORD", "USER", "BIN", "SEEDS", "CONFIG", "PORT", "SERVICE_HOST"];
    let ours = [("CORES", "3\r"), ("MQTT", "1, tls://2"), ("SYNC", ""), ("DATA_DRI", "/x")];
    let variables = (others.map(|name| (name, "x")).into_iter().chain(ours))
        .map(|(name, value)| (format!("TERCET_{name}").into(), value.into()));
    let mut config = Config::default();
    let warnings = config.read_variables(variables).unwrap();
    assert!(warnings.len() == 1 && warnings[0].ends_with("TERCET_DATA_DIR?"), "{warnings:?}");
    assert_eq!((config.cores.unwrap().get(), config.sync), (3, SyncMode::Always));
    assert!(config.mqtt.iter().map(|it| (it.port, it.tls)).eq([(1, false), (2, true)]));

    let error = config.read_variables([("TERCET_SYNC".into(), "x".into())]).unwrap_err();
    assert_eq!(error.to_string(), "TERCET_SYNC is \"x\": expected always or interval");
}

#[test]
fn a_listener_is_written_like_a_url() {
    for (text, host, port, tls, proxy) in [
        ("0", "127.0.0.1", 0, false, false),
        (":1883", "127.0.0.1", 1883, false, false),
        ("TLS://0.0.0.0:8883/", "0.0.0.0", 8883, true, false),
        ("tcp://[::]:1?proxy", "::", 1, false, true),
        ("tls://mq.example:2?client_certificates=optional&proxy=no", "mq.example", 2, true, false),
    ] {
        let it: Listener = text.parse().unwrap();
        assert_eq!((&*it.host, it.port, it.tls, it.proxy), (host, port, tls, proxy), "{text}");
    }
    for text in ["", "a", "a:65536", "::1:2", "a:1/b", "1?client_certificates=off", "1?advertised"]
    {
        assert!(text.parse::<Listener>().is_err(), "{text}");
    }
    for (text, host, port) in [("a", "a", None), ("a:1", "a", Some(1)), ("[::1]", "::1", None)] {
        assert_eq!(text.parse(), Ok(Advertised { host: host.into(), port }));
    }
}

#[test]
fn a_stream_has_its_configs_under_kafkas_names() {
    let text = "[[streams]]\nname = 's'\nmax_age = '1h'\nmax_size = 'none'\n\
        configs = { segment.ms = 5, 'cleanup.policy' = ['compact', 'delete'] }";
    let config = read(text).unwrap();
    assert!(config.streams[0].configs.iter().map(|(name, value)| (&**name, &**value)).eq([
        ("cleanup.policy", "compact,delete"),
        ("retention.bytes", "-1"),
        ("retention.ms", "3600000"),
        ("segment.ms", "5"),
    ]));
}

proptest! {
    #[test]
    fn no_value_of_any_setting_panics(
        index in 0..Config::settings().len(),
        value in r"[0-9]{0,22}[-a-zA-Z0-9é:/?&=.,%\[\] ]{0,12}",
    ) {
        let mut config = Config::default();
        if config.set(Config::settings()[index].name, &value).is_ok() {
            config.limits(1 << 40, 1);
        }
    }
}
