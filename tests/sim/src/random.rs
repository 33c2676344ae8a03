//! The kinds of random choice that plans and workloads make.

pub(crate) trait RandomChoices {
    /// Returns `true` with a probability of `rate` in a hundred.
    fn percent(&mut self, rate: u8) -> bool;

    /// One of `options`, which is not empty.
    fn pick<T: Copy>(&mut self, options: &[T]) -> T;
}

impl RandomChoices for fastrand::Rng {
    fn percent(&mut self, rate: u8) -> bool {
        self.u8(..100) < rate
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.usize(..options.len())]
    }
}
