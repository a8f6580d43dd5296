//! Format codes (section 1.6). The high four bits of a code say how wide its data is (1.2).

pub const DESCRIBED: u8 = 0x00;
pub const NULL: u8 = 0x40;
pub const TRUE: u8 = 0x41;
pub const FALSE: u8 = 0x42;
pub const UINT0: u8 = 0x43;
pub const ULONG0: u8 = 0x44;
pub const LIST0: u8 = 0x45;
pub const UBYTE: u8 = 0x50;
pub const BYTE: u8 = 0x51;
pub const SMALL_UINT: u8 = 0x52;
pub const SMALL_ULONG: u8 = 0x53;
pub const SMALL_INT: u8 = 0x54;
pub const SMALL_LONG: u8 = 0x55;
pub const BOOLEAN: u8 = 0x56;
pub const USHORT: u8 = 0x60;
pub const SHORT: u8 = 0x61;
pub const UINT: u8 = 0x70;
pub const INT: u8 = 0x71;
pub const FLOAT: u8 = 0x72;
pub const CHAR: u8 = 0x73;
pub const DECIMAL32: u8 = 0x74;
pub const ULONG: u8 = 0x80;
pub const LONG: u8 = 0x81;
pub const DOUBLE: u8 = 0x82;
pub const TIMESTAMP: u8 = 0x83;
pub const DECIMAL64: u8 = 0x84;
pub const DECIMAL128: u8 = 0x94;
pub const UUID: u8 = 0x98;
pub const BINARY8: u8 = 0xA0;
pub const STRING8: u8 = 0xA1;
pub const SYMBOL8: u8 = 0xA3;
pub const BINARY32: u8 = 0xB0;
pub const STRING32: u8 = 0xB1;
pub const SYMBOL32: u8 = 0xB3;
pub const LIST8: u8 = 0xC0;
pub const MAP8: u8 = 0xC1;
pub const LIST32: u8 = 0xD0;
pub const MAP32: u8 = 0xD1;
pub const ARRAY8: u8 = 0xE0;
pub const ARRAY32: u8 = 0xF0;

/// Set in the code of a sized type whose size and count take four bytes each, not one.
pub const WIDE: u8 = 0x10;

/// The width of the data of a type that has no size before it.
#[inline]
pub const fn fixed_width(code: u8) -> Option<usize> {
    match code >> 4 {
        0x4 => Some(0),
        0x5 => Some(1),
        0x6 => Some(2),
        0x7 => Some(4),
        0x8 => Some(8),
        0x9 => Some(16),
        _ => None,
    }
}
