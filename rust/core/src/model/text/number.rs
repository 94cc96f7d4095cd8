//! Single elements, written so that every bit comes back.

use std::fmt::Write;

use super::cursor::{Alphabet, Cursor, IDENTIFIER};
use crate::ir::DType;
use crate::model::Result;

pub(super) const NUMERAL: Alphabet = |it| IDENTIFIER(it) || matches!(it, '.' | '+' | '-');

/// A binary floating-point format.
#[derive(Clone, Copy, PartialEq)]
struct Format {
    bytes: usize,
    /// The NaN that is written without its bits.
    nan: u64,
}

enum Class {
    Bool,
    Signed,
    Unsigned,
    Real(Format),
    Complex(Format),
}

const HALF: Format = Format { bytes: 2, nan: 0x7e00 };
const BRAIN: Format = Format { bytes: 2, nan: 0x7fc0 };
const SINGLE: Format = Format { bytes: 4, nan: 0x7fc0_0000 };
const DOUBLE: Format = Format { bytes: 8, nan: 0x7ff8_0000_0000_0000 };

fn class(dtype: DType) -> Class {
    match dtype {
        DType::Bool => Class::Bool,
        DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => Class::Signed,
        DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64 => Class::Unsigned,
        DType::BFloat16 => Class::Real(BRAIN),
        DType::Float16 => Class::Real(HALF),
        DType::Float32 => Class::Real(SINGLE),
        DType::Float64 => Class::Real(DOUBLE),
        DType::Complex64 => Class::Complex(SINGLE),
        DType::Complex128 => Class::Complex(DOUBLE),
    }
}

fn load(bytes: &[u8]) -> u64 {
    let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    if cfg!(target_endian = "big") {
        bytes.iter().fold(0, push)
    } else {
        bytes.iter().rfold(0, push)
    }
}

fn store(out: &mut Vec<u8>, bits: u64, size: usize) {
    let start = if cfg!(target_endian = "big") { 8 - size } else { 0 };
    out.extend(&bits.to_ne_bytes()[start..start + size]);
}

pub(super) fn write_element(out: &mut String, dtype: DType, bytes: &[u8]) {
    let spare = 64_usize.saturating_sub(8 * bytes.len());
    let _ = match class(dtype) {
        Class::Bool if bytes[0] < 2 => write!(out, "{}", bytes[0] == 1),
        Class::Bool | Class::Unsigned => write!(out, "{}", load(bytes)),
        Class::Signed => write!(out, "{}", (load(bytes) << spare).cast_signed() >> spare),
        Class::Real(format) => write!(out, "{}", format.show(load(bytes))),
        Class::Complex(format) => {
            let (real, imaginary) = bytes.split_at(format.bytes);
            write!(out, "({}, {})", format.show(load(real)), format.show(load(imaginary)))
        }
    };
}

pub(super) fn read_element(cursor: &mut Cursor, dtype: DType, out: &mut Vec<u8>) -> Result<()> {
    let size = dtype.size() as usize;
    let half = 1_i128 << (8 * size.min(8) - 1);
    let bits = match class(dtype) {
        Class::Bool if cursor.keyword("true") => 1,
        Class::Bool if cursor.keyword("false") => 0,
        Class::Bool | Class::Unsigned => read_integer(cursor, dtype, 0..2 * half)?,
        Class::Signed => read_integer(cursor, dtype, -half..half)?,
        Class::Real(format) => format.read(cursor)?,
        Class::Complex(format) => {
            for sign in ["(", ","] {
                cursor.expect(sign)?;
                store(out, format.read(cursor)?, format.bytes);
            }
            return cursor.expect(")");
        }
    };
    store(out, bits, size);
    Ok(())
}

pub(super) fn show_float(value: f64) -> String {
    DOUBLE.show(value.to_bits())
}

pub(super) fn read_float(cursor: &mut Cursor) -> Result<f64> {
    DOUBLE.read(cursor).map(f64::from_bits)
}

fn read_integer(cursor: &mut Cursor, dtype: DType, range: std::ops::Range<i128>) -> Result<u64> {
    let start = cursor.place();
    match cursor.word(NUMERAL).parse() {
        Ok(number) if range.contains(&number) => Ok(number as u64),
        _ => cursor.fail(start, &format!("expected a value of {}", dtype.name())),
    }
}

impl Format {
    fn show(self, bits: u64) -> String {
        let text = match self.bytes {
            2 if self == BRAIN => format!("{:?}", f32::from_bits((bits as u32) << 16)),
            2 => format!("{:?}", widen(bits as u16)),
            4 => format!("{:?}", f32::from_bits(bits as u32)),
            _ => format!("{:?}", f64::from_bits(bits)),
        };
        match text.as_str() {
            "NaN" if bits == self.nan => "nan".into(),
            "NaN" => format!("0x{bits:x}"),
            _ => text,
        }
    }

    fn read(self, cursor: &mut Cursor) -> Result<u64> {
        let start = cursor.place();
        let word = cursor.word(NUMERAL);
        let bits = match (word.strip_prefix("0x"), self.bytes) {
            _ if word == "nan" => Some(self.nan),
            (Some(digits), size) => {
                u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() <= 2 * size)
            }
            (_, 2) if self == BRAIN => word.parse().ok().map(|it| upper_half(it).into()),
            (_, 2) => word.parse().ok().map(|it| narrow(it).into()),
            (_, 4) => word.parse().ok().map(|it: f32| it.to_bits().into()),
            _ => word.parse().ok().map(f64::to_bits),
        };
        cursor.locate(start, bits.ok_or("expected a number"))
    }
}

fn widen(half: u16) -> f32 {
    let (exponent, fraction) = (half >> 10 & 0x1f, f32::from(half & 0x3ff));
    let magnitude = match exponent {
        0x1f if fraction == 0.0 => f32::INFINITY,
        0x1f => f32::NAN,
        0 => fraction / 16_777_216.0,
        _ => (1024.0 + fraction) * (1_u32 << exponent) as f32 / 33_554_432.0,
    };
    if half >> 15 == 1 { -magnitude } else { magnitude }
}

/// The nearest bfloat16, with ties to even.
fn upper_half(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounding = if value.is_nan() { 0 } else { 0x7fff + (bits >> 16 & 1) };
    ((bits + rounding) >> 16) as u16
}

/// The nearest float16, with ties to even.
fn narrow(value: f64) -> u16 {
    let sign = u16::from(value.is_sign_negative()) << 15;
    if value.is_nan() {
        return sign | HALF.nan as u16;
    }
    let magnitude = value.abs().min(65536.0);
    let exponent = (magnitude.to_bits() >> 52).saturating_sub(1023 - 14);
    let units = (magnitude * 16_777_216.0 / (1_u64 << exponent) as f64).round_ties_even();
    // The leading one of a normal number, and a carry out of its fraction, add to the exponent.
    sign | (((exponent as u16) << 10) + units as u16)
}
