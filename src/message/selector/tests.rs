use fastrand::Rng;

use super::like::Pattern;
use super::*;
use crate::message::{Encodings, Fields, Kind, Message, MessageId, Origin, Qos, Value};
use crate::time::Timestamp;

/// Reads lines of `name:type:text`, in which `id` and `correlation` are those fields.
fn describe<'a>(message: &Message<'a>) -> Fields<'a> {
    let mut fields = Fields::default();
    for line in str::from_utf8(message.native).unwrap().lines() {
        let (name, rest) = line.split_once(':').unwrap();
        let (kind, text) = rest.split_once(':').unwrap();
        let value = Value::new(Kind::from_name(kind).unwrap(), text.as_bytes());
        match name {
            "id" => fields.id = Some(value),
            "correlation" => fields.correlation = Some(value),
            _ => fields.push(name, value),
        }
    }
    fields
}

fn selects(selector: &Selector, fields: &str) -> bool {
    let message = Message {
        topic: "a/b",
        payload: Default::default(),
        qos: Qos::AtLeastOnce,
        retain: false,
        id: MessageId { source: 1, part: 2, sequence: 3 },
        received: Timestamp(1_000),
        publisher: "",
        origin: Origin::Mqtt,
        native: fields.as_bytes(),
    };
    selector.matches(&Delivery::new(&message, describe, &mut Encodings::default()))
}

/// Tells false from unknown by asking for the opposite too.
fn truth(text: &str, fields: &str) -> Option<bool> {
    let parse =
        |text: &str| Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    let (is, is_not) = (parse(text), parse(&format!("NOT ({text})")));
    match (selects(&is, fields), selects(&is_not, fields)) {
        (true, true) => panic!("{text} is both true and false"),
        (false, false) => None,
        (is, _) => Some(is),
    }
}

const FIELDS: &str = "n:int:17\nbig:ulong:18446744073709551615\nf:float:1.1\nd:double:2.5\n\
    nan:double:NaN\ns:string:it's\ndigits:string:17\nyes:boolean:true\nnil:null:\nraw:binary:x\n\
    a.b-c:string:first\na.b-c:symbol:last\ngröße:long:-3";

fn assert_all(expected: Option<bool>, selectors: &[&str]) {
    for selector in selectors {
        assert_eq!(truth(selector, FIELDS), expected, "{selector}");
    }
}

#[test]
fn conditions_that_hold_are_true() {
    assert_all(
        Some(true),
        &[
            "n = 17 aNd n <> 18 AND n < 18 AND n <= 17 AND n > 16 AND n >= 17",
            "n = 0x11 AND n = 021 AND n = 17L AND n = 17. AND n = 1.7E+1 AND n = .17e2d",
            "1 + 2 * 3 = 7 AND (1 + 2) * 3 = 9 AND 7 - 2 - 1 = 4 AND 7 / 2 = 3 AND 7 / 2.0 = 3.5",
            "-größe = +3 AND - -n = 17 AND 0xE-1 = 13 AND -9223372036854775808 < 0",
            "big > 9223372036854775807 AND big - 1 < big",
            "f = 1.1f AND f <> 1.1 AND d * 2 = 5 AND nan <> nan AND 1.0 / 0 > big",
            "s = 'it''s' AND s <> 'IT''S' AND \"a.b-c\" = 'last'",
            "yes AND yes = TRUE AND yes <> false AND (n = 17) = yes",
            "n BETWEEN 17 AND 17 AND n NOT BETWEEN 18 AND 20 AND n NOT BETWEEN absent AND 3",
            "s IN ('a', 'it''s') AND s NOT IN ('a')",
            r"s LIKE 'i_%s' AND s NOT LIKE 'i' AND '5%' LIKE '_\%' ESCAPE '\'",
            "absent IS NULL AND nil IS NULL AND raw IS NOT NULL AND N IS NULL",
            "absent OR TRUE",
            "TRUE OR FALSE AND FALSE",
            "NOT n = 18 AND NOT NOT yes",
        ],
    );
    assert!(selects(&Selector::parse(" \t\n").unwrap(), ""));
}

