//! Divides a nest's integers between its code and its arguments, so that a new size seldom
//! compiles anything.

use rustc_hash::FxHashMap;

use crate::ir::{Atom, DType, Expr, SymbolId};
use crate::kernel::{Kernel, Step};
use crate::plan::nest::Formula;

/// Numbers up to this are part of the code: steps, short counts, and the strides of elements.
const BAKED: u64 = 32;

#[derive(Default)]
pub struct Numbers {
    pub words: Vec<i64>,
    /// The positions of the words that formulas use.
    shared: Vec<usize>,
    symbols: FxHashMap<SymbolId, usize>,
    count: usize,
}

impl Numbers {
    /// A symbol that stands for none of the graph's.
    pub fn fresh(&mut self) -> usize {
        self.count += 1;
        self.count - 1
    }

    pub fn bind(&mut self, symbol: SymbolId) -> usize {
        let number = self.fresh();
        self.symbols.insert(symbol, number);
        number
    }

    pub fn symbol(&self, symbol: SymbolId) -> usize {
        self.symbols[&symbol]
    }

    pub fn formula(&mut self, expr: &Expr) -> Formula {
        let mut terms = vec![self.number(expr.constant_term())];
        for (atom, coefficient) in expr.terms() {
            let mut both = |a, b| Box::new([self.formula(a), self.formula(b)]);
            let value = match atom {
                Atom::Product(a, b) => Formula::Product(both(a, b)),
                Atom::Minimum(a, b) => Formula::Minimum(both(a, b)),
                Atom::Maximum(a, b) => Formula::Maximum(both(a, b)),
                Atom::Quotient(a, divisor) => {
                    Formula::Quotient(Box::new(self.formula(a)), *divisor)
                }
                Atom::Symbol(symbol) => Formula::Symbol(self.symbol(*symbol)),
            };
            terms.push(Formula::Product(Box::new([self.number(*coefficient), value])));
        }
        Formula::Sum(terms)
    }

    /// A number near an earlier one is a distance from it. So the code still shows that `u[i, j]`
    /// lies next to `u[i, j - 1]`.
    fn number(&mut self, value: i64) -> Formula {
        if value.unsigned_abs() <= BAKED {
            return Formula::Constant(value);
        }
        let near = self.shared.iter().copied().find(|&at| self.words[at].abs_diff(value) <= BAKED);
        let word = near.unwrap_or_else(|| {
            self.shared.push(self.words.len());
            self.words.push(value);
            self.words.len() - 1
        });
        Formula::Sum(vec![Formula::Word(word), Formula::Constant(value - self.words[word])])
    }

    /// Appends the words of a launch. Returns the position of the first, and the kernel with its
    /// small integer parameters as constants.
    pub fn adopt(&mut self, kernel: &Kernel, words: &[i64]) -> (usize, Kernel) {
        let (first, mut kernel) = (self.words.len(), kernel.clone());
        self.words.extend(words);
        let parameters = &words[kernel.strides.len() * kernel.carried.len()..];
        for step in &mut kernel.steps {
            if let Step::Parameter { dtype, word } = *step
                && let Some(size) = DType::from_name(dtype).map(|it| it.size() as usize)
                && size <= size_of::<i64>()
                && parameters[word].unsigned_abs() <= BAKED
            {
                let bytes = parameters[word].to_ne_bytes()[..size].to_vec();
                *step = Step::Constant { dtype, bytes };
            }
        }
        (first, kernel)
    }
}
