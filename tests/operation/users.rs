//! `tercet user`, `tercet acl`, and who may use the HTTP API.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::binary::{Process, serve};
use crate::support::fixture::contents;

/// Runs a command as `user`, whose password is its name and `-secret`. That of any new user is
/// the same, by the last word of `arguments`.
fn run_as(broker: &Process, user: &str, arguments: &str) -> Result<String, String> {
    let mut command = broker.command(arguments);
    command.env("TERCET_USER", user).env("TERCET_PASSWORD", format!("{user}-secret"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let new = format!("{}-secret\r\n", arguments.rsplit(' ').next().unwrap());
    child.stdin.take().unwrap().write_all(new.as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

fn call(broker: &Process, user: &str, (method, path): (&str, &str), body: Value) -> (u16, String) {
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build(),
    );
    let mut request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("http://{}{path}", broker.addresses["http"]))
        .header("content-type", "application/json");
    if !user.is_empty() {
        let login = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{user}-secret"));
        request = request.header("authorization", format!("Basic {login}"));
    }
    let mut response = agent.run(request.body(body.to_string()).unwrap()).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

fn started(directory: &TempDir, commands: &[&str]) -> Process {
    let broker = Process::start(serve(&directory.path().join("data"), &[])).unwrap();
    commands.iter().for_each(|command| drop(run_as(&broker, "", command).unwrap()));
    broker
}

#[track_caller]
fn assert_refused(result: Result<String, String>, reason: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn the_api_is_open_on_loopback_until_there_is_an_administrator_and_no_password_is_kept() {
    let directory = TempDir::new().unwrap();
    let broker = started(&directory, &["user add --client dev-1 ann", "user add --admin root"]);
    assert_refused(run_as(&broker, "", "user list"), "a login is required");
    assert_refused(run_as(&broker, "eve", "user list"), "the user name or password is wrong");
    assert_refused(run_as(&broker, "ann", "user add --admin eve"), "only an administrator");
    let created = call(
        &broker,
        "root",
        ("POST", "/v1/users"),
        json!({ "name": "bob", "password": "bob-secret" }),
    );
    assert_eq!(created.0, 201);
    assert_refused(
        run_as(&broker, "root", "user add bob"),
        "there is a user named \"bob\" already",
    );
    assert_refused(
        run_as(&broker, "root", "user set --client dev-1 bob"),
        "belongs to the user \"ann\"",
    );
    run_as(&broker, "root", "user set --admin true bob").unwrap();
    run_as(&broker, "bob", "user password --iterations 5000 bob").unwrap();
    run_as(&broker, "bob", "user delete root").unwrap();
    let (_, log) = broker.end(Signal::KILL);

    let broker = started(&directory, &[]);
    let listed: Value =
        serde_json::from_str(&run_as(&broker, "bob", "user list --json").unwrap()).unwrap();
    let user = |name, admin, clients: &[&str]| json!({ "name": name, "admin": admin, "has_password": true, "clients": clients, "declared": false });
    assert_eq!(
        listed,
        json!({ "users": [user("ann", false, &["dev-1"]), user("bob", true, &[])] })
    );
    for bytes in contents(directory.path()).into_values().chain([log.into_bytes()]) {
        assert!(memchr::memmem::find(&bytes, b"-secret").is_none());
    }
}

#[test]
fn every_route_but_the_open_ones_needs_a_login_and_gives_a_user_without_rights_nothing() {
    let directory = TempDir::new().unwrap();
    let setup = [
        "stream create x",
        "queue create x",
        "acl allow publish --topic t",
        "user add ann",
        "user add --admin root",
    ];
    let broker = started(&directory, &setup);
    let document: Value =
        serde_json::from_str(&call(&broker, "", ("GET", "/openapi.json"), json!({})).1).unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        let is_open = ["/healthz", "/readyz", "/openapi.json"].contains(&&**path);
        let (path, body) = match &**path {
            "/v1/subscribe" => (format!("{path}?filter=x"), json!({})),
            "/v1/publish" => (path.clone(), json!({ "topic": "x", "qos": 0 })),
            _ => (path.replace("{name}", "x").replace("{index}", "0"), json!({ "name": "y" })),
        };
        for method in item.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let statuses = ["", "ann"]
                .map(|user| call(&broker, user, (&method.to_uppercase(), &path), body.clone()).0);
            assert_eq!(statuses, if is_open { [200; 2] } else { [401, 403] }, "{method} {path}");
        }
    }
}

#[test]
fn the_access_list_holds_over_http() {
    let directory = TempDir::new().unwrap();
    let broker = started(
        &directory,
        &[
            "stream create s --filter secret/#",
            "user add ann",
            "acl allow publish,subscribe --topic u/{user}/#",
            "acl allow administer --queue {user}.* --for ann",
            "acl allow subscribe --stream s",
            "user add --admin root",
        ],
    );
    let as_ann = |command| run_as(&broker, "ann", command);
    as_ann("queue create ann.jobs --filter u/ann/#").unwrap();
    assert_refused(as_ann("queue create ann.spy --filter #"), "`subscribe` on the topic \"#\"");
    assert_refused(as_ann("queue create jobs"), "`administer` on the queue \"jobs\"");
    assert_refused(as_ann("queue peek ann.jobs"), "`subscribe` on the queue");
    assert_refused(as_ann("stream delete s"), "`administer` on the stream");
    let publish =
        |topic| call(&broker, "ann", ("POST", "/v1/publish"), json!({ "topic": topic })).0;
    assert_eq!([publish("u/ann/x"), publish("u/bob/x")], [200, 403]);

    run_as(&broker, "root", "acl allow subscribe --group g").unwrap();
    assert_refused(as_ann("group reset g --to earliest --stream s"), "`administer` on the group");
    run_as(&broker, "root", "acl remove allow subscribe --group g").unwrap();

    let read = || call(&broker, "ann", ("GET", "/v1/streams/s/partitions/0/records"), json!({})).0;
    assert_eq!(read(), 200);
    run_as(&broker, "root", "acl deny subscribe --topic secret/x").unwrap();
    assert_eq!(read(), 403);
    run_as(&broker, "root", "acl remove deny subscribe --topic secret/x").unwrap();
    assert_eq!(read(), 200);

    assert_refused(as_ann("status"), "$SYS/#");
    run_as(&broker, "root", "acl allow subscribe --topic $SYS/# --for ann").unwrap();
    as_ann("status").unwrap();
    assert_refused(as_ann("acl clear"), "only an administrator");
    assert_eq!(run_as(&broker, "root", "acl list").unwrap().lines().count(), 5);
}

#[test]
fn a_subscription_that_needed_no_login_ends_with_the_first_administrator() {
    let directory = TempDir::new().unwrap();
    let broker = started(&directory, &[]);
    let agent = ureq::Agent::from(
        ureq::Agent::config_builder()
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(60)))
            .build(),
    );
    let mut open = agent
        .get(format!("http://{}/v1/subscribe?filter=t", broker.addresses["http"]))
        .call()
        .unwrap();
    run_as(&broker, "", "user add --admin root").unwrap();
    assert!(
        open.body_mut()
            .read_to_string()
            .unwrap()
            .ends_with("{\"error\":\"a login is required\"}\n")
    );
}

#[test]
fn an_import_is_checked_whole_before_any_of_it_is_sent_and_may_be_long() {
    let directory = TempDir::new().unwrap();
    let (broker, file) = (started(&directory, &[]), directory.path().join("acl"));
    let import = || broker.run(&format!("acl import {}", file.display()));
    let lines: String = (0..1100).map(|n| format!("user u{n}\r\ntopic read t/{n}\r\n")).collect();
    fs::write(&file, format!("{lines}topic denny secret\r\n")).unwrap();
    assert_refused(import(), "line 2201: expected read, write, readwrite or deny");
    assert!(broker.run("acl list").unwrap().starts_with("there are no rules"));
    fs::write(&file, lines).unwrap();
    assert_eq!([import(), import()], [0; 2].map(|_| Ok("imported 1100 rules\n".into())));
    assert_eq!(broker.run("acl list").unwrap().lines().count(), 1101);
}