#[test]
fn values_of_unlike_types_are_neither_equal_nor_unequal() {
    assert_all(
        Some(false),
        &[
            "digits = 17",
            "digits <> 17",
            "digits > 1",
            "s >= s",
            "yes = 1",
            "raw = 'x'",
            "raw = raw",
        ],
    );
    assert_all(Some(false), &["n IN ('17')", "n LIKE '%'", "s NOT BETWEEN 1 AND 2", "nan = nan"]);
}

#[test]
fn what_depends_on_a_missing_value_is_unknown() {
    assert_all(
        None,
        &["absent", "absent = 1", "nil <> 1", "n = NULL", "absent + 1 > 0", "absent AND TRUE"],
    );
    assert_all(None, &["absent OR FALSE", "absent NOT IN ('a')", "absent NOT LIKE 'a'"]);
    assert_all(None, &["n BETWEEN 1 AND absent", "n / 0 = 0", "big * big * big > 0", "s + 1 = 1"]);
    assert_all(Some(false), &["absent AND FALSE", "n BETWEEN 18 AND absent"]);
}

#[test]
fn jms_fields_read_as_a_jms_client_shows_them() {
    let defaults = "JMSMessageID = 'ID:AMQP_NO_PREFIX:1-2-3' AND JMSCorrelationID IS NULL \
        AND JMSPriority = 4 AND JMSTimestamp = 1000 AND JMSDeliveryTime = 1000 AND JMSType = 'a/b' \
        AND JMSDeliveryMode = 'PERSISTENT' AND JMSExpiration = 0 AND JMSXGroupID IS NULL";
    assert_eq!(truth(defaults, "JMSPriority:int:1"), Some(true));
    let carried = "mq.amqp.priority:ubyte:200\nmq.amqp.subject:string:car\n\
        mq.amqp.group-id:string:g\nmq.amqp.group-sequence:uint:2";
    let stated = "JMSPriority = 9 AND JMSType = 'car' AND JMSXGroupID = 'g' AND JMSXGroupSeq = 2";
    assert_eq!(truth(stated, carried), Some(true));

    for (id, as_message_id, as_correlation_id) in [
        ("string:ID:x", "ID:x", None),
        ("string:x", "ID:AMQP_NO_PREFIX:x", Some("x")),
        ("string:ID:AMQP_ULONG:1", "ID:AMQP_STRING:ID:AMQP_ULONG:1", None),
        ("ulong:42", "ID:AMQP_ULONG:42", None),
        ("uuid:0-1", "ID:AMQP_UUID:0-1", None),
        ("binary:jk", "ID:AMQP_BINARY:6A6B", None),
    ] {
        let correlation = as_correlation_id.unwrap_or(as_message_id);
        let both =
            format!("JMSMessageID = '{as_message_id}' AND JMSCorrelationID = '{correlation}'");
        assert_eq!(truth(&both, &format!("id:{id}\ncorrelation:{id}")), Some(true), "{id}");
    }
}

#[test]
fn an_error_says_where_and_what() {
    for (text, position, problem) in [
        ("é = 'open", 5, Problem::Unclosed),
        ("a.b = 1", 2, Problem::Character),
        ("a = 09", 5, Problem::Number),
        ("a = 1e999", 5, Problem::Number),
        ("a = 18446744073709551616", 5, Problem::Number),
        ("a = ", 5, Problem::Expected("a name, a literal or `(`")),
        ("a = 1 b", 7, Problem::Expected("an operator, or the end")),
        ("(a = 1", 7, Problem::Expected("an operator, or `)`")),
        ("a + 1", 1, Problem::Expected("a condition")),
        ("a AND 'b'", 7, Problem::Expected("a condition")),
        ("a > 'b'", 5, Problem::Expected("a number")),
        ("TRUE + 1 = 2", 1, Problem::Expected("a number")),
        ("a IN (1)", 7, Problem::Expected("a string in single quotes")),
        ("a NOT NULL", 7, Problem::Expected("BETWEEN, IN or LIKE")),
        ("a LIKE 'b' ESCAPE ''", 19, Problem::Expected("a string of one character")),
        ("a LIKE 'b!' ESCAPE '!'", 8, Problem::DanglingEscape),
        ("a OR JMSRedelivered", 6, Problem::Unselectable),
    ] {
        assert_eq!(
            Selector::parse(text).unwrap_err(),
            SelectorError { position, problem },
            "{text}"
        );
    }
}

