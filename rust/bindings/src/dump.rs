//! Writes the graph to a folder after each pass.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::{fs, io};

use anabranch_core::ir::Graph;

pub struct Dump {
    folder: PathBuf,
    count: Cell<usize>,
    outcome: RefCell<io::Result<()>>,
}

impl Dump {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, count: Cell::new(0), outcome: RefCell::new(Ok(())) }
    }

    pub fn write(&self, pass: &str, graph: &Graph) {
        let name = format!("{:04}-{pass}.txt", self.count.replace(self.count.get() + 1));
        if let outcome @ Ok(()) = &mut *self.outcome.borrow_mut() {
            *outcome = fs::write(self.folder.join(name), graph.to_string());
        }
    }

    /// The first failure to write.
    pub fn finish(self) -> io::Result<()> {
        self.outcome.into_inner()
    }
}
