//! The dtype of an op's result, by NumPy 2's rules for arrays.

use super::Signature;
use super::options::Options;
use crate::types::DType::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    /// That of the first signature to which the inputs cast safely.
    Loop,
    /// The same, but booleans alone are refused.
    NumericLoop,
    /// The same, but integers alone are taken as float64.
    Division,
    /// The narrowest dtype that holds all inputs.
    Common,
    /// The same, leaving out the first input.
    Choice,
    First,
    /// The first input's. The second must not promote it to another kind.
    Update,
    /// The same, but booleans are refused.
    NumericUpdate,
    /// The first input's. The second holds indices, and any third is as in an update.
    Indexed,
    /// The first input's, with integers widened to 64 bits.
    Sum,
    /// The first input's, with integers taken as float64.
    Mean,
    /// The same, but real.
    Spread,
    Fixed(DType),
    /// The attribute `dtype`.
    Attribute,
}

/// Each dtype comes before all those to which it casts safely.
const ASCENDING: [DType; 14] = [
    Bool, Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64, Float16, Float32, Float64,
    Complex64, Complex128,
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Boolean,
    Unsigned,
    Signed,
    Real,
    Complex,
}

fn kind(dtype: DType) -> Kind {
    match dtype {
        Bool => Kind::Boolean,
        UInt8 | UInt16 | UInt32 | UInt64 => Kind::Unsigned,
        Int8 | Int16 | Int32 | Int64 => Kind::Signed,
        Float16 | BFloat16 | Float32 | Float64 => Kind::Real,
        Complex64 | Complex128 => Kind::Complex,
    }
}

fn real(dtype: DType) -> DType {
    match dtype {
        Complex64 => Float32,
        Complex128 => Float64,
        _ => dtype,
    }
}

fn is_exact(dtype: DType) -> bool {
    kind(dtype) < Kind::Real
}

fn casts_safely(from: DType, to: DType) -> bool {
    let (narrow, wide) = (real(from).size(), real(to).size());
    match (kind(from), kind(to)) {
        // bfloat16 is promoted as float16, so its own signatures must never be chosen.
        _ if to == BFloat16 => false,
        (Kind::Boolean, _) => true,
        (from, to) if from > to => false,
        (Kind::Unsigned, Kind::Signed) => narrow < wide,
        // NumPy counts float64 as holding every integer.
        (Kind::Unsigned | Kind::Signed, Kind::Real | Kind::Complex) => narrow < wide || wide == 8,
        _ => narrow <= wide,
    }
}

fn common(inputs: &[DType]) -> DType {
    let holds_all = |to: &DType| inputs.iter().all(|&from| casts_safely(from, *to));
    ASCENDING.into_iter().find(holds_all).unwrap_or(Complex128)
}

impl Promotion {
    /// `None` if it depends on a dtype that is unknown. The number of inputs has been checked.
    pub(super) fn apply(
        self,
        inputs: &[Option<DType>],
        signatures: &[Signature],
        options: &Options,
    ) -> Result<Option<DType>, String> {
        if !inputs.contains(&Some(BFloat16)) || matches!(self, Self::Fixed(_) | Self::Attribute) {
            return self.by_numpy(inputs, signatures, options);
        }
        if inputs.contains(&Some(Float16)) {
            return Err("bfloat16 and float16 have no common dtype, so one needs a cast".into());
        }
        let swap = |dtype, from, to| if dtype == Some(from) { Some(to) } else { dtype };
        let inputs: Vec<_> = inputs.iter().map(|&it| swap(it, BFloat16, Float16)).collect();
        self.by_numpy(&inputs, signatures, options)
            .map(|it| swap(it, Float16, BFloat16))
            .map_err(|message| message.replace("float16", "bfloat16"))
    }

    fn by_numpy(
        self,
        inputs: &[Option<DType>],
        signatures: &[Signature],
        options: &Options,
    ) -> Result<Option<DType>, String> {
        let known = |inputs: &[Option<DType>]| inputs.iter().copied().collect::<Option<Vec<_>>>();
        let first = inputs.first().copied().flatten();
        let as_float = |dtype| if is_exact(dtype) { Float64 } else { dtype };
        Ok(match self {
            Self::Loop | Self::NumericLoop | Self::Division => match known(inputs) {
                Some(inputs) => Some(self.select(&inputs, signatures)?),
                None => only_output(signatures),
            },
            Self::Common => known(inputs).map(|inputs| common(&inputs)),
            Self::Choice => inputs.get(1..).and_then(known).map(|inputs| common(&inputs)),
            Self::First => first,
            Self::NumericUpdate if first == Some(Bool) => {
                return Err("it is not defined for bool".into());
            }
            Self::Update | Self::NumericUpdate => stored(inputs.get(1), first)?,
            Self::Indexed => match inputs.get(1) {
                Some(&Some(index)) if index == Bool || !casts_safely(index, Int64) => {
                    return Err(format!("indices must fit int64, but are {}", index.name()));
                }
                _ => stored(inputs.get(2), first)?,
            },
            Self::Sum => first.map(|dtype| match kind(dtype) {
                Kind::Boolean | Kind::Signed => Int64,
                Kind::Unsigned => UInt64,
                Kind::Real | Kind::Complex => dtype,
            }),
            Self::Mean => first.map(as_float),
            Self::Spread => first.map(as_float).map(real),
            Self::Fixed(dtype) => Some(dtype),
            Self::Attribute => Some(options.dtype("dtype")?),
        })
    }

    fn select(self, inputs: &[DType], signatures: &[Signature]) -> Result<DType, String> {
        if self == Self::Division && inputs.iter().copied().all(is_exact) {
            return Ok(Float64);
        }
        let refused = self == Self::NumericLoop && inputs.iter().all(|&dtype| dtype == Bool);
        let takes = |it: &&Signature| {
            inputs.iter().zip(&it.inputs).all(|(&from, &to)| casts_safely(from, to))
        };
        signatures.iter().find(takes).filter(|_| !refused).map(|it| it.output).ok_or_else(|| {
            let names: Vec<_> = inputs.iter().map(|dtype| dtype.name()).collect();
            format!("it is not defined for {}", names.join(" and "))
        })
    }
}

fn only_output(signatures: &[Signature]) -> Option<DType> {
    let output = signatures.first()?.output;
    signatures.iter().all(|it| it.output == output).then_some(output)
}

fn stored(value: Option<&Option<DType>>, target: Option<DType>) -> Result<Option<DType>, String> {
    match (value, target) {
        (Some(&Some(value)), Some(target)) if kind(common(&[value, target])) != kind(target) => {
            Err(format!("{} cannot be stored in {} without a cast", value.name(), target.name()))
        }
        _ => Ok(target),
    }
}
