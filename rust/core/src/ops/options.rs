//! A node's attributes as its op reads them: with defaults, and checked.

use super::Declaration;
use crate::types::DType;
use crate::types::{Attribute, Attributes};

/// NumPy's own options. An op that lacks one must not pass over it in silence.
const NUMPY_OPTIONS: [&str; 10] =
    ["axes", "axis", "ddof", "dtype", "initial", "keepdims", "mode", "order", "out", "where"];

pub(super) struct Options<'a> {
    declared: &'a [(String, Option<Attribute>)],
    given: &'a Attributes,
    takes_any: bool,
}

impl<'a> Options<'a> {
    /// Attributes that the op does not declare are the user's notes, unless they look like slips.
    pub fn new(declaration: &'a Declaration, given: &'a Attributes) -> Result<Self, String> {
        let declared = declaration.attributes.as_slice();
        let is_missing = |it: &&(String, Option<_>)| it.1.is_none() && !given.contains_key(&it.0);
        if let Some((name, _)) = declared.iter().find(is_missing) {
            return Err(format!("it needs the attribute '{name}'"));
        }
        let takes_any = declaration.takes_any_attribute;
        let names = || declared.iter().map(|(name, _)| name.as_str());
        for name in given.keys().filter(|&given| !takes_any && names().all(|name| name != given)) {
            if NUMPY_OPTIONS.contains(&name.as_str()) || names().any(|it| is_slip(name, it)) {
                let names = names().collect::<Vec<_>>().join(", ");
                let names = if names.is_empty() { "none" } else { &names };
                return Err(format!("it has no attribute '{name}'; it takes {names}"));
            }
        }
        Ok(Self { declared, given, takes_any })
    }

    /// Each attribute that the op takes, with its value.
    pub fn all(&self) -> Attributes {
        let mut all = if self.takes_any { self.given.clone() } else { Attributes::new() };
        all.extend(self.declared.iter().map(|(name, _)| (name.clone(), self.get(name).clone())));
        all
    }

    fn get(&self, name: &str) -> &'a Attribute {
        let declared = self.declared.iter().find(|it| it.0 == name);
        declared.and_then(|it| self.given.get(name).or(it.1.as_ref())).unwrap_or(&Attribute::None)
    }

    pub fn flag(&self, name: &str) -> Result<bool, String> {
        match self.get(name) {
            Attribute::Bool(flag) => Ok(*flag),
            Attribute::None => Ok(false),
            _ => Err(format!("'{name}' must be True or False")),
        }
    }

    pub fn dtype(&self, name: &str) -> Result<DType, String> {
        match self.get(name) {
            Attribute::DType(dtype) => Some(*dtype),
            Attribute::String(name) => DType::from_name(name),
            _ => None,
        }
        .ok_or_else(|| format!("'{name}' must be a dtype"))
    }

    pub fn integer(&self, name: &str) -> Result<Option<i64>, String> {
        integer(self.get(name)).ok_or_else(|| format!("'{name}' must be an integer"))
    }

    /// A list of integers and Nones. One integer stands for a list of one.
    pub fn entries(&self, name: &str) -> Result<Option<Vec<Option<i64>>>, String> {
        match self.get(name) {
            Attribute::None => return Ok(None),
            Attribute::List(items) => items.iter().map(integer).collect(),
            single => integer(single).map(|it| vec![it]),
        }
        .map(Some)
        .ok_or_else(|| format!("'{name}' must be a list of integers"))
    }

    pub fn pairs(&self, name: &str) -> Result<Option<Vec<[i64; 2]>>, String> {
        let pair = |item: &Attribute| match item {
            Attribute::List(ends) if ends.len() == 2 => {
                Some([integer(&ends[0])??, integer(&ends[1])??])
            }
            _ => None,
        };
        match self.get(name) {
            Attribute::None => return Ok(None),
            Attribute::List(items) => items.iter().map(pair).collect(),
            _ => None,
        }
        .map(Some)
        .ok_or_else(|| format!("'{name}' must be a list of pairs of integers"))
    }

    pub fn integers(&self, name: &str) -> Result<Option<Vec<i64>>, String> {
        let Some(entries) = self.entries(name)? else { return Ok(None) };
        let integers: Option<_> = entries.into_iter().collect();
        integers.map(Some).ok_or_else(|| format!("'{name}' must be a list of integers"))
    }
}

fn integer(attribute: &Attribute) -> Option<Option<i64>> {
    match attribute {
        Attribute::None => Some(None),
        Attribute::Int(value) => Some(Some(*value)),
        _ => None,
    }
}

/// Whether one letter more, fewer or other would make `given` the name, if that is a long one.
fn is_slip(given: &str, name: &str) -> bool {
    let (given, name) = (given.as_bytes(), name.as_bytes());
    let start = given.iter().zip(name).take_while(|(a, b)| a == b).count();
    let (given_rest, rest) = (&given[start..], &name[start..]);
    let end = given_rest.iter().rev().zip(rest.iter().rev()).take_while(|(a, b)| a == b).count();
    name.len() > 3 && given_rest.len().max(rest.len()) - end <= 1
}
