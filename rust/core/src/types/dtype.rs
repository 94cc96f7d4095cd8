//! Element types, and single elements known while planning.

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $($variant),*
        }

        impl DType {
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// NumPy's name for the type.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }

            /// Bytes per element.
            pub fn size(self) -> i64 {
                match self {
                    $(Self::$variant => $size),*
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1,
    Int8 "int8" 1,
    Int16 "int16" 2,
    Int32 "int32" 4,
    Int64 "int64" 8,
    UInt8 "uint8" 1,
    UInt16 "uint16" 2,
    UInt32 "uint32" 4,
    UInt64 "uint64" 8,
    Float16 "float16" 2,
    BFloat16 "bfloat16" 2,
    Float32 "float32" 4,
    Float64 "float64" 8,
    Complex64 "complex64" 8,
    Complex128 "complex128" 16,
}

/// One element, kept as its bytes so that no digit, zero's sign or NaN payload is ever lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    pub dtype: DType,
    padded: [u8; 16],
}

impl Literal {
    /// `None` unless `bytes` is exactly one element.
    pub fn new(dtype: DType, bytes: &[u8]) -> Option<Self> {
        (bytes.len() as i64 == dtype.size()).then(|| {
            let mut padded = [0; 16];
            padded[..bytes.len()].copy_from_slice(bytes);
            Self { dtype, padded }
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.dtype.size() as usize]
    }

    /// The element as whole 64-bit words, in memory order.
    pub fn words(&self) -> impl Iterator<Item = i64> {
        let (words, _) = self.padded.as_chunks::<8>();
        words[..self.bytes().len().div_ceil(8)].iter().map(|word| i64::from_ne_bytes(*word))
    }

    /// `1 / self` if multiplying by it always equals dividing by `self`: for powers of two.
    pub fn exact_reciprocal(&self) -> Option<Self> {
        macro_rules! reciprocal {
            ($float:ty) => {{
                let value = <$float>::from_ne_bytes(self.bytes().try_into().ok()?);
                let fraction = value.to_bits() & ((1 << (<$float>::MANTISSA_DIGITS - 1)) - 1);
                let exact = fraction == 0 && value.is_normal() && value.recip().is_normal();
                Self::new(self.dtype, &value.recip().to_ne_bytes()).filter(|_| exact)
            }};
        }
        match self.dtype {
            DType::Float32 => reciprocal!(f32),
            DType::Float64 => reciprocal!(f64),
            _ => None,
        }
    }
}