#[test]
fn a_selector_is_served_up_to_each_limit_and_refused_past_it() {
    let check = |problem, limit: usize, build: &dyn Fn(usize) -> String| {
        assert!(selects(&Selector::parse(&build(limit)).unwrap(), FIELDS), "{problem}");
        assert_eq!(Selector::parse(&build(limit + 1)).unwrap_err().problem, problem);
    };
    check(Problem::TooDeep, MAX_NESTING, &|n| format!("{}yes{}", "(".repeat(n), ")".repeat(n)));
    check(Problem::TooDeep, MAX_NESTING, &|n| format!("{}yes", "NOT ".repeat(n)));
    check(Problem::TooDeep, MAX_NESTING, &|n| format!("{}n = 17", "-".repeat(n)));
    check(Problem::TooLong, MAX_LEN / 2 - 2, &|n| format!("0 <n{}", "+1".repeat(n)));
    check(Problem::TooManyPatterns, MAX_PATTERNS, &|n| vec!["s LIKE '%'"; n].join(" AND "));
    check(Problem::StretchTooLong, like::MAX_STRETCH, &|n| {
        format!("'{}' LIKE '%{}%'", "x".repeat(n), "_".repeat(n))
    });
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

#[test]
fn like_agrees_with_trying_every_way_to_match() {
    fn tries(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            (['%', rest @ ..], _) => (0..=text.len()).any(|skip| tries(rest, &text[skip..])),
            ([wanted, rest @ ..], [c, text @ ..]) => {
                [*c, '_'].contains(wanted) && tries(rest, text)
            }
            _ => false,
        }
    }
    let (mut rng, mut matched) = (Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let pattern =
            Vec::from_iter((0..rng.u8(..8)).map(|_| pick(&mut rng, &['a', 'é', '_', '%'])));
        let text = Vec::from_iter((0..rng.u8(..9)).map(|_| pick(&mut rng, &['a', 'é', '\n'])));
        let compiled = Pattern::new(&String::from_iter(&pattern), None).unwrap();
        let found = compiled.matches(&String::from_iter(&text));
        assert_eq!(found, tries(&pattern, &text), "{pattern:?} on {text:?}");
        matched += usize::from(found);
    }
    assert!(matched > 1_000);
    assert!(!Pattern::new(&"%a_".repeat(500), None).unwrap().matches(&"a".repeat(999)));
}

#[test]
fn logic_agrees_with_ranking_false_below_unknown_below_true() {
    fn condition(rng: &mut Rng, depth: u8) -> (String, u8) {
        if depth == 0 {
            let (text, rank) = pick(rng, &[("n < 0", 0), ("absent", 1), ("yes", 2)]);
            return (text.into(), rank);
        }
        let ((left, l), (right, r)) = (condition(rng, depth - 1), condition(rng, depth - 1));
        match rng.u8(..3) {
            0 => (format!("NOT {left}"), 2 - l),
            1 => (format!("({left} AND {right})"), l.min(r)),
            _ => (format!("({left} OR {right})"), l.max(r)),
        }
    }
    let mut rng = Rng::with_seed(2);
    for round in 0..1_000 {
        let (text, rank) = condition(&mut rng, (round % 5) as u8);
        assert_eq!(truth(&text, FIELDS), [Some(false), None, Some(true)][rank as usize], "{text}");
    }
}

#[test]
fn any_text_is_judged_or_refused_at_a_place_within_it() {
    let words = "n big nan s yes ( ) + - * / = < <> , ' \" 'a%' 0 1e 0x . 9223372036854775807 é \
        AND OR NOT IS NULL IN LIKE ESCAPE BETWEEN JMSType";
    let words: Vec<_> = words.split(' ').collect();
    let (mut rng, mut parsed) = (Rng::with_seed(3), 0);
    for _ in 0..30_000 {
        let text = Vec::from_iter((0..rng.u8(1..7)).map(|_| pick(&mut rng, &words)));
        let text = text.join(pick(&mut rng, &[" ", ""]));
        match Selector::parse(&text) {
            Ok(_) => parsed += usize::from(truth(&text, FIELDS).is_some()),
            Err(error) => assert!(error.position <= text.chars().count() + 1, "{text}"),
        }
    }
    assert!(parsed > 100);
}
