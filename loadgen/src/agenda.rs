//! A list of small numbers, each in it at most once.

#[derive(Default)]
pub struct Agenda {
    is_listed: Vec<bool>,
    order: Vec<usize>,
}

impl Agenda {
    /// For the numbers below `len`.
    pub fn new(len: usize) -> Self {
        Self { is_listed: vec![false; len], order: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, number: usize) {
        if !std::mem::replace(&mut self.is_listed[number], true) {
            self.order.push(number);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Empties it into `taken`, whose buffer it keeps.
    pub fn take(&mut self, taken: &mut Vec<usize>) {
        taken.clear();
        std::mem::swap(&mut self.order, taken);
        taken.iter().for_each(|&number| self.is_listed[number] = false);
    }
}
