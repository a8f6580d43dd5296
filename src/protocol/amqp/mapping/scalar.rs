//! AMQP's typed values as readable text with a type, and back.

use uuid::Uuid;

use crate::codec::amqp::{self, Data, Encode, MessageId};
use crate::message::{Kind, Value};

pub fn to_value(data: Data<'_>) -> Value<'_> {
    let text = |kind, text: String| Value::new(kind, text.into_bytes());
    match data {
        Data::Null => Value::NULL,
        Data::String(text) => Value::string(text),
        Data::Symbol(text) => Value::new(Kind::Symbol, text.as_bytes()),
        Data::Binary(bytes) => Value::new(Kind::Binary, bytes),
        Data::Bool(value) => text(Kind::Boolean, value.to_string()),
        Data::Ubyte(n) => text(Kind::Ubyte, n.to_string()),
        Data::Ushort(n) => text(Kind::Ushort, n.to_string()),
        Data::Uint(n) => text(Kind::Uint, n.to_string()),
        Data::Ulong(n) => text(Kind::Ulong, n.to_string()),
        Data::Byte(n) => text(Kind::Byte, n.to_string()),
        Data::Short(n) => text(Kind::Short, n.to_string()),
        Data::Int(n) => text(Kind::Int, n.to_string()),
        Data::Long(n) => text(Kind::Long, n.to_string()),
        // `Debug` is the shortest text that reads back the same, with an exponent where it helps.
        Data::Float(n) => text(Kind::Float, format!("{n:?}")),
        Data::Double(n) => text(Kind::Double, format!("{n:?}")),
        Data::Decimal32(n) => text(Kind::Decimal32, format!("{:08x}", u32::from_be_bytes(n))),
        Data::Decimal64(n) => text(Kind::Decimal64, format!("{:016x}", u64::from_be_bytes(n))),
        Data::Decimal128(n) => text(Kind::Decimal128, format!("{:032x}", u128::from_be_bytes(n))),
        Data::Char(c) => text(Kind::Char, c.to_string()),
        Data::Timestamp(time) => text(Kind::Timestamp, time.0.to_string()),
        Data::Uuid(id) => text(Kind::Uuid, Uuid::from_bytes(id.0).to_string()),
        Data::List(_) | Data::Map(_) | Data::Array(_) | Data::Described(..) => {
            let mut encoded = Vec::new();
            data.encode(&mut encoded);
            Value::new(Kind::Encoded, encoded)
        }
    }
}

/// The value in its stated type, or as it came if it does not read as that type.
pub fn to_data<'v>(value: &'v Value<'_>) -> Data<'v> {
    typed(value).unwrap_or_else(|| untyped(&value.bytes))
}

/// Bytes with no type of their own, as a key is.
pub fn untyped(bytes: &[u8]) -> Data<'_> {
    match str::from_utf8(bytes) {
        Ok(text) if Kind::infer(bytes) == Kind::String => Data::String(text),
        _ => Data::Binary(bytes),
    }
}

/// An id can have only four of the types (sections 3.2.11 to 3.2.14).
pub fn to_id<'v>(value: &'v Value<'_>) -> MessageId<'v> {
    match to_data(value) {
        Data::Ulong(id) => MessageId::Ulong(id),
        Data::Uuid(id) => MessageId::Uuid(id),
        Data::Binary(id) => MessageId::Binary(id),
        _ => value.text().map_or(MessageId::Binary(&value.bytes), MessageId::String),
    }
}

fn typed<'v>(value: &'v Value<'_>) -> Option<Data<'v>> {
    let bits = || u128::from_str_radix(value.text()?, 16).ok();
    Some(match value.kind {
        Kind::Null => Data::Null,
        Kind::String => Data::String(value.text()?),
        Kind::Symbol => Data::Symbol(value.text().filter(|text| text.is_ascii())?),
        Kind::Binary => Data::Binary(&value.bytes),
        Kind::Boolean => Data::Bool(value.parse()?),
        Kind::Ubyte => Data::Ubyte(value.parse()?),
        Kind::Ushort => Data::Ushort(value.parse()?),
        Kind::Uint => Data::Uint(value.parse()?),
        Kind::Ulong => Data::Ulong(value.parse()?),
        Kind::Byte => Data::Byte(value.parse()?),
        Kind::Short => Data::Short(value.parse()?),
        Kind::Int => Data::Int(value.parse()?),
        Kind::Long => Data::Long(value.parse()?),
        Kind::Float => Data::Float(value.parse()?),
        Kind::Double => Data::Double(value.parse()?),
        Kind::Decimal32 => Data::Decimal32(u32::try_from(bits()?).ok()?.to_be_bytes()),
        Kind::Decimal64 => Data::Decimal64(u64::try_from(bits()?).ok()?.to_be_bytes()),
        Kind::Decimal128 => Data::Decimal128(bits()?.to_be_bytes()),
        Kind::Char => Data::Char(value.parse()?),
        Kind::Timestamp => Data::Timestamp(amqp::Timestamp(value.parse()?)),
        Kind::Uuid => Data::Uuid(amqp::Uuid(value.parse::<Uuid>()?.into_bytes())),
        Kind::Encoded => match amqp::Value::parse(&value.bytes) {
            Ok((value, [])) => value.data(),
            _ => Data::Binary(&value.bytes),
        },
    })
}
