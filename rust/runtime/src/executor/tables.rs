//! The values that a run's addresses depend on.
//!
//! Streams write different entries at the same time, so the entries are atomic. Events order each
//! write before its reads, so every access is relaxed and costs what a plain one does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use anabranch_core::ir::{Atom, Expr, Id, SymbolId};
use anabranch_core::plan::{Address, Base, Body};

use crate::pool::sync::Isolated;

/// Positions in the table of base addresses. The externals follow.
pub const ARENA_BASE: usize = 1;
pub const FIRST_EXTERNAL_BASE: usize = 2;

/// An address, as a distance from one of the bases.
#[derive(Clone)]
pub struct Pointer {
    pub base: usize,
    offset: Expr,
}

impl Pointer {
    pub fn new(body: &Body, address: &Address) -> Self {
        let home = body.homes[address.buffer].as_ref().expect("every buffer in use has a home");
        let base = match home.base {
            Base::Nowhere => 0,
            Base::Arena => ARENA_BASE,
            Base::Register(_) | Base::Tile => unreachable!("a nest or a tile finds these itself"),
            Base::External(index) => FIRST_EXTERNAL_BASE + index,
        };
        Self { base, offset: &address.offset + &home.offset }
    }

    /// The address, if it is at a fixed place in an external whose own address is given.
    pub(super) fn within(&self, externals: &[Option<usize>]) -> Option<usize> {
        let base = externals[self.base.checked_sub(FIRST_EXTERNAL_BASE)?]?;
        Some(base.wrapping_add_signed(self.offset.as_constant()? as isize))
    }
}

#[derive(Default)]
pub struct Tables {
    bases: Vec<AtomicUsize>,
    /// Apart, or loops on two streams would fight for the cache line of their indices.
    symbols: Vec<Isolated<AtomicI64>>,
}

impl Tables {
    /// Starts the table of bases afresh, for the externals to be pushed in order.
    pub fn reset(&mut self, arena: usize, symbols: usize) {
        self.bases.clear();
        self.bases.extend([0, arena].map(AtomicUsize::new));
        self.symbols.resize_with(symbols, Isolated::default);
    }

    pub fn push_external(&mut self, address: usize) {
        self.bases.push(address.into());
    }

    pub fn set_external(&self, index: usize, address: usize) {
        self.bases[FIRST_EXTERNAL_BASE + index].store(address, Relaxed);
    }

    pub fn symbols(&self) -> impl Iterator<Item = i64> {
        self.symbols.iter().map(|symbol| symbol.0.load(Relaxed))
    }

    #[inline]
    pub fn resolve(&self, pointer: &Pointer) -> usize {
        let offset = self.evaluate(&pointer.offset);
        self.bases[pointer.base].load(Relaxed).wrapping_add_signed(offset as isize)
    }

    pub(super) fn arena(&self) -> *mut u8 {
        self.bases[ARENA_BASE].load(Relaxed) as *mut u8
    }

    pub(super) fn symbol(&self, symbol: SymbolId) -> i64 {
        self.symbols[symbol.index()].0.load(Relaxed)
    }

    pub(super) fn set_symbol(&self, symbol: SymbolId, value: i64) {
        self.symbols[symbol.index()].0.store(value, Relaxed);
    }

    #[inline]
    pub fn evaluate(&self, expr: &Expr) -> i64 {
        expr.as_constant().unwrap_or_else(|| self.evaluate_terms(expr))
    }

    #[inline(never)]
    fn evaluate_terms(&self, expr: &Expr) -> i64 {
        expr.terms().iter().fold(expr.constant_term(), |sum, (atom, coefficient)| {
            let value = match atom {
                Atom::Symbol(symbol) => self.symbol(*symbol),
                Atom::Product(a, b) => self.evaluate(a) * self.evaluate(b),
                Atom::Minimum(a, b) => self.evaluate(a).min(self.evaluate(b)),
                Atom::Maximum(a, b) => self.evaluate(a).max(self.evaluate(b)),
                Atom::Quotient(a, divisor) => self.evaluate(a).div_euclid(*divisor),
            };
            sum + coefficient * value
        })
    }
}
