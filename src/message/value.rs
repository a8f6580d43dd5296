//! The value of a header or an id: readable text wherever it can be, and the type that it had.

use std::borrow::Cow;

macro_rules! kinds {
    ($($(#[$meta:meta])* $variant:ident = $name:literal,)*) => {
        /// The type of a value. Unless a variant says otherwise, its bytes are its usual text.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($(#[$meta])* $variant,)*
        }

        impl Kind {
            /// What `mq.types` calls it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

kinds! {
    String = "string",
    /// Any bytes.
    Binary = "binary",
    /// No bytes.
    Null = "null",
    Boolean = "boolean",
    Ubyte = "ubyte",
    Ushort = "ushort",
    Uint = "uint",
    Ulong = "ulong",
    Byte = "byte",
    Short = "short",
    Int = "int",
    Long = "long",
    Float = "float",
    Double = "double",
    /// Its IEEE 754 bits in hexadecimal, as for the wider two.
    Decimal32 = "decimal32",
    Decimal64 = "decimal64",
    Decimal128 = "decimal128",
    Char = "char",
    /// Milliseconds since the Unix epoch.
    Timestamp = "timestamp",
    Uuid = "uuid",
    Symbol = "symbol",
    /// A list, map, array or described value, in AMQP's encoding.
    Encoded = "amqp",
}

impl Kind {
    /// The type of bytes that came with none. A NUL gives away a packed number or the like.
    pub fn infer(bytes: &[u8]) -> Self {
        let is_text = !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
        if is_text { Self::String } else { Self::Binary }
    }

    /// Whether a value of this type is bytes rather than text.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Binary | Self::Encoded)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    pub kind: Kind,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self { kind: Kind::Null, bytes: Cow::Borrowed(&[]) };

    pub fn new(kind: Kind, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { kind, bytes: bytes.into() }
    }

    pub fn string(text: &'a str) -> Self {
        Self::new(Kind::String, text.as_bytes())
    }

    /// Bytes that came with no type.
    pub fn untyped(bytes: &'a [u8]) -> Self {
        Self::new(Kind::infer(bytes), bytes)
    }

    /// The value as text, unless it is null or not UTF-8.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.bytes).ok().filter(|_| self.kind != Kind::Null)
    }

    /// As [`Self::text`], for as long as the message lives.
    pub fn to_text(&self) -> Option<Cow<'a, str>> {
        match self.bytes {
            Cow::Borrowed(bytes) if self.kind != Kind::Null => {
                str::from_utf8(bytes).ok().map(Cow::Borrowed)
            }
            _ => self.text().map(|text| Cow::Owned(text.to_owned())),
        }
    }

    pub fn parse<T: std::str::FromStr>(&self) -> Option<T> {
        self.text()?.parse().ok()
    }

    /// The value, unless it is null.
    pub fn non_null(&self) -> Option<Self> {
        (self.kind != Kind::Null).then(|| self.clone())
    }

    /// Takes the type that `mq.types` states, if the bytes can be of that type.
    pub fn restore(&mut self, kind: Kind) {
        let fits = match kind {
            _ if self.kind == Kind::Null => false,
            Kind::Null => self.bytes.is_empty(),
            _ => kind.is_opaque() || self.text().is_some(),
        };
        if fits {
            self.kind = kind;
        }
    }
}
