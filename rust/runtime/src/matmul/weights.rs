//! A constant `b`, packed once for all the products that use it, whatever their number of rows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use super::operands::Matrix;
use super::pack::{Packing, Side};
use super::scalar::Scalar;
use super::scratch::CacheLine;
use super::shape::Element;
use super::strategy::{Kernel, Strategy};
use super::{Product, blocked};

/// A smaller matrix is read where it lies, or packed in no time.
const FEWEST_ELEMENTS: usize = 4096;

/// An address and a layout name the contents, because whoever keeps an entry alive keeps the
/// memory alive and unchanged too.
type Key = (usize, usize, [usize; 2], [isize; 2]);

/// Filled by the first run. It holds `None` if there was no memory for it.
type Panels = OnceLock<Option<Vec<CacheLine>>>;

static KNOWN: Mutex<BTreeMap<Key, Weak<Panels>>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub struct Weights {
    key: Key,
    panels: Option<Arc<Panels>>,
    /// The same product, with the panels as its `b`. It gives the same bits.
    pub product: Product,
    pack: unsafe fn(&Weights) -> Option<Vec<CacheLine>>,
}

impl Weights {
    /// `None` if the product would gain nothing.
    ///
    /// # Safety
    ///
    /// `b` is the product's second operand, and stays valid and unchanged while the result lives.
    pub unsafe fn new(product: &Product, b: *const u8) -> Option<Self> {
        let shape = &product.shape;
        let gains = product.strategy.kernel == Kernel::Blocked
            && !product.swaps_operands
            && shape.k * shape.n >= FEWEST_ELEMENTS
            && shape.batch.iter().all(|axis| axis.strides[1] == 0);
        match shape.element {
            Element::F32 if gains => Some(Self::typed::<f32>(product, b)),
            Element::F64 if gains => Some(Self::typed::<f64>(product, b)),
            _ => None,
        }
    }

    fn typed<T: Scalar>(product: &Product, b: *const u8) -> Self {
        let mut product = product.clone();
        let shape = &mut product.shape;
        let key = (b as usize, size_of::<T>(), [shape.k, shape.n], shape.b);
        // These strides reach the start of any panel, which is where every tile starts.
        let [_, width] = blocked::tile_size::<T>(product.arch);
        shape.b = [width as isize, shape.k as isize];
        product.strategy = Strategy { kernel: Kernel::Packed, ..product.strategy };
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let panels = known.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        known.insert(key, Arc::downgrade(&panels));
        Self { key, panels: Some(panels), product, pack: Self::pack::<T> }
    }

    /// The operand `b` for `self.product`.
    pub fn packed(&self) -> Option<*const u8> {
        // SAFETY: `new` was promised that the source stays valid.
        let lines = self.panels.as_ref()?.get_or_init(|| unsafe { (self.pack)(self) });
        lines.as_ref().map(|lines| lines.as_ptr().cast())
    }

    /// # Safety
    ///
    /// The source is readable, and `T` is its element.
    unsafe fn pack<T: Scalar>(&self) -> Option<Vec<CacheLine>> {
        let (address, _, [depth, lines], strides) = self.key;
        let (source, width) = (Matrix::new(address as *mut T, strides), self.product.shape.b[0]);
        let packing = Packing { side: Side::B, source, depth, lines, width: width as usize };
        let mut storage = Vec::<CacheLine>::new();
        let bytes = packing.size() * size_of::<T>();
        storage.try_reserve_exact(bytes.div_ceil(size_of::<CacheLine>())).ok()?;
        // SAFETY: by the caller's promise, and the storage has the size asked for.
        unsafe { packing.write(self.product.arch, storage.as_mut_ptr().cast()) };
        Some(storage)
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        self.panels = None;
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if known.get(&self.key).is_some_and(|panels| panels.strong_count() == 0) {
            known.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::matmul::Shape;

    #[test]
    fn products_of_any_height_share_one_copy_until_the_last_is_dropped() {
        let b = vec![1.0_f32; 100 * 100];
        let weights = |m| {
            let [a, b_strides, c] = [[100, 1]; 3];
            let (element, batch) = (Element::F32, Vec::new());
            let shape = Shape { element, batch, m, n: 100, k: 100, a, b: b_strides, c };
            // SAFETY: `b` outlives every result.
            unsafe { Weights::new(&Product::new(shape), b.as_ptr().cast()) }
        };
        assert!(weights(1).is_none());
        let [short, tall] = [8, 50].map(|m| weights(m).unwrap());
        assert!(short.packed().is_some() && short.packed() == tall.packed());
        let key = short.key;
        drop(short);
        assert!(KNOWN.lock().unwrap().contains_key(&key));
        drop(tall);
        assert!(!KNOWN.lock().unwrap().contains_key(&key));
    }
}
