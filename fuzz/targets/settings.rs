//! What people and clients write as text: the configuration, Mosquitto's files, hashes, SCRAM's
//! messages, and the configs of a stream.
#![no_main]

use tercet::unstable::auth::scram::Exchange;
use tercet::unstable::auth::{Declared, Hash, Policy};
use tercet::unstable::engine::stream::{Definition, Stream, StreamId};
use tercet::unstable::protocol::reader::Start;
use tercet::unstable::time::Timestamp;
use tercet::{Action, Config, PasswordHash, Resource, import};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Config::default().read_toml(bytes, "tercet.toml") {
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
    import::mosquitto_users(bytes).ok();
    let text = String::from_utf8_lossy(bytes);
    let (first, last) =
        (text.lines().next().unwrap_or_default(), text.lines().last().unwrap_or_default());
    if let Some(declared) =
        import::mosquitto_rules(bytes).ok().and_then(|it| Declared::new(&[], &it).ok())
    {
        let policy = Policy { declared: declared.into(), ..Policy::default() };
        policy.permit(Some(first.into()), last, true).allows(
            Action::Publish,
            Resource::Topic,
            last,
        );
    }
    if let Ok(hash) = first.parse::<PasswordHash>() {
        assert!(hash.to_string().parse::<PasswordHash>() == Ok(hash));
    }
    if let Ok((exchange, _)) =
        Exchange::begin(Hash::Sha256, first.as_bytes(), &Policy::default(), (b"", b"s"))
    {
        assert!(exchange.finish(last.as_bytes()).is_err(), "there is no user to log in as");
    }
    Start::parse(first, Timestamp(1_800_000_000_000)).ok();
    let configs = text.lines().filter_map(|line| line.split_once('='));
    let configs = configs.map(|(name, value)| (name.into(), value.into())).collect();
    if let Ok(stream) = Stream::new(Definition {
        id: StreamId(1),
        uuid: 0,
        name: "s".into(),
        partitions: 1,
        configs,
    }) {
        stream.topics.of_record(Some(first.as_bytes()), Some(last)).ok();
    }
});
